"""What device storages can do only in a GPU build: be made, be resized, and be sent to another process."""

from __future__ import annotations

import os
from typing import Any

import torch

from tensorsan.simulator.library import Library


def install(backend: str, library: Library) -> None:
    base = torch._C.StorageBase

    def on_device(host: Any, device: Any) -> Any:
        storage = torch.empty(0, dtype=torch.uint8, device=device).untyped_storage()
        library.back_with(storage, host)
        return storage

    def new(cls: Any, *arguments: Any, **options: Any) -> Any:
        device = options.get("device")
        if device is None or torch.device(device).type != backend:
            return base.__new__(cls, *arguments, **options)
        return on_device(base.__new__(cls, *arguments, **{**options, "device": "cpu"}), device)

    def resize_(storage: Any, size: int) -> Any:
        if storage.device.type != backend:
            return base.resize_(storage, size)
        host, kept = torch.UntypedStorage(size), min(size, storage.nbytes())
        if kept:
            host[:kept].copy_(storage[:kept])
        library.back_with(storage, host)
        return storage

    def share(storage: Any) -> tuple[Any, ...]:
        """Moves the bytes to shared memory, whose host storage PyTorch knows how to send."""
        host = getattr(storage, "_shared_host", None)
        if storage.nbytes() and (host is None or host.data_ptr() != storage.data_ptr()):
            host = storage._shared_host = torch.UntypedStorage._new_shared(storage.nbytes(), device="cpu")
            host.copy_(storage)
            library.back_with(storage, host)
        # PyTorch keeps the handle in a cache, so the storage travels in the reference counter's place.
        return storage.device.index, os.urandom(16), storage.nbytes(), 0, host, 0, None, False

    def receive(index: int, handle: bytes, size: int, offset: int, host: Any, *unused: Any) -> Any:
        storage = on_device(host, torch.device(backend, index))
        storage._shared_host = host
        return storage

    torch.UntypedStorage.__new__ = staticmethod(new)
    torch.UntypedStorage.resize_ = resize_
    if backend == "cuda":
        torch.UntypedStorage._share_cuda_ = share
        torch.UntypedStorage._new_shared_cuda = staticmethod(receive)
