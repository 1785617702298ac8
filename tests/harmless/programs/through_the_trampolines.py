"""Takes each path of trampoline.c many times. tools/address_sanitizer runs it with that file instrumented."""

import contextlib
import sys
import threading

import numpy as np
import torch
import torch.nn.functional as F


class Subclass(torch.Tensor):
    pass


def repaired(narrow, wide, index):
    narrow @ wide
    torch.mm(narrow, mat2=wide)
    narrow.mm(wide)
    narrow[index.float()]
    wide.clone()[index] = narrow
    narrow.as_subclass(Subclass)[index.float()]
    torch.sin(np.ones(2))
    narrow.clone().requires_grad_().numpy()
    F.huber_loss(narrow.clone().requires_grad_(), wide).backward()


def refused(narrow, wide, index):
    for attempt in (
        lambda: narrow @ wide,
        lambda: narrow[9],
        lambda: narrow.__setitem__(9, 1),
        lambda: narrow.__delitem__(0),
        lambda: narrow.item(),
        lambda: narrow.apply_(lambda _: sys.exit()),
        lambda: torch.mm(),
        lambda: torch.from_numpy([index]),
        lambda: torch.Generator().set_state(wide),
    ):
        with contextlib.suppress(Exception, SystemExit):
            attempt()


def work():
    operands = torch.ones(2, 2), torch.ones(2, 2, dtype=torch.float64), torch.tensor([0, 1])
    counts = []
    for _ in range(2):
        for _ in range(10):
            repaired(*operands)
            refused(*operands)
        counts.append([sys.getrefcount(operand) for operand in operands])
    print("references are steady" if counts[0] == counts[1] else f"references leak: {counts}")


work()
thread = threading.Thread(target=work)
thread.start()
thread.join()
