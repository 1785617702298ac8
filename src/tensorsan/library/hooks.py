"""`conform_inputs`: a model that conforms its own inputs."""

from __future__ import annotations

import copyreg
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorsan.arrays import Adapter
from tensorsan.library import models
from tensorsan.library.compiling import being_compiled, uncompiled
from tensorsan.library.conforming import Conformer
from tensorsan.library.errors import Refusal
from tensorsan.library.structures import Role
from tensorsan.library.torch_models import REMEMBERED

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_set_class = object.__dict__["__class__"].__set__
_changing_class = threading.Lock()


class Handle:
    """Ends `conform_inputs` at `remove()`, or at the end of a `with` block."""

    def __init__(self, undo: Callable[[], None]) -> None:
        self._undo = [undo]

    def remove(self) -> None:
        """Calling it again does nothing."""
        try:
            undo = self._undo.pop()
        except IndexError:
            return
        undo()

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def conform_inputs(model: Any, *, lossy: bool = False, non_blocking: bool = False) -> Handle:
    """From now on, `model(...)` conforms its arguments to wherever and whatever the model then is."""
    framework = models.framework_of(model)
    hook = _Hook(lossy, non_blocking)
    if framework == "torch":
        return Handle(model.register_forward_pre_hook(hook, prepend=True, with_kwargs=True).remove)
    if framework is None or not callable(model):
        raise TypeError(
            f"conform_inputs takes a PyTorch, Keras or Chainer model, not a {type(model).__name__}; "
            "for anything else, call conform(data, like)"
        )
    return _intercept_calls(model, hook)


class _InputConformer(Conformer):
    def change(self, value: Any, adapter: Adapter, role: Role) -> Any:
        result = super().change(value, adapter, role)
        # A link takes bare arrays too, and a `forward` that was written for them must go on getting them.
        wrapped = self._target.adapter.framework == "chainer" and adapter.framework != "chainer"
        return result.array if wrapped and result is not value else result


class _Hook:
    """It is told its model at each call, so it survives `deepcopy` and `pickle` along with the model."""

    def __init__(self, lossy: bool, non_blocking: bool) -> None:
        self.lossy = lossy
        self.non_blocking = non_blocking

    def __call__(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if being_compiled():
            return uncompiled(_Hook.__call__)(self, model, args, kwargs)
        known = REMEMBERED.entries.get(id(model))
        if known is not None and known.fits((*args, *kwargs.values())) and known.holds(model):
            return args, kwargs
        # Structures that need nothing are shared, since a model may fill a list or a cache it is given.
        conformer = _InputConformer(model, lossy=self.lossy, non_blocking=self.non_blocking, share=True)
        try:
            return conformer.conform(_Call(args, kwargs))  # type: ignore[no-any-return]
        except Refusal as refusal:
            root = refusal.steps.pop().lstrip(".")
            raise refusal.error(root) from None


class _Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def _intercept_calls(model: Any, hook: _Hook) -> Handle:
    """Keras and Chainer have no hook that can change arguments, and Python looks up `__call__` on the class.

    So this one model gets a subclass of its own, which still passes for the original when saved or copied.
    """
    with _changing_class:
        if "_tensorsan_hooks" not in vars(type(model)):
            _set_class(model, _subclass(type(model)))
        hooks = type(model)._tensorsan_hooks
        hooks.append(hook)

    def undo() -> None:
        with _changing_class:
            hooks.remove(hook)
            if not hooks:
                _set_class(model, model.__class__)

    return Handle(undo)


def _subclass(original: Any) -> Any:
    hooks: list[_Hook] = []

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        for hook in hooks[::-1]:
            args, kwargs = hook(self, args, kwargs)
        return original.__call__(self, *args, **kwargs)

    def reduce(self: Any, protocol: int) -> Any:
        recipe = original.__reduce_ex__(self, max(protocol, 2))
        if recipe[0] is copyreg.__newobj__:  # type: ignore[attr-defined]
            return (copyreg.__newobj__, (original, *recipe[1][1:]), *recipe[2:])  # type: ignore[attr-defined]
        return recipe

    namespace = {
        "__slots__": (),
        "__call__": call,
        "__reduce_ex__": reduce,
        "__class__": property(lambda _: original),
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "__doc__": original.__doc__,
        "_tensorsan_hooks": hooks,
    }
    return type(original)(original.__name__, (original,), namespace)
