"""pandas' Series and DataFrames."""

from __future__ import annotations

import numpy
import pandas

from tensorsan.arrays import numpy as numpy_arrays
from tensorsan.arrays.adapter import PIECE_ELEMENTS, Adapter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, numpy.dtype):
        return numpy_arrays.dtype_name(dtype)
    if dtype.type is str:
        return "str"
    # Nullable, Arrow and sparse dtypes go by the NumPy dtype that they stand for.
    plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", None))
    if isinstance(plain, numpy.dtype) and dtype.kind in "biufc":
        return numpy_arrays.dtype_name(plain)
    return str(dtype.name).partition("[")[0]


def _blocks(value: Any) -> list[Any]:
    """The arrays behind a value. `DataFrame.dtypes` builds a Series, which takes 50 times as long."""
    return [block.values for block in value._mgr.blocks]


def columns(value: Any) -> list[Any]:
    return [column for _, column in value.items()] if isinstance(value, pandas.DataFrame) else [value]


class PandasAdapter(Adapter):
    framework = "pandas"

    def container(self, value: Any) -> str:
        return "pandas.DataFrame" if issubclass(type(value), pandas.DataFrame) else "pandas.Series"

    def dtype(self, value: Any) -> str:
        names = {_dtype_name(block.dtype) for block in _blocks(value)} or {"float64"}
        return names.pop() if len(names) == 1 else "mixed"

    def nbytes(self, value: Any) -> int:
        return sum(int(block.nbytes) for block in _blocks(value))

    def host_view(self, value: Any) -> Any:
        array = value.to_numpy()
        if array.dtype.kind != "O" or value.ndim == 1:
            return array
        # pandas gives objects for a frame with a nullable column, or with booleans beside numbers.
        parts = [column.to_numpy() for column in columns(value)]
        if parts and all(part.dtype.kind in "biufc" for part in parts):
            return numpy.stack(parts, axis=1)
        return array

    def pieces(self, value: Any) -> Iterator[tuple[str, Any]]:
        # Block by block: one common dtype would already have rounded the integers.
        for block in _blocks(value):
            if isinstance(block, numpy.ndarray):
                yield from numpy_arrays.ADAPTER.pieces(block)
            elif block.dtype.kind not in "mM":
                for start in range(0, len(block), PIECE_ELEMENTS):
                    part = block[start : start + PIECE_ELEMENTS]
                    missing = numpy.asarray(part.isna())
                    yield from numpy_arrays.ADAPTER.pieces(numpy.asarray(part[~missing]))
                    yield from numpy_arrays.ADAPTER.pieces(numpy.full(missing.sum(), numpy.nan))


ADAPTER = PandasAdapter()
