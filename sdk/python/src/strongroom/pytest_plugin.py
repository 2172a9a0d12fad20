"""pytest loads this wherever the package is installed, so it needs nothing of the extra `testing` until it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .testing import Stack


@pytest.fixture
def strongroom_stack(request: pytest.FixtureRequest) -> Iterator[Callable[..., Stack]]:
    """Starts emulated stacks, and stops them after the test. It takes the arguments of `strongroom.testing.Stack`.

    A relative path of a manifest starts at pytest's root folder.
    """
    from .testing import Stack

    with ExitStack() as stacks:

        def start(manifest: str = "strongroom.toml", **options: Any) -> Stack:
            return stacks.enter_context(Stack(request.config.rootpath / manifest, **options))

        yield start
