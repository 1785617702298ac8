"""torch.cuda.Stream and Event. Work is done when it is issued, so there is never anything to wait for."""

from __future__ import annotations

import time
from typing import Any

import torch


class Stream(torch.Stream):  # type: ignore[misc]
    def __new__(cls, device: Any = None, priority: int = 0, **identity: Any) -> Any:
        if identity:
            stream = super().__new__(cls, **identity)
        else:
            torch.cuda.init()
            stream = super().__new__(cls, torch.device("cuda", torch.cuda._get_device_index(device, True)))
        stream.priority = priority
        return stream

    @property
    def cuda_stream(self) -> int:
        return int(self.stream_id)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event(torch.Event):  # type: ignore[misc]
    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> Any:
        event = super().__new__(cls, "cuda", enable_timing=enable_timing)
        event._is_timed, event._time = enable_timing, None
        return event

    def record(self, stream: Any = None) -> None:
        super().record(torch.cuda.current_stream() if stream is None else stream)
        self._time: float | None = time.perf_counter()

    def wait(self, stream: Any = None) -> None:
        pass

    def elapsed_time(self, end_event: Event) -> float:
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._time is None or end_event._time is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._time - self._time) * 1000
