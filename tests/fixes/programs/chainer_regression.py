import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

np.random.seed(0)
x = np.linspace(-1, 1, 50).reshape(-1, 1)
t = 3 * x + 1
model = L.Linear(1, 1)
optimizer = chainer.optimizers.SGD(0.3).setup(model)
for _ in range(60):
    loss = F.mean_squared_error(model(chainer.Variable(x)), chainer.Variable(t))
    model.cleargrads()
    loss.backward()
    optimizer.update()
final = float(loss)
assert final < 1e-4
print("done")
