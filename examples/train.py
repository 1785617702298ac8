"""A small classifier of signals, with one dtype fault. Run it with `tensorsan train.py`."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

rng = np.random.default_rng(0)
labels = rng.integers(0, 2, 256)
signals = rng.normal(0.0, 0.5, (256, 1, 64))
signals[labels == 1] += np.sin(np.linspace(0, 36, 64))
dataset = TensorDataset(torch.tensor(signals), torch.tensor(labels))

torch.manual_seed(0)
model = nn.Sequential(nn.Conv1d(1, 4, 5), nn.ReLU(), nn.Flatten(), nn.Linear(240, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(4):
    for batch, targets in DataLoader(dataset, batch_size=32):
        logits = model(batch)
        loss = nn.functional.cross_entropy(logits, targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final loss {loss.item():.3f}")
