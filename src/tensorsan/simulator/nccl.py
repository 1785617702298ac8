"""NCCL, played by gloo on the loopback interface."""

from __future__ import annotations

import datetime
import os
import types
from typing import Any

import torch


class Options:
    """Takes whatever PyTorch and the program set on ProcessGroupNCCL.Options."""

    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config = types.SimpleNamespace()
        self._timeout = datetime.timedelta(minutes=10)


def install() -> None:
    torch._C._nccl_version = lambda: 2 << 32 | 27 << 16 | 5
    torch._C._nccl_version_suffix = lambda: b""
    # DataParallel then adds up gradients with ordinary operators.
    torch.cuda.nccl.is_available = lambda tensors: False
    if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
        return
    from torch.distributed import distributed_c10d as c10d

    gloo = c10d.ProcessGroupGloo

    class ProcessGroupNCCL(gloo):  # type: ignore[misc, valid-type]
        def __init__(self, store: Any, rank: int, size: int, options: Options) -> None:
            settings = gloo._Options()
            settings._timeout = options._timeout
            if int(os.environ.get("LOCAL_WORLD_SIZE", size)) >= int(os.environ.get("WORLD_SIZE", size)):
                settings._devices = [gloo.create_device(hostname="127.0.0.1")]
            else:
                settings._devices = [gloo.create_default_device()]
            super().__init__(store, rank, size, settings)

    ProcessGroupNCCL.Options = Options
    c10d.ProcessGroupNCCL = torch.distributed.ProcessGroupNCCL = ProcessGroupNCCL
    c10d._NCCL_AVAILABLE = True
