"""Faults that do not fail in the operation that has them: earlier in Python, or later in `backward()`."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

import torch

from tensorsan.checks import blame, clashes
from tensorsan.checks.handlers import Fate
from tensorsan.checks.inspector import Inspector
from tensorsan.journal import Entry
from tensorsan.origins.marks import DTYPE

_entries: weakref.WeakKeyDictionary[Inspector, dict[object, Entry]] = weakref.WeakKeyDictionary()


def passes_recurrent_check(inspector: Inspector) -> bool:
    """Let a recurrent layer go on to its kernel, which fails in a way that can be retried."""
    if sys._getframe(2).f_code.co_name != "check_input" or not inspector.repairs:
        return False
    scene = inspector.scene()
    return all(inspector.fate(scene, error) is Fate.ESCAPES for error in (ValueError, RuntimeError))


def watch_backward(inspector: Inspector, function: Any, arguments: tuple[Any, ...], loss: Any) -> None:
    """The forward pass stays as it is, for a program that never calls `backward()` is correct."""
    node = loss.grad_fn
    if node is None or not _fails_backward(function, *(part.dtype for part in arguments[:2]), len(arguments)):
        return
    scene = inspector.scene()
    names = ("input", "target")
    sides = [scene.suspect(value, DTYPE, name) for value, name in zip(arguments, names, strict=False)]
    wanted = blame.chosen_dtype(sides, scene)
    sides.sort(key=lambda side: side.traits.dtype == wanted)
    fault = clashes.dtype_clash(scene, *sides)
    fault.notes.append("The loss itself is computed; it is backward() that fails on it.")
    found, held = (inspector.recorder.finding(fault, scene, repaired=repaired) for repaired in (True, False))
    if found is None or held is None:
        return
    dtype = arguments[0].dtype
    mends = [False]

    def before_backward(gradients: tuple[Any, ...]) -> tuple[Any, ...] | None:
        mends[0] = inspector.repairs and inspector.fate(inspector.scene(), RuntimeError) is Fate.ESCAPES
        if not mends[0]:
            inspector.journal.hold(held, RuntimeError(text))
            return None
        entries = _entries.setdefault(inspector, {})
        if (key := (found.at, found.origin)) in entries:
            entries[key].strike()
        else:
            entries[key] = inspector.journal.add(found)
        return None

    text = _fails_backward(function, *(part.dtype for part in arguments[:2]), len(arguments))
    # The node's own formula gets its saved target in the input's dtype, and the gradient likewise.
    node._raw_saved_target.register_hooks(
        lambda saved: saved, lambda saved: saved.to(dtype) if mends[0] else saved
    )
    node.register_prehook(before_backward)


@functools.cache
def _fails_backward(function: Any, input_dtype: Any, target_dtype: Any, argument_count: int) -> str:
    """The error's text, if this release's backward refuses these dtypes. It is asked, not assumed."""
    try:
        sample = torch.ones(2, dtype=input_dtype, device="cpu", requires_grad=True)
        torch.autograd.grad(function(sample, torch.ones(2, dtype=target_dtype, device="cpu")), sample)
    except RuntimeError as error:
        return str(error)
    return ""
