import numpy as np
import torch

rng = np.random.default_rng(0)
scores = rng.random((6, 4)).astype(np.float32)


def tally(rows):
    best = torch.zeros(len(rows), dtype=torch.long)
    for i, row in enumerate(rows):
        best[i] = torch.from_numpy(row).max()
    return best


print(tally(scores))
assert len(tally(scores)) == 6
print("done")
