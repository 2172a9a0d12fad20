"""The bytes of a request to an agent and of its answer, as its receipt signs them."""

from __future__ import annotations

import re

import httpx2

from ._errors import UsageError

EXTENSION = "strongroom.transcript"
AGENT_PATH = re.compile(rb"/agents/[^/?]+/?(.*)", re.DOTALL)


class Transcript:
    """A library that parses a stream does not keep its bytes, so they are kept here for as long as the response is."""

    def __init__(self, request: httpx2.Request, target: bytes) -> None:
        self._request, self._target = request, target
        self.pieces: list[bytes] = []

    @staticmethod
    def of(response: httpx2.Response) -> Transcript:
        transcript = response.extensions.get(EXTENSION)
        if not isinstance(transcript, Transcript):
            raise UsageError("usage", "only an agent's response, got through this SDK, has a transcript")
        return transcript

    @property
    def input(self) -> bytes:
        try:
            return b"%b /%b\n%b" % (self._request.method.encode(), self._target, self._request.content)
        except httpx2.RequestNotRead:
            raise UsageError("usage", "this request's body was streamed and not kept; send it as bytes") from None

    @property
    def output(self) -> bytes:
        """As much of the body as has been read."""
        return b"".join(self.pieces)


def begin(request: httpx2.Request) -> Transcript | None:
    match = AGENT_PATH.fullmatch(request.url.raw_path)
    return Transcript(request, match[1]) if match else None
