"""NCCL, played by gloo. cpp/kernel.h hands the collectives' tensors to it as host aliases."""

from __future__ import annotations

import datetime
import functools
import os
import platform
import types
from typing import Any

import torch

from tensorsan.simulator.errors import own_limit_message
from tensorsan.simulator.kernels import Kernels

_TIMEOUT = datetime.timedelta(minutes=10)

# NCCL counts only the elements of these operators' tensors, while gloo compares their shapes.
_FLAT = (
    "c10d::_allgather_base_ c10d::_reduce_scatter_base_ c10d::allgather_into_tensor_coalesced_ "
    "c10d::reduce_scatter_tensor_coalesced_"
).split()
# The collectives that every rank joins with tensors on its own GPU.
_WHOLE_GROUP = (
    *_FLAT,
    *"c10d::allgather_ c10d::allreduce_ c10d::allreduce_coalesced_ c10d::alltoall_ c10d::alltoall_base_".split(),
    *"c10d::broadcast_ c10d::reduce_ c10d::reduce_scatter_".split(),
)


class Options:
    """Takes whatever PyTorch and the program set on ProcessGroupNCCL.Options."""

    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config = types.SimpleNamespace()
        self.group_name = ""
        self._timeout = _TIMEOUT


class Communicators:
    """NCCL connects a group's GPUs at its first collective, and refuses two ranks on one GPU."""

    def __init__(self) -> None:
        self.unconnected: dict[str, Any] = {}  # the groups' stores, by name

    def run(self, kernel: Any, is_flat: bool, keys: Any, *arguments: Any) -> Any:
        if self.unconnected:
            boxed = next(argument for argument in arguments if isinstance(argument, torch.ScriptObject))
            tensor = arguments[0]
            while isinstance(tensor, list):
                tensor = tensor[0]
            self._connect(torch.distributed.ProcessGroup.unbox(boxed), tensor.device)
        if is_flat:
            arguments = (*map(_flat, arguments[:2]), *arguments[2:])
        try:
            return kernel.call_boxed(keys, *arguments)
        except RuntimeError as error:
            if "gloo does not support" in str(error) or " with Gloo" in str(error):
                raise NotImplementedError(own_limit_message(f"this NCCL collective ({error})")) from error
            raise

    def _connect(self, group: Any, device: Any) -> None:
        store = self.unconnected.get(group.group_name)
        if store is None or device.type != "cuda":
            return
        gpu = torch.cuda._parse_visible_devices()[device.index]
        mine = f"{platform.node()} {os.environ.get('GROUP_RANK')} {gpu}".encode()
        store.set(f"gpu of {group.rank()}", mine)
        for rank in range(group.size()):
            if rank != group.rank() and store.get(f"gpu of {rank}") == mine:
                raise torch.distributed.DistBackendError(
                    "NCCL error, invalid usage\nncclInvalidUsage: This usually reflects invalid usage of NCCL "
                    f"library.\nLast error:\nDuplicate GPU detected : rank {group.rank()} and rank {rank} both "
                    f"on CUDA device {gpu}"
                )
        self.unconnected.pop(group.group_name, None)


def _flat(value: Any) -> Any:
    if isinstance(value, list):
        return [_flat(tensor) for tensor in value]
    return value.view(-1) if value.is_contiguous() else value


def _backend_class(gloo: Any, communicators: Communicators) -> Any:
    class ProcessGroupNCCL(gloo):  # type: ignore[misc]
        def __init__(self, store: Any, rank: int, size: int, options: Options) -> None:
            settings = gloo._Options()
            settings._timeout = options._timeout
            if os.environ.get("GROUP_WORLD_SIZE", "1") == "1":
                settings._devices = [gloo.create_device(hostname="127.0.0.1")]
            else:
                settings._devices = [gloo.create_default_device()]
            super().__init__(store, rank, size, settings)
            communicators.unconnected[options.group_name] = store

    ProcessGroupNCCL.Options = Options
    return ProcessGroupNCCL


def install(kernels: Kernels) -> None:
    torch._C._nccl_version = lambda: 2 << 32 | 27 << 16 | 5
    torch._C._nccl_version_suffix = lambda: b""
    # DataParallel then adds up gradients with ordinary operators.
    torch.cuda.nccl.is_available = lambda tensors: False
    if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
        return
    from torch.distributed import distributed_c10d as c10d

    communicators = Communicators()
    c10d.ProcessGroupNCCL = torch.distributed.ProcessGroupNCCL = _backend_class(
        c10d.ProcessGroupGloo, communicators
    )
    c10d.default_pg_nccl_timeout = torch.distributed.constants.default_pg_nccl_timeout = _TIMEOUT
    c10d._NCCL_AVAILABLE = True
    for operator in _WHOLE_GROUP:
        simulated = torch.library.get_kernel(operator, "CUDA")
        kernels.add(
            operator,
            "CUDA",
            functools.partial(communicators.run, simulated, operator in _FLAT),
            with_keys=True,
        )
