"""JAX's arrays and tracers."""

from __future__ import annotations

import jax
import numpy

from tensorsan.arrays.adapter import Adapter
from tensorsan.arrays.numpy import dtype_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def device_name(device: Any) -> str:
    if device.platform == "cpu" and device.id == 0:
        return "cpu"
    return f"{'cuda' if device.platform == 'gpu' else device.platform}:{device.id}"


def _is_tracer(value: Any) -> bool:
    return issubclass(type(value), jax.core.Tracer)


class JaxAdapter(Adapter):
    framework = "jax"

    def container(self, value: Any) -> str:
        return "jax.Tracer" if _is_tracer(value) else "jax.Array"

    def dtype(self, value: Any) -> str:
        dtype = getattr(value, "dtype", "object")  # The tracer of a token has none.
        return dtype_name(dtype) if isinstance(dtype, numpy.dtype) else str(dtype)

    def device(self, value: Any) -> str:
        """The devices of a sharded array are joined by commas."""
        # Unlike `devices()`, the sharding outlives a donated buffer. That of a traced key is missing.
        sharding = None if _is_tracer(value) else getattr(value, "sharding", None)
        if sharding is None:
            return ""
        return ",".join([device_name(device) for device in sorted(sharding.device_set, key=lambda d: d.id)])

    def concrete(self, value: Any) -> bool:
        return not _is_tracer(value) and isinstance(value.dtype, numpy.dtype) and not value.is_deleted()

    def host_view(self, value: Any) -> Any:
        return numpy.asarray(value)


ADAPTER = JaxAdapter()
