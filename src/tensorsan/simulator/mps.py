"""The C bindings behind torch.mps. Most of them are in every build, and ask the hooks of cpp/hooks.h."""

from __future__ import annotations

import itertools
import time
from typing import Any

import torch

from tensorsan.simulator.errors import refuser


def install(generator: Any) -> None:
    event_numbers = itertools.count(1)
    times: dict[int, float] = {}
    vars(torch._C).update(
        _has_mps=True,
        _mps_is_available=lambda: True,
        _mps_get_default_generator=lambda: generator,
        _mps_get_name=lambda: "Simulated GPU",
        _mps_get_core_count=lambda: 10,
        _mps_acquireEvent=lambda enable_timing: next(event_numbers),
        _mps_releaseEvent=lambda event: times.pop(event, None),
        _mps_recordEvent=lambda event: times.update({event: time.perf_counter()}),
        _mps_waitForEvent=lambda event: None,
        _mps_synchronizeEvent=lambda event: None,
        _mps_queryEvent=lambda event: True,
        _mps_elapsedTimeOfEvents=lambda start, end: (times[end] - times[start]) * 1000,
        _mps_compileShader=refuser("Metal shaders"),
    )
    torch.backends.mps.is_available.cache_clear()
    # A Mac has no CUDA, whatever this machine has.
    torch._C._has_cuda = False
    vars(torch._C).pop("_cuda_getDeviceCount", None)
