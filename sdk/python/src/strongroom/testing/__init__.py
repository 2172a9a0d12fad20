"""An emulated stack for tests, with mocks in place of upstreams. It needs Linux and the `strongroom` command."""

try:
    from ._mock import Dial, Mock
    from ._stack import Stack
except ModuleNotFoundError as error:
    raise ImportError(f"strongroom.testing needs {error.name}; install `strongroom[testing]`") from None

__all__ = ["Dial", "Mock", "Stack"]
