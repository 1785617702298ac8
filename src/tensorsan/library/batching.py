"""`batches`: slices of compact arrays, each conformed only when its turn comes."""

from __future__ import annotations

import operator
import random
import sys
from collections.abc import Iterator
from typing import Any

from tensorsan.arrays import Adapter
from tensorsan.library.conforming import Conformer
from tensorsan.library.errors import Refusal, group, name_parts
from tensorsan.library.structures import Role
from tensorsan.library.walking import Copier, leaves


def batches(
    data: Any,
    batch_size: int,
    *,
    like: Any,
    shuffle: bool = False,
    seed: int | None = None,
    drop_last: bool = False,
    lossy: bool = False,
    non_blocking: bool = False,
) -> Iterator[Any]:
    """Yield `data` in slices of `batch_size` rows, each conformed to `like` as it is then.

    `data` is an array, a memmap, or a structure of arrays of one length. With `shuffle`, the rows come in
    a random order that `seed` fixes; no global random state is read or changed.
    """
    # Not a generator itself, so that a wrong call fails where it is written.
    if isinstance(batch_size, bool) or not hasattr(batch_size, "__index__"):
        raise TypeError(f"batch_size must be an integer, not {batch_size!r}")
    size = operator.index(batch_size)
    if size < 1:
        raise ValueError(f"batch_size must be at least 1, not {size}")
    length = _length(data)
    Conformer(like, lossy=lossy, non_blocking=non_blocking).targets(data)
    order = _permutation(length, seed) if shuffle else None
    row_lists: dict[int, bool] = {}

    def batch_at(start: int) -> Any:
        rows = slice(start, min(start + size, length))
        try:
            compact = _Slicer(rows if order is None else order[rows], length, row_lists).copy(data)
            return Conformer(like, lossy=lossy, non_blocking=non_blocking).conform(compact)
        except Refusal as refusal:
            refusal.reason = f"(in batch {start // size}) {refusal.reason}"
            raise refusal.error("data") from None

    return (batch_at(start) for start in range(0, length - length % size if drop_last else length, size))


def _length(data: Any) -> int:
    lengths = []
    for path, value, adapter, role in leaves(data, "data", into_models=False):
        if role != "value":
            raise TypeError(f"{path} indexes packed, ragged or sparse values, which batches cannot slice")
        if adapter is None:
            # Passed through like any other leaf, it would come whole with every batch.
            if hasattr(value, "shape") and hasattr(value, "__getitem__"):
                raise TypeError(f"{path} is a {type(value).__name__}, which batches cannot slice")
            continue
        shape = adapter.shape(value)
        if not shape or shape[0] < 0:
            raise ValueError(f"{path} has no rows to slice: it is a scalar, or its length is unknown")
        lengths.append((shape[0], path))
    if not lengths:
        raise TypeError(
            f"data must be an array or a structure of arrays; this {type(data).__name__} has none"
        )
    groups = group((f"{length} rows", path) for length, path in lengths)
    if len(groups) > 1:
        raise ValueError(f"the arrays in data differ in length:{name_parts(groups)}")
    return lengths[0][0]


def _permutation(length: int, seed: int | None) -> Any:
    numpy = sys.modules.get("numpy")  # Every framework imports it, where it is installed.
    if numpy is not None:
        return numpy.random.default_rng(seed).permutation(length)
    return random.Random(seed).sample(range(length), length)


class _Slicer(Copier):
    """Takes the same rows of every array, and of every list with an item a row, such as file names."""

    def __init__(self, selection: Any, length: int, row_lists: dict[int, bool]) -> None:
        def rows(value: Any, adapter: Adapter, _: Role) -> Any:
            return adapter.rows(value, selection)

        super().__init__(rows)
        self._selection = selection
        self._length = length
        # By id, and kept from batch to batch: reading a long list each time would take quadratic time.
        self._row_lists = row_lists

    def copy_structure(self, value: Any) -> Any:
        if type(value) is list and len(value) == self._length:
            if id(value) not in self._row_lists:
                found = leaves(value, "data", into_models=False)
                self._row_lists[id(value)] = not any(leaf.adapter for leaf in found)
            if self._row_lists[id(value)]:
                selection = self._selection
                return value[selection] if isinstance(selection, slice) else [value[row] for row in selection]
        return super().copy_structure(value)
