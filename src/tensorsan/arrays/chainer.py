"""Chainer's Variables and Parameters."""

from __future__ import annotations

import chainer

from tensorsan.arrays.adapter import Adapter
from tensorsan.arrays.numpy import dtype_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class ChainerAdapter(Adapter):
    framework = "chainer"

    def container(self, value: Any) -> str:
        return "chainer.Variable"

    def dtype(self, value: Any) -> str:
        if self.concrete(value):
            return dtype_name(value.dtype)
        # A Parameter gets its array at the first call, in the dtype of its initializer.
        return dtype_name(chainer.get_dtype(getattr(getattr(value, "initializer", None), "dtype", None)))

    def device(self, value: Any) -> str:
        # "@numpy", "@intel64" or "@cupy:0"; from ChainerX, "native:0" or "cuda:0".
        backend, _, index = str(value.device).partition(":")
        return f"cuda:{index}" if backend in ("@cupy", "cuda") else "cpu"

    def shape(self, value: Any) -> tuple[int, ...]:
        return tuple(value.shape) if self.concrete(value) else (-1,)

    def concrete(self, value: Any) -> bool:
        return value.array is not None

    def host_view(self, value: Any) -> Any:
        return chainer.backend.CpuDevice().send(value.array)


ADAPTER = ChainerAdapter()
