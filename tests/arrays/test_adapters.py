import gc
import sys
import warnings
import weakref

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import torch
from support import execute

from tensorsan.arrays import adapter_for
from tensorsan.arrays.losses import find_loss
from tensorsan.arrays.tensorflow import device_name


def facts(value):
    adapter = adapter_for(value)
    readers = (adapter.container, adapter.dtype, adapter.device, adapter.shape, adapter.nbytes)
    return adapter.framework, *(read(value) for read in readers)


def placeholder(shape):
    with tf.Graph().as_default():
        return tf.compat.v1.placeholder(tf.float32, shape)


FACTS = [
    (lambda: np.zeros((2, 3), ">f8"), "numpy", "numpy.ndarray", "float64", "cpu", (2, 3), 48),
    (lambda: np.float32(1), "numpy", "numpy.generic", "float32", "cpu", (), 4),
    (lambda: np.array(["abc"]), "numpy", "numpy.ndarray", "str", "cpu", (1,), 12),
    (lambda: np.array([None]), "numpy", "numpy.ndarray", "object", "cpu", (1,), 8),
    (lambda: np.zeros(1, "M8[s]"), "numpy", "numpy.ndarray", "datetime64", "cpu", (1,), 8),
    (lambda: np.zeros(1, "i4,f4"), "numpy", "numpy.ndarray", "void", "cpu", (1,), 8),
    (lambda: np.zeros(1, jnp.bfloat16), "numpy", "numpy.ndarray", "bfloat16", "cpu", (1,), 2),
    (lambda: pd.Series([True]), "pandas", "pandas.Series", "bool", "cpu", (1,), 1),
    (lambda: pd.Series([1], dtype="Int32"), "pandas", "pandas.Series", "int32", "cpu", (1,), 5),
    (lambda: pd.DataFrame({"a": [1], "b": [2]}), "pandas", "pandas.DataFrame", "int64", "cpu", (1, 2), 16),
    (lambda: pd.DataFrame({"a": [1], "b": [2.0]}), "pandas", "pandas.DataFrame", "mixed", "cpu", (1, 2), 16),
    (lambda: torch.ones(3).bfloat16(), "torch", "torch.Tensor", "bfloat16", "cpu", (3,), 6),
    (lambda: torch.nn.Linear(2, 3).weight, "torch", "torch.Tensor", "float32", "cpu", (3, 2), 24),
    (lambda: torch.nn.LazyLinear(3).weight, "torch", "torch.Tensor", "float32", "cpu", (-1,), 0),
    (lambda: torch.eye(9).to_sparse(), "torch", "torch.Tensor", "float32", "cpu", (9, 9), 180),
    (lambda: torch.ones(2, device="meta"), "torch", "torch.Tensor", "float32", "meta", (2,), 8),
    (lambda: tf.ones(2, tf.int64), "tensorflow", "tf.Tensor", "int64", "cpu", (2,), 16),
    (lambda: tf.Variable([1.0]), "tensorflow", "tf.Variable", "float32", "cpu", (1,), 4),
    (lambda: placeholder([None, 3]), "tensorflow", "tf.SymbolicTensor", "float32", "", (-1, 3), 0),
    (lambda: placeholder(None), "tensorflow", "tf.SymbolicTensor", "float32", "", (-1,), 0),
    (lambda: jnp.ones(2, "bfloat16"), "jax", "jax.Array", "bfloat16", "cpu", (2,), 4),
    (lambda: jax.random.key(0), "jax", "jax.Array", "key<fry>", "cpu", (), 0),
    (lambda: keras.Input((3,), dtype="uint8"), "keras", "keras.KerasTensor", "uint8", "", (-1, 3), 0),
    (lambda: keras.Variable([1.0, 2.0]), "keras", "keras.Variable", "float32", "cpu", (2,), 8),
]


@pytest.mark.parametrize("case", FACTS, ids=lambda case: f"{case[2]}-{case[3]}")
def test_facts(case):
    assert facts(case[0]()) == case[1:]


def test_a_tracer_has_no_device_and_no_values():
    seen = []
    jax.eval_shape(lambda value: seen.extend([facts(value), find_loss(value, "int8")]), jnp.ones(3))
    assert seen == [("jax", "jax.Tracer", "float32", "", (3,), 12), None]


def test_tensorflow_device_names():
    prefix = "/job:localhost/replica:0/task:0/device:"
    assert [device_name(prefix + name) for name in ("CPU:0", "CPU:1", "GPU:1")] == ["cpu", "cpu:1", "cuda:1"]


@pytest.mark.parametrize(
    "value", [None, 1.0, "text", [1], np.ndarray, torch.Size([1]), pd.Index([1]), tf.TensorSpec([1]), torch]
)
def test_other_values_have_no_adapter(value):
    assert adapter_for(value) is None


def test_no_code_of_the_user_runs_and_no_class_is_kept():
    calls = []

    class Nosy(type):
        def __hash__(cls):
            calls.append("hash")
            return 0

        def __eq__(cls, other):
            calls.append("eq")

        def __getattribute__(cls, name):
            calls.append(name)
            return super().__getattribute__(name)

    class Proxy(metaclass=Nosy):
        def __getattribute__(self, name):
            calls.append(name)
            return np.ndarray

    proxy = Proxy()
    calls.clear()
    assert adapter_for(proxy) is None
    assert calls == []
    watcher = weakref.ref(Proxy)
    del proxy, Proxy
    gc.collect()
    assert watcher() is None


def test_a_dead_class_does_not_answer_for_the_next_at_its_address():
    for _ in range(20):
        assert adapter_for(type("Plain", (), {})()) is None
        gc.collect(0)
        assert adapter_for(np.zeros(1).view(type("Array", (np.ndarray,), {}))).framework == "numpy"
        gc.collect(0)


def test_pytorch_hooks_see_nothing():
    calls = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args, **(kwargs or {}))

    plain = torch.tensor([0.5])
    logged = plain.as_subclass(Logged)
    assert facts(logged)[2:] == ("float32", "cpu", (1,), 4)
    assert find_loss(logged, "int8").changed == 1
    with Mode():
        assert facts(plain)[2:] == ("float32", "cpu", (1,), 4)
        assert find_loss(plain, "int8").changed == 1
    assert calls == []


def test_the_jit_tracer_records_nothing():
    seen = []

    def double(value):
        seen.extend([facts(value)[4:], find_loss(value, "int8").changed])
        return value * 2

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", torch.jit.TracerWarning)
        graph = torch.jit.trace(double, torch.tensor([0.5]), check_trace=False).graph
    assert seen == [((1,), 4), 1]
    assert "aten::size" not in str(graph)


def test_importing_loads_nothing_heavy(tmp_path):
    code = (
        "import sys; before = set(sys.modules); import tensorsan.arrays; tensorsan.arrays.adapter_for([]);"
        "print(*sorted(name for name in set(sys.modules) - before if not name.startswith('tensorsan')));"
        "tensorsan.describe([1]); tensorsan.conform; tensorsan.batches; tensorsan.conform_inputs;"
        "print(*{'numpy', 'pandas', 'torch', 'tensorflow', 'jax', 'keras'} & set(sys.modules))"
    )
    done = execute([sys.executable, "-c", code], tmp_path)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) <= {"__future__", "_functools"}
