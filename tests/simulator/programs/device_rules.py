"""The probes of device_rules.json: what real CUDA and MPS accept and refuse."""

import json
from pathlib import Path

import harness
import numpy as np
import torch

from tensorsan import simulator
from tensorsan.simulator import build

RULES = json.loads((Path(__file__).parent.parent / "device_rules.json").read_text(encoding="utf-8"))

# Here, so that a first build's progress line is no check's output.
build.built_library(torch)


def outcome(code):
    names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "np": np}
    statements, _, expression = code.rpartition("; ")
    try:
        exec(statements, names)
        value = eval(expression, names)
    except Exception as error:
        assert not simulator.is_own_limit(error) and "INTERNAL ASSERT" not in str(error), code
        return "error"
    return str(value.device) if isinstance(value, torch.Tensor) else "ok"


def hold(backend, gpus):
    harness.install(backend, gpus)
    wanted = {
        rule["code"]: rule["result"] for rule in RULES if (rule["simulate"], rule["gpus"]) == (backend, gpus)
    }
    assert wanted and [code for code, result in wanted.items() if outcome(code) != result] == []


def check_one_gpu():
    hold("cuda", 1)


def check_two_gpus():
    hold("cuda", 2)


def check_mps():
    hold("mps", 1)


if __name__ == "__main__":
    harness.main(globals())
