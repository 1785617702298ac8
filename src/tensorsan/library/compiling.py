"""Keeps the library out of `torch.compile`, whose tracer cannot follow its caches or its checks of values."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])


def being_compiled() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def uncompiled(function: Function) -> Function:
    """Calling the result breaks the graph, and runs `function` as plain Python."""
    wrapped: Function = sys.modules["torch"].compiler.disable(function)
    return wrapped
