"""to_numpy, device_of and describe."""

import pickle

import jax.numpy as jnp
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import torch

from tensorsan import MixedDevicesError, describe, device_of, to_numpy


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: torch.tensor([0.0, 2.0], requires_grad=True) * 1, "float32"),
        (lambda: torch.tensor([0, 2]).bfloat16(), "float32"),
        (lambda: torch.tensor([0, 2]).to(torch.float8_e5m2), "float32"),
        (lambda: torch.tensor([0, 2]).to_sparse(), "int64"),
        (lambda: torch.tensor([0j, 2]).conj(), "complex64"),
        (lambda: tf.constant([0, 2], tf.bfloat16), "float32"),
        (lambda: tf.Variable([0, 2]), "int32"),
        (lambda: jnp.array([0, 2], "bfloat16"), "float32"),
        (lambda: keras.Variable([0.0, 2.0]), "float32"),
        (lambda: pd.Series([0, 2]), "int64"),
    ],
)
def test_to_numpy(make, dtype):
    result = to_numpy({"x": [make()]})["x"][0]
    assert (type(result), result.dtype, result.tolist()) == (np.ndarray, dtype, [0, 2])


def test_what_is_numpy_already_is_returned():
    for value in (np.ones(2), np.float32(1), np.array([None]), np.ma.ones(2)):
        assert to_numpy(value) is value


def test_to_numpy_needs_values():
    with pytest.raises(TypeError, match=r"data\[0\] is a keras.KerasTensor with no values"):
        to_numpy([keras.Input((1,))])


def test_everything_on_the_host_is_on_cpu():
    layer = keras.layers.Dense(1)
    layer.build((None, 1))
    values = [np.ones(1), np.float32(1), pd.Series([1]), torch.ones(1), tf.ones(1), jnp.ones(1), 0.5]
    values += [layer, torch.nn.Linear(1, 1), torch.nn.ReLU(), {}]
    assert {device_of(value) for value in [*values, values]} == {"cpu"}


def test_mixed_devices_are_named():
    model = torch.nn.Sequential(*(torch.nn.Linear(1, 1, device="meta") for _ in range(3)))
    assert device_of({"model": model, "names": np.array(["a"]), "epoch": 1}) == "meta"
    model.register_buffer("table", torch.ones(1))
    with pytest.raises(
        MixedDevicesError, match=r"meta: model\[0\].weight, .* and 3 more\n  cpu: model.table"
    ) as caught:
        device_of(model)
    assert pickle.loads(pickle.dumps(caught.value)).devices["cpu"] == ["model.table"]


@pytest.mark.parametrize("value", [object(), keras.Input((1,))], ids=["opaque", "symbolic"])
def test_an_unknown_device_is_not_guessed(value):
    with pytest.raises(ValueError, match="no device to tell"):
        device_of(value)


def test_describe():
    image = torch.ones(10, 30)
    table = describe({"x": [image, image], "a\nb": np.int8(1), "spec": keras.Input((2,)), "name": "text"})
    assert repr(table) == str(table)
    assert table.splitlines() == [
        "path          container          dtype    shape     device  bytes",
        'data["x"][0]  torch.Tensor       float32  (10, 30)  cpu     1,200',
        'data["x"][1]  torch.Tensor       float32  (10, 30)  cpu     1,200',
        'data["a\\nb"]  numpy.generic      int8     ()        cpu         1',
        'data["spec"]  keras.KerasTensor  float32  (?, 2)    -           ?',
        "total                                                       1,201",
    ]
    assert "model.running_mean" in describe(torch.nn.BatchNorm1d(2))
    assert describe([]) == "no arrays in this list"
