"""The C++ half of the simulator, as Python sees it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

from tensorsan.simulator.errors import SimulatorUnavailable
from tensorsan.simulator.rules import Rule


class NativeRule(ctypes.Structure):
    """`Rule` of cpp/checks.h."""

    _fields_ = (
        ("check", ctypes.c_int32),
        *((name, ctypes.c_bool) for name in ("is_collective", "has_one_float_dtype", "takes_host_scalars")),
        *((name, ctypes.c_uint64) for name in ("refused_dtypes", "widened_dtypes", "widened_if_missing")),
        *((name, ctypes.c_char_p) for name in ("anywhere", "anywhere_if_scalar", "kernel_name")),
        *((name, ctypes.c_char_p) for name in ("refusal", "warning")),
    )


class Library:
    def __init__(self, path: str) -> None:
        try:
            # The GIL is kept, since freeing a storage may free its Python object.
            self._native = native = ctypes.PyDLL(path)
        except OSError as error:
            raise SimulatorUnavailable(f"the simulated GPU cannot be loaded: {error}") from error
        for action in ("install", "simulate", "back_with", "make_default"):
            getattr(native, f"tensorsan_{action}").restype = ctypes.c_char_p
        self._rules: dict[Rule, NativeRule] = {}

    def install(self, backend: str, gpus: int) -> None:
        _check(self._native.tensorsan_install(backend == "cuda", gpus))

    def simulate(self, operator: str, key: int, host_key: int, rule: Rule) -> None:
        """Give `operator` a kernel for the device's dispatch key, which runs that of the host's key."""
        if rule not in self._rules:
            texts = (rule.anywhere, rule.anywhere_if_scalar, rule.kernel_name, rule.refusal, rule.warning)
            self._rules[rule] = NativeRule(
                rule.check,
                rule.is_collective,
                rule.has_one_float_dtype,
                rule.takes_host_scalars,
                *map(self._dtype_set, (rule.refused_dtypes, rule.widened_dtypes, rule.widened_if_missing)),
                *map(str.encode, texts),
            )
        name, _, overload = operator.encode().partition(b".")
        _check(
            self._native.tensorsan_simulate(name, overload, key, host_key, ctypes.byref(self._rules[rule]))
        )

    def back_with(self, device_storage: Any, host_storage: Any) -> None:
        pointers = (ctypes.c_void_p(storage._cdata) for storage in (device_storage, host_storage))
        _check(self._native.tensorsan_back_with(*pointers))

    def make_default(self, generator: Any) -> None:
        _check(self._native.tensorsan_make_default(ctypes.c_void_p(generator._cdata)))

    def dispatch_key(self, name: str) -> int | None:
        key: int = self._native.tensorsan_dispatch_key(name.encode())
        return None if key < 0 else key

    def start_driver(self) -> int:
        """Return the number of visible GPUs, which is fixed from now on."""
        return int(self._native.tensorsan_start_driver())

    def in_bad_fork(self) -> bool:
        return bool(self._native.tensorsan_in_bad_fork())

    def _dtype_set(self, names: Iterable[str]) -> int:
        return sum(1 << self._native.tensorsan_dtype(name.encode()) for name in set(names))


def _check(error: bytes | None) -> None:
    if error is not None:
        raise RuntimeError(error.decode(errors="replace"))
