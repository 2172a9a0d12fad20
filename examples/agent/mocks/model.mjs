// A model that follows a script, behind OpenAI's chat completions. It calls the tool `calendar`, has the tool `python`
// add up the events' minutes, and answers with what the two returned.
import { json } from "node:stream/consumers";

import { bearer, reply } from "./http.mjs";

/** @typedef {{ role: string, content: unknown }} Message */
/** @typedef {{ function: { name: string } }} Tool */
/** @typedef {{ model: string, messages: Message[], tools?: Tool[], stream?: boolean }} Chat */

/** @type {(chat: Chat) => { tool: string, input: object } | { text: string }} */
function nextStep({ messages, tools = [] }) {
  const missing = ["calendar", "python"].filter((name) => !tools.some((tool) => tool.function.name === name));
  if (missing.length > 0) return { text: `I was not given ${missing.join(" or ")}.` };

  const turn = messages.slice(messages.map(({ role }) => role).lastIndexOf("user"));
  // Each framework wraps a tool's result in its own layers of JSON.
  const [read, added] = turn
    .filter(({ role }) => role === "tool")
    .map(({ content }) => JSON.stringify(content).replaceAll("\\", ""));
  if (read === undefined) return { tool: "calendar", input: {} };

  const events = [...read.matchAll(/"title":"([^"]*)","minutes":(\d+)/g)];
  if (events.length === 0) return { text: `I could not read your calendar: ${read}` };
  const code = `print(f"total={${events.map((event) => event[2]).join(" + ")}}")`;
  if (added === undefined) return { tool: "python", input: { code } };

  const total = /total=(\d+)/.exec(added)?.[1];
  if (!total) return { text: `I could not add that up: ${added}` };
  return { text: `You have ${events.map((event) => event[1]).join(" and ")}. That is ${total} minutes.` };
}

/** @type {import("./http.mjs").Handler} */
export async function model(request, response) {
  if (bearer(request) !== process.env.OPENAI_API_KEY) return reply(response, 401, { error: { message: "wrong key" } });
  if (request.url !== "/v1/chat/completions") return reply(response, 404, { error: { message: "no such path" } });

  const chat = /** @type {Chat} */ (await json(request));
  const [step, id] = [nextStep(chat), chat.messages.length];
  const head = { id: `chatcmpl-${id}`, created: Math.floor(Date.now() / 1000), model: chat.model };
  const finish_reason = "tool" in step ? "tool_calls" : "stop";
  const called = "tool" in step && { name: step.tool, arguments: JSON.stringify(step.input) };
  const whole =
    "text" in step
      ? { content: step.text }
      : { tool_calls: [{ index: 0, id: `call_${id}`, type: "function", function: called }] };
  if (!chat.stream) {
    const choice = { index: 0, message: { role: "assistant", content: null, ...whole }, finish_reason };
    return reply(response, 200, { ...head, object: "chat.completion", choices: [choice] });
  }

  const pieces = "text" in step ? step.text.split(/(?= )/).map((content) => ({ content })) : [whole];
  const choices = [{ role: "assistant" }, ...pieces].map((delta) => ({ index: 0, delta, finish_reason: null }));
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const choice of [...choices, { index: 0, delta: {}, finish_reason }]) {
    response.write(`data: ${JSON.stringify({ ...head, object: "chat.completion.chunk", choices: [choice] })}\n\n`);
  }
  response.end("data: [DONE]\n\n");
}
