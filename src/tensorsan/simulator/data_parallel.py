"""The bindings with which nn.DataParallel spreads tensors over GPUs, and gathers them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch


def _gpu(index: int) -> Any:
    return torch.device("cuda", index)


def _broadcast(tensor: Any, indices: Sequence[int]) -> list[Any]:
    return [tensor.to(_gpu(index)) for index in indices]


def _broadcast_coalesced(tensors: Sequence[Any], indices: Sequence[int], buffer_size: int) -> list[list[Any]]:
    if any(tensor.get_device() != indices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {indices[0]}")
    return [
        list(tensors),
        *([tensor.detach().to(_gpu(index)) for tensor in tensors] for index in indices[1:]),
    ]


def _scatter(tensor: Any, indices: Sequence[int], sizes: Any, dimension: int, streams: Any) -> list[Any]:
    chunks = tensor.split(list(sizes), dimension) if sizes else tensor.chunk(len(indices), dimension)
    return [chunk.to(_gpu(index)) for chunk, index in zip(chunks, indices, strict=False)]


def _gather(tensors: Sequence[Any], dimension: int, index: int | None) -> Any:
    for position, tensor in enumerate(tensors):
        if not tensor.is_cuda:
            raise RuntimeError(
                f"Expected all input tensors to be CUDA tensors, but tensor at index {position} has device "
                f"'{tensor.device}'"
            )
    device = "cuda" if index is None else "cpu" if index == -1 else _gpu(index)
    return torch.cat([tensor.to(device) for tensor in tensors], dimension)


def _scatter_into(tensor: Any, outputs: Sequence[Any], dimension: int, streams: Any) -> list[Any]:
    chunks = tensor.split([output.size(dimension) for output in outputs], dimension)
    return [output.copy_(chunk) for output, chunk in zip(outputs, chunks, strict=True)]


BINDINGS: dict[str, Callable[..., Any]] = {
    "_broadcast": _broadcast,
    "_broadcast_coalesced": _broadcast_coalesced,
    "_broadcast_out": lambda tensor, outputs: [output.copy_(tensor) for output in outputs],
    "_scatter": _scatter,
    "_scatter_out": _scatter_into,
    "_gather": _gather,
    "_gather_out": lambda tensors, output, dimension: output.copy_(_gather(tensors, dimension, -1)),
}
