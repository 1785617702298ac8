"""TensorFlow's eager tensors, symbolic tensors and variables."""

from __future__ import annotations

import numpy
import tensorflow

from tensorsan.arrays.adapter import Adapter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def dtype_name(dtype: Any) -> str:
    name = str(dtype.name).removesuffix("_ref")
    return "str" if name == "string" else name


def device_name(device: str) -> str:
    """From TensorFlow's form, such as "/job:localhost/replica:0/task:0/device:GPU:0"."""
    if not device:
        return ""
    kind, _, index = device.rpartition("/")[2].lower().removeprefix("device:").partition(":")
    if kind == "cpu" and index in ("", "0", "*"):
        return "cpu"
    return f"{'cuda' if kind == 'gpu' else kind}:{index or 0}"


def _is_eager(value: Any) -> bool:
    return hasattr(type(value), "_numpy_internal")


class TensorflowAdapter(Adapter):
    framework = "tensorflow"

    def container(self, value: Any) -> str:
        if _is_eager(value):
            return "tf.Tensor"
        return "tf.Variable" if issubclass(type(value), tensorflow.Variable) else "tf.SymbolicTensor"

    def dtype(self, value: Any) -> str:
        return dtype_name(value.dtype)

    def device(self, value: Any) -> str:
        return "" if self.container(value) == "tf.SymbolicTensor" else device_name(value.device)

    def shape(self, value: Any) -> tuple[int, ...]:
        shape = value.shape
        if shape.rank is None:
            return (-1,)
        return tuple([-1 if size is None else size for size in shape.as_list()])

    def concrete(self, value: Any) -> bool:
        return _is_eager(value) or (self.container(value) == "tf.Variable" and tensorflow.executing_eagerly())

    def host_view(self, value: Any) -> Any:
        if _is_eager(value):
            return numpy.asarray(value._numpy())  # `numpy()` copies it whole.
        return numpy.asarray(value.numpy())

    def to_numpy(self, value: Any) -> Any:
        array = super().to_numpy(value)
        # TensorFlow takes its tensors to be constant, so a view that could be written to is copied.
        return array if array.flags.owndata and not _is_eager(value) else array.copy()


ADAPTER = TensorflowAdapter()
