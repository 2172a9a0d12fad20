// An ordinary agent on the AI SDK. All that it knows of Strongroom is where its tools are.
import { createMCPClient } from "@ai-sdk/mcp";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { isStepCount, streamText, type ModelMessage } from "ai";

export const MODEL = "gpt-5-mini";
const INSTRUCTIONS = "Help the user plan their day. Read their calendar, and do all arithmetic in Python.";
const MAX_STEPS = 10;

// In the enclave the key is a placeholder. The gateway puts the real one in its place.
const openai = createOpenAICompatible({
  name: "openai",
  baseURL: "https://api.openai.com/v1",
  apiKey: process.env.OPENAI_API_KEY,
});

/** The answer's text, as the model writes it. */
export async function* answer(messages: ModelMessage[], abortSignal: AbortSignal): AsyncGenerator<string> {
  const mcp = await createMCPClient({ transport: { type: "http", url: process.env.STRONGROOM_MCP_URL ?? "" } });
  try {
    const run = streamText({
      model: openai(MODEL),
      instructions: INSTRUCTIONS,
      messages,
      allowSystemInMessages: true,
      tools: await mcp.tools(),
      stopWhen: isStepCount(MAX_STEPS),
      abortSignal,
    });
    for await (const part of run.stream) {
      if (part.type === "text-delta") yield part.text;
      if (part.type === "error") throw part.error;
    }
  } finally {
    await mcp.close();
  }
}
