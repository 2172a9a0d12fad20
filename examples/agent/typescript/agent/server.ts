// Serves the agent as OpenAI's chat completions, so that any client of that API can talk to it.
import { randomUUID } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { z } from "zod";

import { answer, MODEL } from "./assistant.ts";

const Chat = z.object({
  messages: z.array(z.object({ role: z.enum(["system", "user", "assistant"]), content: z.string() })).min(1),
  stream: z.boolean().nullish(),
});

function reply(response: ServerResponse, status: number, body: object): void {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

async function complete(request: IncomingMessage, response: ServerResponse): Promise<void> {
  // The front door has bounded the body.
  const chat = Chat.safeParse(await json(request).catch(() => undefined));
  if (!chat.success) return reply(response, 400, { error: { message: z.prettifyError(chat.error) } });

  const gone = new AbortController();
  response.once("close", () => gone.abort());
  const pieces = answer(chat.data.messages, gone.signal);
  const head = { id: `chatcmpl-${randomUUID()}`, created: Math.floor(Date.now() / 1000), model: MODEL };

  if (!chat.data.stream) {
    let content = "";
    for await (const piece of pieces) content += piece;
    const choices = [{ index: 0, message: { role: "assistant", content }, finish_reason: "stop" }];
    return reply(response, 200, { ...head, object: "chat.completion", choices });
  }

  const send = (delta: object, finish_reason: string | null = null) => {
    const chunk = { ...head, object: "chat.completion.chunk", choices: [{ index: 0, delta, finish_reason }] };
    response.write(`data: ${JSON.stringify(chunk)}\n\n`);
  };
  response.writeHead(200, { "content-type": "text/event-stream" });
  send({ role: "assistant" });
  for await (const content of pieces) send({ content });
  send({}, "stop");
  response.end("data: [DONE]\n\n");
}

createServer((request, response) => {
  const route = `${request.method} ${request.url}`;
  if (route === "GET /health") return reply(response, 200, {});
  if (route !== "POST /v1/chat/completions") return reply(response, 404, { error: { message: "no such path" } });
  complete(request, response).catch((cause: unknown) => {
    const body = { error: { message: cause instanceof Error ? cause.message : "the agent failed" } };
    if (response.headersSent) response.end(`data: ${JSON.stringify(body)}\n\n`);
    else reply(response, 502, body);
  });
}).listen(Number(process.env.PORT ?? 8080), "127.0.0.1");
