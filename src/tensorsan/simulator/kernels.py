"""Kernels written in Python, for operators whose GPU route leads to code that only a GPU has."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tensorsan.simulator import batch_norm

aten = torch.ops.aten
_FLASH = 1  # at::SDPBackend


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for element in value:
            yield from tensors_in(element)


def _changed(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(_changed(element, change) for element in value)
    return change(value) if isinstance(value, torch.Tensor) else value


def _check_same_device(*operands: Any) -> None:
    devices = list(dict.fromkeys(tensor.device for tensor in tensors_in(operands)))
    if len(devices) > 1:
        first, second = sorted(devices, key=lambda device: device.type == "cpu")[:2]
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{first} and {second}!"
        )


def _on_host(operator: Any, *arguments: Any, **options: Any) -> Any:
    """Runs the CPU's route on copies, differentiably."""
    _check_same_device(arguments)
    device = next(tensors_in(arguments)).device
    results = operator(*_changed(arguments, lambda tensor: tensor.cpu()), **options)
    return _changed(results, lambda tensor: tensor.to(device))


def _recurrent(operator: Any, packed: bool, source: Any, *arguments: Any) -> Any:
    """A whole LSTM, GRU or RNN, which a GPU leaves to cuDNN."""
    hidden, parameters = arguments[packed : packed + 2]
    for name, tensors in (("hidden", hidden), ("parameter", parameters)):
        for tensor in tensors_in(tensors):
            if tensor.device != source.device:
                raise RuntimeError(
                    f"Input and {name} tensors are not at the same device, found input tensor at "
                    f"{source.device} and {name} tensor at {tensor.device}"
                )
    if packed and not arguments[0].is_cpu:
        raise RuntimeError(f"batch_sizes tensor should be on CPU, but got {arguments[0].device}")
    narrow = None
    if source.is_cuda and torch.is_autocast_enabled("cuda") and source.dtype != torch.float64:
        narrow = torch.get_autocast_dtype("cuda")

    def to_host(tensor: Any) -> Any:
        is_cast = narrow and tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to("cpu", torch.float32 if is_cast else tensor.dtype)

    results = operator(*_changed((source, *arguments), to_host))
    is_training = arguments[packed + 5]
    if not is_training and source.is_cuda and torch.backends.cudnn.is_acceptable(source):
        for result in results:
            if result.requires_grad and type(result) is torch.Tensor:
                result.register_hook(_refuse_recurrent_backward)
    return _changed(results, lambda tensor: tensor.to(source.device, narrow or tensor.dtype))


def _refuse_recurrent_backward(gradient: Any) -> None:
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def _dropout(source: Any, p: float, train: bool) -> Any:
    """The CPU's arithmetic. A GPU's fused dropout rounds differently."""
    if not 0 <= p <= 1:
        raise RuntimeError(f"dropout probability has to be between 0 and 1, but got {p}")
    if p == 0 or not train or source.numel() == 0:
        return source
    if p == 1:
        return source * source.new_zeros(())
    return source * torch.empty_like(source).bernoulli_(1 - p).div_(1 - p)


def _attention(query: Any, key: Any, value: Any, *arguments: Any, **options: Any) -> Any:
    """The CPU's choice of kernel, whichever of the GPU's kernels the program has enabled."""
    operator = aten.scaled_dot_product_attention.default
    if query.is_cpu and query.is_nested:  # Nested tensors of all devices share one autograd key.
        return _decomposed(operator, query, key, value, *arguments, **options)
    result = _flash_attention(query, key, value, *arguments, **options)
    if result is not None:
        return result
    was_enabled = torch._C._get_math_sdp_enabled()
    torch._C._set_sdp_use_math(True)
    try:
        return _on_host(operator, query, key, value, *arguments, **options)
    finally:
        if not was_enabled:
            torch._C._set_sdp_use_math(False)


def _flash_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    """The usual case, with no copies to the host. None if this is not that case."""
    operands = (query, key, value) if attn_mask is None else (query, key, value, attn_mask)
    if (
        all(type(each) is torch.Tensor and each.dtype == query.dtype for each in operands)
        and all(each.device == query.device and not each.is_nested for each in operands)
        and not (attn_mask is not None and attn_mask.requires_grad)
        and query.dim() == 4
        and query.numel()
        and torch._C._get_math_sdp_enabled()
        and aten._fused_sdp_choice.default(query, key, value, attn_mask, dropout_p, is_causal, **options)
        == _FLASH
    ):
        return aten._scaled_dot_product_flash_attention_for_cpu.default(
            query, key, value, dropout_p, is_causal, attn_mask=attn_mask, scale=options.get("scale")
        )[0]
    return None


def _decomposed(operator: Any, *arguments: Any, **options: Any) -> Any:
    return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments, **options)


def _with_out_dtype(operator: Any, *arguments: Any, **options: Any) -> Any:
    """A product of 16-bit matrices whose result has the dtype that comes last."""
    *operands, dtype = arguments
    return operator(*(operand.float() for operand in operands), **options).to(dtype)


def _with_out_dtype_into(operator: Any, *arguments: Any, out: Any, **options: Any) -> Any:
    result = _with_out_dtype(operator, *arguments, **options)
    return out.resize_(result.shape).copy_(result)


def _never(*arguments: Any) -> bool:
    return False


# These take the place of composite operators, above autograd.
_COMPOSITES: dict[str, Callable[..., Any]] = {
    "dropout": _dropout,
    "_fused_rms_norm": functools.partial(_decomposed, aten._fused_rms_norm.default),
    "scaled_dot_product_attention": _attention,
    **{
        f"{name}.{overload}": functools.partial(
            _recurrent, getattr(getattr(aten, name), overload), overload == "data"
        )
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
        for overload in ("input", "data")
    },
    **{name: functools.partial(_on_host, getattr(aten, name).default) for name in ("lstm_cell", "gru_cell")},
}

_CUDA_ONLY: dict[str, Callable[..., Any]] = {
    "record_stream": lambda tensor, stream: None,
    **dict.fromkeys(("_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor"), _never),
    **dict.fromkeys(("_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor"), _never),
    **{
        f"{name}.{overload}": functools.partial(kernel, getattr(torch, name))
        for overload, kernel in (("dtype", _with_out_dtype), ("dtype_out", _with_out_dtype_into))
        for name in ("mm", "bmm", "addmm", "baddbmm")
    },
    **batch_norm.KERNELS,
}


class Kernels:
    """Python kernels stay registered for as long as this object lives."""

    def __init__(self) -> None:
        self._libraries = {space: torch._C._dispatch_library("IMPL", space, "") for space in ("aten", "c10d")}

    def add(self, operator: str, key: str, kernel: Callable[..., Any], *, with_keys: bool = False) -> None:
        space, _, name = operator.partition("::")
        self._libraries[space].impl(name, key, kernel, with_keys)

    def install(self, backend: str) -> None:
        key = backend.upper()
        for name, kernel in _COMPOSITES.items():
            self.add(f"aten::{name}", key, kernel)
            self.add(f"aten::{name}", f"Autograd{key}", kernel)
        if backend == "cuda":
            for name, kernel in _CUDA_ONLY.items():
                self.add(f"aten::{name}", key, kernel)
            for nested_key in ("NestedTensorCUDA", "AutogradNestedTensor"):
                self.add("aten::scaled_dot_product_attention", nested_key, _attention)
