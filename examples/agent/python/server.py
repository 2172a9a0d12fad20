"""Serves the agent as OpenAI's chat completions, streamed or whole."""

import json
import os
import time
import uuid
from collections.abc import AsyncIterator
from typing import Literal

import uvicorn
from assistant import answer
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str


class Chat(BaseModel):
    messages: list[Message]
    stream: bool = False


async def completions(request: Request) -> Response:
    try:
        chat = Chat.model_validate_json(await request.body())
    except ValidationError as error:
        return JSONResponse({"error": {"type": "invalid_request_error", "message": str(error)}}, 400)
    pieces = answer([{"role": message.role, "content": message.content} for message in chat.messages])
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": "assistant"}
    if chat.stream:
        return StreamingResponse(events(head, pieces), media_type="text/event-stream")
    message = {"role": "assistant", "content": "".join([piece async for piece in pieces])}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return JSONResponse(head | {"object": "chat.completion", "choices": [choice]})


async def events(head: dict[str, object], pieces: AsyncIterator[str]) -> AsyncIterator[str]:
    def event(delta: dict[str, str], finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return f"data: {json.dumps(head | {'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n"

    yield event({"role": "assistant"})
    async for piece in pieces:
        yield event({"content": piece})
    yield event({}, "stop") + "data: [DONE]\n\n"


routes = [Route("/v1/chat/completions", completions, methods=["POST"]), Route("/health", lambda _: Response())]
uvicorn.run(Starlette(routes=routes), host="127.0.0.1", port=int(os.environ["PORT"]), log_level="warning")
