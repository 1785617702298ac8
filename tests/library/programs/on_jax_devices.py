"""The library on two JAX devices, with Keras on top."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import jax
import numpy as np
import pytest

from tensorsan import MixedDevicesError, conform, conform_inputs, device_of, to_numpy

jax.config.update("jax_num_cpu_devices", 2)
first, second = jax.devices("cpu")
parameters = {"w": jax.device_put(np.ones((2, 2), "float32"), second)}
here = jax.device_put(np.ones(2, "float16"), first)

batch = conform([here, np.ones(2), np.ones(2, "float16"), np.arange(2)], parameters)
assert device_of(batch) == device_of(parameters) == "cpu:1"
assert [part.dtype for part in batch] == ["float32", "float32", "float32", "int32"]
assert to_numpy(batch[0] @ parameters["w"]).tolist() == [2, 2]
with pytest.raises(MixedDevicesError, match=r'cpu:1: like\["w"\]'):
    conform(here, {**parameters, "b": here})

mesh = jax.sharding.Mesh([first, second], "rows")
sharded = jax.device_put(parameters, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
assert (conform(here, sharded) @ sharded["w"]).tolist() == [2, 2]
assert conform(sharded["w"], sharded) is sharded["w"]
with pytest.raises(MixedDevicesError):
    device_of(sharded)

import keras  # noqa: E402

model = keras.layers.Dense(1)
with conform_inputs(model):
    assert isinstance(conform(np.ones(2), model), jax.Array)
    assert model(np.ones((1, 2))).shape == (1, 1)
assert device_of(model) == "cpu"

jax.config.update("jax_enable_x64", True)
assert conform(np.array([2**40]), parameters).tolist() == [2**40]
print("done")
