import random
from collections import deque

import numpy as np
import torch
from torch import nn

random.seed(0)
torch.manual_seed(0)
memory = deque(maxlen=200)
for _ in range(200):
    state, action = np.array([random.random(), 1.0]), random.randrange(2)
    memory.append((state, action, float(action), True))


def sample(size):
    states, actions, rewards, dones = zip(*random.sample(memory, size), strict=True)
    return (
        torch.from_numpy(np.stack(states)),
        torch.Tensor(actions),
        torch.tensor(rewards),
        torch.tensor(dones),
    )


q = nn.Linear(2, 2)
optimizer = torch.optim.SGD(q.parameters(), lr=0.3)
for _ in range(100):
    s, a, r, done = sample(32)
    target = r + 0.9 * q(s).max(1).values.detach() * (1 - done)
    loss = nn.functional.mse_loss(q(s).gather(1, a.unsqueeze(1)).squeeze(1), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
assert q(s).argmax(1).all()
print("done")
