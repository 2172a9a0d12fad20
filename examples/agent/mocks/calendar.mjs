// A calendar API. It gives the events of whoever the issuer gave the access token to.
import { bearer, reply } from "./http.mjs";

/** @type {(ownerOf: (token: string) => Promise<string | undefined>) => import("./http.mjs").Handler} */
export const calendar = (ownerOf) => async (request, response) => {
  const user = await ownerOf(bearer(request));
  if (!user) return reply(response, 401, { error: "this is no calendar token" });
  if (request.url !== "/events") return reply(response, 404, { error: "there is only /events" });
  const events = [
    { title: `Stand-up of ${user}`, minutes: 15 },
    { title: `Review of ${user}`, minutes: 60 },
  ];
  reply(response, 200, { events });
};
