"""Keeps torch.compile and TorchScript from generating code for a GPU that is not there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def install(notify: Callable[[str], None]) -> None:
    def compile_graph(wrapper: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        from torch._dynamo.backends.registry import lookup_backend

        notify("torch.compile traces as usual, but its graphs run op by op on the simulated GPU")
        return lookup_backend("aot_eager")(graph, inputs)

    torch._TorchCompileInductorWrapper.__call__ = compile_graph
    torch._C._jit_override_can_fuse_on_gpu(False)
