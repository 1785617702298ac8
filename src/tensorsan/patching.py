"""Changes to other libraries that can be undone, and that do not show in tracebacks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undoings: list[Callable[[], object]] = []

    def set(self, owner: Any, name: str, value: object) -> None:
        """Replace an attribute. One that is not there raises AttributeError: a release has moved it."""
        getattr(owner, name)
        own = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.on_undo(lambda: delattr(owner, name) if own is _ABSENT else setattr(owner, name, own))

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undoings.append(action)

    def undo(self) -> None:
        while self._undoings:
            with contextlib.suppress(AttributeError, ValueError):
                self._undoings.pop()()


def hide_own_frame(error: BaseException) -> None:
    """Call in a wrapper's handler, before a bare `raise`, to keep the wrapper out of the traceback."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next
