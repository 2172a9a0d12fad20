"""The agent. All that it knows of Strongroom is the address of its tools."""

import os
from collections.abc import AsyncIterator

from agents import (
    Agent,
    Runner,
    TResponseInputItem,
    set_default_openai_api,
    set_tracing_disabled,
)
from agents.mcp import MCPServerStreamableHttp

# Traces would copy every prompt to a second service. The manifest has no rule for them.
set_tracing_disabled(True)
set_default_openai_api("chat_completions")

INSTRUCTIONS = "Help the user plan their day. Read their calendar, and do sums in Python."
#: A call may wait for the owner's approval.
TOOL_SECONDS = 300


async def answer(messages: list[TResponseInputItem]) -> AsyncIterator[str]:
    url = os.environ["STRONGROOM_MCP_URL"]
    async with MCPServerStreamableHttp({"url": url}, client_session_timeout_seconds=TOOL_SECONDS) as tools:
        agent = Agent(name="assistant", instructions=INSTRUCTIONS, model="gpt-5-mini", mcp_servers=[tools])
        async for event in Runner.run_streamed(agent, messages).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta
