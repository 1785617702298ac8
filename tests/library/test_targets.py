"""What `like` can be, and models that conform their own inputs."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

from tensorsan import LossyCastError, MixedDevicesError, conform, conform_inputs, device_of


def mlp():
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 1))


def dtypes_of(batch):
    return [str(getattr(value.dtype, "name", value.dtype)).removeprefix("torch.") for value in batch]


BATCH = (np.ones(2), np.ones(2, "float16"), np.ones(2, "uint8"), np.ones(2, bool), np.ones(2, "complex128"))


def test_a_model_sets_floats_and_keeps_the_rest():
    assert dtypes_of(conform(BATCH, mlp())) == ["float32", "float32", "uint8", "bool", "complex64"]
    assert dtypes_of(conform(BATCH, mlp().double())) == ["float64", "float64", "uint8", "bool", "complex128"]
    assert dtypes_of(conform(BATCH, nn.ReLU())) == ["float64", "float16", "uint8", "bool", "complex128"]
    assert dtypes_of(conform(BATCH, torch.zeros(1))) == ["float32"] * 5


def test_a_model_is_followed():
    model, batch = mlp(), {"x": torch.ones(2)}
    changes = [
        (lambda: None, torch.float32, "cpu"),
        (model.double, torch.float64, "cpu"),
        (lambda: model.load_state_dict(mlp().half().state_dict(), assign=True), torch.float16, "cpu"),
        (lambda: (model.__delitem__(slice(None)), model.append(nn.Linear(2, 1))), torch.float32, "cpu"),
        (lambda: model.to("meta"), torch.float32, "meta"),
    ]
    for change, dtype, device in changes:
        change()
        for _ in range(2):
            result = conform(batch, model)["x"]
            assert (result.dtype, result.device.type) == (dtype, device)


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_several_dtypes_are_ambiguous_only_for_floats(layer):
    model = mlp()
    conform(np.ones(2), model)
    model[layer].double()
    with pytest.raises(ValueError, match=rf'(?s)batch\["x"\] .*ambiguous.*float64: model\[{layer}\]\.weight'):
        conform({"x": np.ones(2)}, model)
    assert conform(np.arange(2), model).dtype == torch.int64


def test_several_devices_are_ambiguous():
    model = mlp()
    conform(torch.ones(2), model)
    model[2].to("meta")
    with pytest.raises(MixedDevicesError, match=r"meta: model\[2\]\.weight"):
        conform({"x": torch.ones(2)}, model)


@pytest.mark.filterwarnings("ignore")
def test_unusual_pytorch_models():
    with_table = mlp().bfloat16()
    with_table.register_buffer("table", torch.ones(2))
    spectral = mlp()
    spectral.weights = nn.Parameter(torch.ones(2, dtype=torch.complex64))
    expected = [
        (with_table, torch.bfloat16),
        (spectral, torch.float32),
        (nn.BatchNorm1d(2, affine=False).half(), torch.float16),
        (nn.LazyLinear(1), torch.float32),
        (torch.jit.script(mlp().half()), torch.float16),
        (nn.utils.parametrizations.weight_norm(nn.Linear(2, 1)), torch.float32),
        (mlp().half().state_dict(), torch.float16),
    ]
    for like, dtype in expected * 2:
        assert conform({"x": torch.ones(2).double()}, like)["x"].dtype == dtype


def test_a_model_is_not_kept_alive_or_marked():
    model = mlp()
    saved = pickle.dumps(model)
    conform(np.ones(2), model)
    assert len(pickle.dumps(model)) == len(saved)
    watchers = [weakref.ref(model), weakref.ref(model[0])]
    gc.disable()
    try:
        del model
        assert [watcher() for watcher in watchers] == [None, None]
    finally:
        gc.enable()


def test_threads():
    shared = mlp()

    def work(dtype):
        own = [conform({"x": np.ones(2)}, mlp().to(dtype))["x"].dtype for _ in range(20)]
        return set(own), {conform([np.ones(2)], shared)[0].dtype for _ in range(50)}

    wanted = [torch.float16, torch.float64, torch.bfloat16] * 2
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, wanted)) == [({dtype}, {torch.float32}) for dtype in wanted]


@pytest.mark.parametrize(
    "like", [None, "cuda", torch.float32, torch.device("cpu"), {}, nn.Linear, [1.0], len]
)
def test_a_like_that_says_nothing_is_refused(like):
    with pytest.raises(TypeError, match="like must be a model"):
        conform(np.ones(2), like)


def test_a_jax_tree_is_a_model_even_if_shaped_like_the_data():
    parameters = (jnp.ones(2, "bfloat16"), jnp.ones(2, "bfloat16"))
    result = conform((np.ones(2), np.arange(2)), parameters)
    assert isinstance(result[0], jax.Array)
    assert dtypes_of(result) == ["bfloat16", "int32"]
    assert jax.eval_shape(lambda tree, x: conform(x, tree), parameters, jnp.ones(2)).dtype == "bfloat16"
    assert conform(np.ones(2), jax.tree_util.Partial(jnp.add, parameters[0])).dtype == "bfloat16"
    key = jax.random.key(0)
    assert conform(key, {"w": parameters, "key": key, "step": np.float64(1)}) is key


def test_an_example_batch_is_matched_part_by_part():
    example = {"x": torch.ones(1).half(), "y": np.ones(1, "int32"), "name": "example"}
    result = conform({"y": torch.ones(2), "x": np.arange(2), "name": "real"}, example)
    assert (result.pop("name"), dtypes_of(result.values())) == ("real", ["int32", "float16"])


def test_keras_models():
    declared = keras.Sequential([keras.Input((2,), dtype="float64"), keras.layers.Dense(1)])
    mixed = keras.layers.Dense(1, dtype="mixed_float16")
    mixed.build((None, 2))
    unbuilt = keras.layers.Dense(1, dtype="float16")
    for like, dtype in [
        (declared, "float64"),
        (mixed, "float32"),
        (unbuilt, "float16"),
        (keras.Sequential(), "float32"),
    ]:
        result = conform((torch.ones(1, 2), np.arange(2)), like)
        assert tf.is_tensor(result[0])
        assert dtypes_of(result) == [dtype, "int64"]
    assert conform(np.arange(2), declared.inputs).dtype == "float64"
    assert conform(declared.weights[0], mlp().half()).dtype == torch.float16


def test_specs():
    specs = [
        (tf.TensorSpec([None], tf.int16), tf.Tensor),
        (keras.Input((), dtype="int16"), tf.Tensor),
        (tf.Variable([1], dtype=tf.int16), tf.Tensor),
        (jax.ShapeDtypeStruct((2,), "int16"), jax.Array),
        (np.int16(0), np.ndarray),
    ]
    for spec, container in specs:
        result = conform(torch.ones(2), spec)
        assert isinstance(result, container)
        assert dtypes_of([result]) == ["int16"]


def test_placeholders_are_fed_ndarrays_part_by_part():
    eager = tf.constant([3, 4])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, y = tf.compat.v1.placeholder(tf.float32), tf.compat.v1.placeholder(tf.int64)
        like = {"x": x, "y": y, "raw": None}
        feed = conform({"y": eager, "x": torch.ones(2).bfloat16(), "raw": eager}, like)
        assert dtypes_of(feed.values()) == ["int64", "float32", "int32"]
        assert session.run(x + tf.cast(y, tf.float32), {x: feed["x"], y: feed["y"]}).tolist() == [4, 5]
        with pytest.raises(LossyCastError, match=r'batch\["y"\].* 0.9 would become 0'):
            conform({"y": np.array([0.9])}, like)
        with pytest.raises(ValueError, match=r'batch\["z"\] has no counterpart'):
            conform({"z": np.ones(1)}, like)


def test_a_symbolic_value_is_cast_only_where_no_check_is_needed():
    with tf.Graph().as_default():
        real, whole = tf.compat.v1.placeholder(tf.float64), tf.compat.v1.placeholder(tf.int32)
        assert conform(real, tf.TensorSpec([], tf.float16)).dtype == tf.float16
        assert conform(whole, real).dtype == tf.float64
        assert conform(real, whole, lossy=True).dtype == tf.int32
        with pytest.raises(LossyCastError, match="symbolic"):
            conform(real, whole)


class Scaled(nn.Linear):
    def forward(self, x, *, scale=1, log=None):
        if log is not None:
            log.append(x)
        return super().forward(x) * scale


def test_conform_inputs_of_a_pytorch_model():
    model, x = Scaled(2, 1), np.ones((1, 2))
    handle = conform_inputs(model)
    assert model(x, scale=np.ones(1)).dtype == torch.float32
    assert model.bfloat16()(x=x).dtype == torch.bfloat16
    with pytest.raises(LossyCastError, match=r'^kwargs\["scale"\] '):
        model(x, scale=np.array([1e300]))
    with pytest.raises(LossyCastError, match=r"^args\[0\] "):
        model(x * 1e300)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.double()(x).dtype == torch.float64
    handle.remove()
    handle.remove()
    with pytest.raises(TypeError):
        model(x)


def test_under_torch_compile(recwarn):
    model, x = Scaled(2, 1), torch.ones(1, 2, dtype=torch.float64)

    @torch.compile(backend="eager")
    def step(x):
        return model(conform({"x": x}, model)["x"]) + torch.zeros(1, device=device_of(model))

    expected = model(x.float())
    assert step(x) == step(x.float()) == expected
    with conform_inputs(model):
        compiled = torch.compile(model, backend="eager")
        assert compiled(x) == compiled(x.numpy()) == expected
        with pytest.raises(LossyCastError):
            compiled(x * 1e300)
        model.double()
        assert compiled(x.float()).dtype == torch.float64
    assert [str(warning.message) for warning in recwarn if "Dynamo" in str(warning.message)] == []


def test_a_model_can_still_fill_a_list_it_is_given():
    model, log = Scaled(2, 1), []
    with conform_inputs(model):
        for _ in range(2):
            model(np.ones(2), log=log)
    assert len(log) == 2


def test_conform_inputs_of_a_keras_model(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    first, second = conform_inputs(model), conform_inputs(model)
    assert model(torch.ones(1, 2, requires_grad=True).bfloat16()).shape == (1, 1)
    assert model(keras.Input((2,))).shape == (None, 1)
    assert np.isfinite(model.train_on_batch(np.ones((2, 2)), np.ones(2)))
    model.save(tmp_path / "model.keras")
    assert type(keras.models.load_model(tmp_path / "model.keras")) is keras.Sequential
    first.remove()
    with pytest.raises(LossyCastError):
        model(np.full((1, 2), 1e300))
    second.remove()
    assert type(model) is keras.Sequential


def test_conform_inputs_needs_a_model():
    with pytest.raises(TypeError, match="call conform"):
        conform_inputs({"w": jnp.ones(1)})
