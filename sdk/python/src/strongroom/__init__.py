"""Checks a Strongroom enclave, and then calls its agents and tools."""

from ._async_enclave import AsyncEnclave, AsyncFiles
from ._base import WebSocketTarget
from ._calls import CallerInfo, CallResult
from ._connection import Connection
from ._conversation import Conversation
from ._enclave import Enclave, Files
from ._errors import Error, Refused, ToolError, Unavailable, UsageError
from ._files import FileEntry
from ._receipt import Receipt, VerifiedReceipt
from ._token import TrustedEnclave
from ._transcript import Transcript

__all__ = [
    "AsyncEnclave",
    "AsyncFiles",
    "CallResult",
    "CallerInfo",
    "Connection",
    "Conversation",
    "Enclave",
    "Error",
    "FileEntry",
    "Files",
    "Receipt",
    "Refused",
    "ToolError",
    "Transcript",
    "TrustedEnclave",
    "Unavailable",
    "UsageError",
    "VerifiedReceipt",
    "WebSocketTarget",
]
