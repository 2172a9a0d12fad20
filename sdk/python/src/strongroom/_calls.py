"""The front door's requests, written once for plain and async callers.

Each is a generator that yields a request and is sent its response, or yields the seconds to wait.
"""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2

from ._conversation import Conversation
from ._errors import Error, Unavailable, UsageError, from_failure
from ._reading import from_base64, member, optional, parse_json
from ._receipt import Receipt, unverified_labels

T = TypeVar("T")
MAX_BODY_BYTES = 16 << 20
RECEIPT_HEADER = "Strongroom-Receipt"
RECEIPT_PATH = re.compile(r"/receipts/[0-9]{1,20}(\?enclave=[0-9a-f]{1,64})?")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: bytes = field(default=b"", repr=False)
    content_type: str = "application/json"


Steps = Generator[Request | float, httpx2.Response | None, T]


@dataclass(frozen=True)
class CallerInfo:
    name: str
    #: MCP's definitions, under their full names.
    tools: list[dict[str, Any]]
    agents: list[str]
    #: For each `per_caller` secret, whether this caller has a value.
    secrets: dict[str, bool]


@dataclass(frozen=True)
class CallResult:
    #: The arguments, as they were sent and as the receipt signs them.
    input: bytes = field(repr=False)
    output: bytes
    #: `bytes`, or `mcp` if the output is an MCP tool result as JSON.
    format: str
    diagnostics: bytes
    denials: list[dict[str, str]]
    masked: dict[str, int]
    failure: Error | None
    receipt: Receipt = field(repr=False)

    @property
    def text(self) -> str:
        """The output, or the text blocks of an MCP result."""
        if self.format != "mcp" or not self.output:
            return self.output.decode(errors="replace")
        return "\n".join(block["text"] for block in self.json().get("content", ()) if block.get("type") == "text")

    def json(self) -> Any:
        return json.loads(self.output)


def segment(name: str) -> str:
    if not isinstance(name, str) or name in ("", ".", ".."):
        raise UsageError("usage", f"{name!r} is not a name")
    return quote(name, safe="", errors="replace")


def malformed(cause: ValueError) -> Unavailable:
    remedy = "check that both ends run the same release"
    return Unavailable("connection", f"the enclave's answer is malformed: {cause}; {remedy}")


def send(request: Request) -> Steps[object]:
    if len(request.body) > MAX_BODY_BYTES:
        raise UsageError("input", "a request may have up to 16 MiB; put larger data in a volume")
    response = yield request
    assert response is not None
    answer = parse_json(response.content) if response.content else None
    if not response.is_success:
        raise from_failure(member(answer, dict, "error"))
    return answer


def caller() -> Steps[CallerInfo]:
    answer = yield from send(Request("GET", "/caller"))
    tools, agents = member(answer, list, "tools"), member(answer, list, "agents")
    return CallerInfo(member(answer, str, "name"), tools, agents, member(answer, dict, "secrets"))


def call(
    conversation: Conversation, tool: str, arguments: Mapping[str, object] | None, check: bool
) -> Steps[CallResult]:
    try:
        body = json.dumps(dict(arguments or {}), allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise UsageError("input", f"a tool's arguments must be a JSON object: {error}") from None
    answer = yield from send(Request("POST", f"/tools/{segment(tool)}", body))
    failure = optional(answer, dict, "failure")
    result = CallResult(
        input=body,
        output=from_base64(member(answer, str, "output")),
        format=member(answer, str, "format"),
        diagnostics=from_base64(member(answer, str, "diagnostics")),
        denials=member(answer, list, "denials"),
        masked=member(answer, dict, "masked"),
        failure=None if failure is None else from_failure(failure),
        receipt=_learn_from(member(answer, dict, "receipt"), conversation),
    )
    if result.failure is not None:
        result.failure.result = result
        if check:
            raise result.failure
    return result


def receipt(conversation: Conversation, of: httpx2.Response | str) -> Steps[Receipt]:
    path = of if isinstance(of, str) else of.headers.get(RECEIPT_HEADER, "")
    if not RECEIPT_PATH.fullmatch(path):
        raise UsageError("usage", f"give an agent's response that has the header {RECEIPT_HEADER}, or that header")
    return _learn_from((yield from send(Request("GET", path))), conversation)


def set_secret(name: str, value: str | bytes) -> Steps[object]:
    body = value.encode() if isinstance(value, str) else value
    return send(Request("PUT", f"/secrets/{segment(name)}", body, "application/octet-stream"))


def delete_secret(name: str) -> Steps[object]:
    return send(Request("DELETE", f"/secrets/{segment(name)}"))


def end_sandbox(agent: str) -> Steps[object]:
    return send(Request("DELETE", f"/sandboxes/{segment(agent)}"))


def delete_my_data() -> Steps[object]:
    return send(Request("DELETE", "/caller"))


def _learn_from(value: object, conversation: Conversation) -> Receipt:
    receipt = Receipt(value)
    conversation.add_labels(unverified_labels(receipt))
    return receipt
