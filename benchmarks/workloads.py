"""The programs that `overhead.py` times. Each function sets one up and returns its step.

Run by itself, it reads requests on standard input and answers each with the CPU seconds that it took.
"""

import sys
import time


def _training(model, inputs, labels, optimizer, tool):
    import torch
    from rivals import TOOLS

    device = "cuda" if torch.cuda.is_available() and "--simulated" in sys.argv else "cpu"
    model, inputs, labels = model.to(device), inputs.to(device), labels.to(device)
    optimizer = optimizer(model.parameters(), lr=1e-4)

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return TOOLS[tool](step, model) if tool else step


def conv_net(tool):
    import torch
    from torch import nn

    class ConvNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)
            self.norm, self.head = nn.BatchNorm2d(32), nn.Linear(32 * 8 * 8, 10)

        def forward(self, x):
            x = torch.max_pool2d(self.first(x).relu(), 2)
            x = torch.max_pool2d(self.norm(self.second(x)).relu(), 2)
            return self.head(x.flatten(1))

    return _training(ConvNet(), torch.randn(16, 3, 32, 32), torch.randint(10, (16,)), torch.optim.SGD, tool)


def transformer(tool):
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self, width=128, heads=4):
            super().__init__()
            self.heads, self.before, self.after = heads, nn.LayerNorm(width), nn.LayerNorm(width)
            self.mix, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x):
            batch, length, width = x.shape
            parts = self.mix(self.before(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            query, key, value = parts.unbind(0)
            attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
            x = x + self.out(attended.transpose(1, 2).reshape(batch, length, width))
            return x + self.down(nn.functional.gelu(self.up(self.after(x))))

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(100, 128), nn.Linear(128, 10)
            self.blocks = nn.ModuleList([Block(), Block()])

        def forward(self, x):
            x = self.embed(x)
            for block in self.blocks:
                x = block(x)
            return self.head(x.mean(1))

    return _training(
        Transformer(), torch.randint(100, (8, 32)), torch.randint(10, (8,)), torch.optim.AdamW, tool
    )


def tiny_mlp(tool):
    import torch
    from torch import nn

    class Mlp(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.head = nn.Linear(16, 32), nn.Linear(32, 32), nn.Linear(32, 4)

        def forward(self, x):
            x = torch.relu(self.first(x))
            x = torch.relu(self.second(x))
            return self.head(x)

    return _training(Mlp(), torch.randn(8, 16), torch.randint(4, (8,)), torch.optim.Adam, tool)


def smallest_training(tool):
    """Fast enough for 100,000 steps, each with new arrays of both frameworks."""
    import numpy as np
    import torch

    weights, rows = torch.zeros(16, requires_grad=True), np.ones((8, 16))

    def step():
        batch = torch.from_numpy(rows * 0.5).float()
        loss = (batch @ weights - 1).square().mean()
        (gradient,) = torch.autograd.grad(loss, weights)
        weights.data -= 0.01 * gradient
        return {"loss": loss.item()}

    return step


def data_loader(tool):
    """A step is a whole epoch, so that the making of each epoch's iterator counts."""
    import numpy as np
    import torch
    from rivals import TOOLS

    class Samples(torch.utils.data.Dataset):
        def __init__(self):
            self.rows = np.random.default_rng(0).normal(size=(1024, 64))
            self.labels = np.arange(1024) % 10

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            row = self.rows[index]
            row = (row - row.mean()) / 2.0
            row = np.clip(row, -1, 1).astype(np.float32)
            return torch.from_numpy(row), int(self.labels[index])

    loader = torch.utils.data.DataLoader(Samples(), batch_size=32, shuffle=True)

    def step():
        total = 0.0
        for rows, labels in loader:
            total += rows.sum().item() + len(labels)
        return total

    return TOOLS[tool](step, loader.dataset) if tool else step


def pure_python(tool):
    from rivals import TOOLS

    def mix(a, b):
        return (a * 31 + b) % 1009

    def step():
        counts, total = {}, 0
        for n in range(2000):
            key = mix(n, total)
            if key % 3:
                counts[key] = counts.get(key, 0) + 1
            total += key
        return sum(value * 2 for value in counts.values())

    return TOOLS[tool](step, None) if tool else step


def keras_fit(tool):
    import keras
    import numpy as np

    inputs, labels = np.random.default_rng(0).random((2048, 32), np.float32), np.arange(2048) % 4
    model = keras.Sequential([keras.Input((32,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(4)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return lambda: model.fit(inputs, labels, batch_size=64, verbose=0)


def jax_step(tool):
    import jax
    import jax.numpy as jnp

    def loss(weights, x, y):
        return jnp.mean((jnp.tanh(x @ weights["first"]) @ weights["second"] - y) ** 2)

    @jax.jit
    def update(weights, x, y):
        value, gradients = jax.value_and_grad(loss)(weights, x, y)
        return jax.tree.map(lambda weight, gradient: weight - 1e-3 * gradient, weights, gradients), value

    weights = {"first": jnp.full((64, 128), 0.01), "second": jnp.full((128, 4), 0.01)}
    x, y = jnp.ones((64, 64)), jnp.ones((64, 4))

    def step():
        nonlocal weights
        weights, value = update(weights, x, y)
        return value.block_until_ready()

    return step


def resident_megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096 / 1e6


def serve():
    steps = {}
    for request in sys.stdin:
        name, tool, count = request.rstrip("\n").split(",")
        if (name, tool) not in steps:
            steps[name, tool] = globals()[name](tool)
        step = steps[name, tool]
        started = time.process_time()
        for _ in range(int(count)):
            step()
        print(time.process_time() - started, resident_megabytes(), flush=True)


if __name__ == "__main__":
    serve()
