"""One call of a PyTorch builtin, which can be tried again with some operands replaced."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from tensorsan.origins import values

LONGEST_LIST = 4096
_MUTATE_LATER_ARGUMENTS = ("batch_norm", "instance_norm", "fused_", "_fused_", "_amp_")


class Slot(NamedTuple):
    path: tuple[Any, ...]  # the position or keyword, and then positions within lists
    value: Any


class Call:
    def __init__(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.function, self.arguments, self.keywords = function, arguments, keywords
        self.name: str = function.__name__
        self.slots = [
            slot
            for key, value in (*enumerate(arguments), *keywords.items())
            for slot in _slots((key,), value)
        ]
        self.tensors = [slot for slot in self.slots if isinstance(slot.value, torch.Tensor)]

    @property
    def is_augmented(self) -> bool:
        return self.name.startswith("__i") and self.name not in ("__int__", "__index__", "__invert__")

    @property
    def targets(self) -> list[Slot]:
        """The tensors that it writes to."""
        in_place = self.name.endswith("_") and not self.name.endswith("__")
        keys = [0] if in_place or self.is_augmented or self.name == "__setitem__" else []
        return [slot for slot in self.tensors if slot.path[0] in (*keys, "out")]

    @property
    def mutated(self) -> list[Slot]:
        if any(part in self.name for part in _MUTATE_LATER_ARGUMENTS):
            return [slot for slot in self.tensors if not slot.value.requires_grad and slot.path != (0,)]
        return self.targets

    def at(self, path: tuple[Any, ...]) -> Any:
        return next(slot.value for slot in self.slots if slot.path == path)

    def replaced(self, changes: dict[tuple[Any, ...], Any]) -> Call:
        def rebuilt(path: tuple[Any, ...], value: Any) -> Any:
            if path in changes:
                return changes[path]
            if type(value) in (list, tuple) and any(change[: len(path)] == path for change in changes):
                return type(value)(rebuilt((*path, at), part) for at, part in enumerate(value))
            return value

        arguments = tuple(rebuilt((at,), value) for at, value in enumerate(self.arguments))
        keywords = {key: rebuilt((key,), value) for key, value in self.keywords.items()}
        keywords.update(
            {path[0]: value for path, value in changes.items() if isinstance(path[0], str) and len(path) == 1}
        )
        return Call(self.function, arguments, keywords)

    def through(self, wrapper: Callable[..., Any]) -> Call:
        """The same call, made by `wrapper(function, *arguments, **keywords)`."""
        function = self.function

        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            return wrapper(function, *arguments, **keywords)

        wrapped.__name__ = self.name
        return Call(wrapped, self.arguments, self.keywords)

    def run(self) -> Any:
        return self.function(*self.arguments, **self.keywords)

    def rehearse(self) -> Exception | None:
        """Its error, if it has one, from a run that leaves no trace in tensors, the graph or random state."""
        with (
            torch.set_grad_enabled(self.name == "numpy" and torch.is_grad_enabled()),
            self._same_random_state(),
        ):
            try:
                self.replaced({slot.path: slot.value.clone() for slot in self.mutated}).run()
            except Exception as error:
                return error.with_traceback(None)
        return None

    @contextlib.contextmanager
    def _same_random_state(self) -> Iterator[None]:
        if self.name == "set_state":
            generators = [self.arguments[0]]
        else:
            generators = [slot.value for slot in self.slots if isinstance(slot.value, torch.Generator)]
            generators.append(torch.default_generator)
            gpus = {slot.value.device.index for slot in self.tensors if slot.value.is_cuda}
            generators += [
                one for at, one in enumerate(torch.cuda.default_generators) if at in gpus or not gpus
            ]
        states = []
        for generator in generators:
            with contextlib.suppress(RuntimeError):  # A GPU's, in a forked worker.
                states.append((generator, generator.get_state()))
        try:
            yield
        finally:
            for generator, state in states:
                generator.set_state(state)


def _slots(path: tuple[Any, ...], value: Any) -> Iterator[Slot]:
    yield Slot(path, value)
    if type(value) in (list, tuple) and len(path) < 3 and len(value) <= LONGEST_LIST:
        for at, part in enumerate(value):
            if values.sort_of(part) == values.ARRAY or (type(part) in (list, tuple) and len(value) <= 8):
                yield from _slots((*path, at), part)
