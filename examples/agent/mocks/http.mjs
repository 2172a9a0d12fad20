/** @typedef {import("node:http").IncomingMessage} Request */
/** @typedef {import("node:http").ServerResponse} Response */
/** @typedef {(request: Request, response: Response) => Promise<unknown>} Handler */

/** @type {(response: Response, status: number, body: unknown) => void} */
export const reply = (response, status, body) => {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
};

/** @type {(request: Request) => string} */
export const bearer = (request) => (request.headers.authorization ?? "").replace(/^Bearer /, "");
