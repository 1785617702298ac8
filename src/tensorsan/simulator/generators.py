"""The devices' default generators. cpp/generator.h says when they share the CPU's stream."""

from __future__ import annotations

import functools
from typing import Any

import torch

from tensorsan.simulator.library import Library


def install(backend: str, gpus: int, library: Library) -> tuple[Any, ...]:
    generators = tuple(torch.Generator(torch.device(backend, index)) for index in range(gpus))
    for generator in generators:
        library.make_default(generator)
    seed_everything = torch.manual_seed

    @functools.wraps(seed_everything)
    def manual_seed(seed: int) -> Any:
        # PyTorch seeds the CPU last, too late for the devices to see that they are seeded alike.
        torch.default_generator.manual_seed(int(seed))
        return seed_everything(seed)

    # PyTorch puts these off until CUDA starts, when the CPU's stream has moved on.
    @functools.wraps(torch.cuda.manual_seed)
    def seed_current(seed: int) -> None:
        index = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        generators[index].manual_seed(int(seed))

    @functools.wraps(torch.cuda.manual_seed_all)
    def seed_all(seed: int) -> None:
        for generator in generators:
            generator.manual_seed(int(seed))

    torch.manual_seed = torch.random.manual_seed = manual_seed
    if backend == "cuda":
        torch.cuda.manual_seed = torch.cuda.random.manual_seed = seed_current
        torch.cuda.manual_seed_all = torch.cuda.random.manual_seed_all = seed_all
        torch.cuda._lazy_seed_tracker = type(torch.cuda._lazy_seed_tracker)()
    return generators
