"""One exception for each of the command line's exit codes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._reading import member

if TYPE_CHECKING:
    from ._calls import CallResult


class Error(Exception):
    """`check` is a stable name to match on. `message` gives the cause and the remedy."""

    #: The call that failed, with its output and receipt, if it took a place in the enclave.
    result: CallResult | None = None

    def __init__(self, check: str, message: str) -> None:
        super().__init__(check, message)
        self.check, self.message = check, message

    def __str__(self) -> str:
        # A message may quote a tool or a stranger, and must not steer a terminal.
        text = f"[{self.check}] {self.message}"
        return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


class ToolError(Error):
    """The tool or the agent failed, or hit a limit."""


class UsageError(Error):
    """An argument is wrong, or a file cannot be read."""


class Refused(Error):
    """We refused the enclave or a receipt, or the enclave refused us."""


class Unavailable(Error):
    """Something that is needed is missing, down or busy."""


KINDS: dict[str, type[Error]] = {"tool": ToolError, "usage": UsageError, "refused": Refused, "unavailable": Unavailable}


def from_failure(failure: object) -> Error:
    kind = KINDS.get(member(failure, str, "kind"), Error)
    return kind(member(failure, str, "check"), member(failure, str, "message"))
