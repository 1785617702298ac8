"""The steps of SyncBatchNorm, which PyTorch has only for GPUs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def _wide(tensor: Any) -> Any:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _all_but_channels(source: Any) -> list[int]:
    return [0, *range(2, source.dim())]


def _per_channel(values: Any, source: Any) -> Any:
    return values.view(-1, *[1] * (source.dim() - 2))


def _statistics(source: Any, eps: float) -> tuple[Any, Any]:
    variance, mean = torch.var_mean(_wide(source), _all_but_channels(source), correction=0)
    return mean, torch.rsqrt(variance + eps)


def _gather_with_counts(
    source: Any,
    means: Any,
    inverse_deviations: Any,
    running_mean: Any,
    running_variance: Any,
    momentum: float,
    eps: float,
    counts: Any,
) -> tuple[Any, Any]:
    counts = counts.to(means.dtype).view(-1, 1)
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    squares = ((inverse_deviations**-2 - eps + (means - mean) ** 2) * counts).sum(0)
    for running, value in ((running_mean, mean), (running_variance, squares / (total - 1))):
        if running is not None:
            running.copy_(running * (1 - momentum) + value * momentum)
    return mean, torch.rsqrt(squares / total + eps)


def _gather(source: Any, means: Any, *arguments: Any) -> tuple[Any, Any]:
    *others, count = arguments
    return _gather_with_counts(source, means, *others, *[means.new_full(means.shape[:1], count)])


def _normalize(source: Any, weight: Any, bias: Any, mean: Any, inverse_deviation: Any, eps: float) -> Any:
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    result = (source - _per_channel(mean, source)) * _per_channel(scale, source)
    return (result if bias is None else result + _per_channel(bias, source)).to(source.dtype)


def _reduce_gradient(
    gradient: Any, source: Any, mean: Any, inverse_deviation: Any, weight: Any, *wanted: bool
) -> tuple[Any, ...]:
    dimensions = _all_but_channels(source)
    total = _wide(gradient).sum(dimensions)
    centred = (gradient * (source - _per_channel(mean, source))).sum(dimensions)
    dtype = total.dtype if weight is None else weight.dtype
    return total, centred, (centred * inverse_deviation).to(dtype), total.to(dtype, copy=True)


def _input_gradient(
    gradient: Any,
    source: Any,
    mean: Any,
    inverse_deviation: Any,
    weight: Any,
    total: Any,
    centred: Any,
    counts: Any,
) -> Any:
    count = counts.sum()
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    mean, shift, slope, scale = (
        _per_channel(values, source)
        for values in (mean, total / count, inverse_deviation**2 * centred / count, scale)
    )
    return ((gradient - shift - (source - mean) * slope) * scale).to(source.dtype)


KERNELS: dict[str, Callable[..., Any]] = {
    "batch_norm_stats": _statistics,
    "batch_norm_gather_stats": _gather,
    "batch_norm_gather_stats_with_counts": _gather_with_counts,
    "batch_norm_elemt": _normalize,
    "batch_norm_backward_reduce": _reduce_gradient,
    "batch_norm_backward_elemt": _input_gradient,
}
