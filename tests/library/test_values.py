"""Single arrays, from each framework to each."""

import math
import pickle

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tensorsan import LossyCastError, conform, to_numpy
from tensorsan.arrays import adapter_for, dtypes
from tensorsan.arrays.numpy import aligned_cast

pytestmark = pytest.mark.filterwarnings("error")

INTEGERS = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
DTYPES = [*INTEGERS, "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]


def as_torch(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype("float32")).bfloat16()
    return torch.from_numpy(array.copy())


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FRAMEWORKS = {"numpy": np.array, "torch": as_torch, "tensorflow": tf.constant, "jax": jax.device_put}
SOURCES = {
    **FRAMEWORKS,
    "reversed": np.flip,
    "read-only": read_only,
    "big-endian": lambda array: (
        array if array.dtype.kind == "V" else array.astype(array.dtype.newbyteorder(">"))
    ),
    "transposed": lambda array: (
        as_torch(array).permute(*reversed(range(array.ndim))) if array.ndim else array
    ),
}


def dtype_of(value):
    return adapter_for(value).dtype(value)


def numbers(value):
    array = to_numpy(value)
    return (array.astype("float32") if array.dtype.kind == "V" else array).reshape(-1).tolist()


def survives(old, new, target):
    """Integers exactly; floats to the precision of the target."""
    if isinstance(old, complex) or isinstance(new, complex):
        return survives(old.real, new.real, target) and survives(old.imag, new.imag, target)
    if isinstance(old, int) or target in INTEGERS:
        return old == new
    if not math.isfinite(old):
        return str(old) == str(new)
    _, precision, _, step = dtypes.FLOATS[dtypes.COMPLEX_PARTS.get(target, target)]
    # TensorFlow and JAX flush subnormal numbers to zero.
    return math.isclose(
        old, new, rel_tol=2.0 ** (1 - precision), abs_tol=max(2.0 ** (step + precision), 2e-38)
    )


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.data(), *map(st.sampled_from, (list(SOURCES), DTYPES, list(FRAMEWORKS), DTYPES)))
def test_values_survive_or_the_call_raises(data, source, source_dtype, framework, dtype):
    drawn = "float16" if source_dtype == "bfloat16" else source_dtype
    array = data.draw(arrays(drawn, array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=2)))
    with np.errstate(all="ignore"):
        value = SOURCES[source](array.astype(source_dtype))
    like = FRAMEWORKS[framework](np.zeros(1, dtype))
    before = numbers(value)
    try:
        result = conform(value, like)
    except LossyCastError:
        assert not dtypes.holds_every_value(dtype_of(value), dtype_of(like))
    else:
        assert (type(result), result.dtype, tuple(result.shape)) == (
            type(like),
            like.dtype,
            tuple(value.shape),
        )
        assert all(survives(*pair, dtype_of(like)) for pair in zip(before, numbers(result), strict=True))
    assert repr(numbers(value)) == repr(before)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("source", FRAMEWORKS)
def test_each_dtype_crosses_as_it_is(source, framework):
    for dtype in DTYPES:
        array = np.array([[0, 1, 1], [1, 0, 0]]).astype(dtype)
        like = FRAMEWORKS[framework](array)
        result = conform(FRAMEWORKS[source](array), like)
        assert (type(result), result.dtype, numbers(result)) == (type(like), like.dtype, [0, 1, 1, 1, 0, 0])


def address(value):
    return adapter_for(value).host_view(value).ctypes.data


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("source", FRAMEWORKS)
def test_memory_is_shared_between_frameworks(source, framework):
    array = aligned_cast(np.arange(1024), "float32")
    value = {"numpy": lambda: array, "torch": lambda: torch.arange(1024.0)}.get(
        source, lambda: FRAMEWORKS[source](array)
    )()
    result = conform(value, FRAMEWORKS[framework](array))
    assert address(result) == address(value)
    assert (result is value) == (source == framework)


def test_tensorflow_can_compute_on_what_was_not_aligned():
    for value in (torch.arange(100.0)[1:], aligned_cast(np.arange(100), "float32")[1:]):
        assert float(tf.reduce_sum(conform(value, tf.zeros(1)) * 2)) == 9900


def test_writing_to_the_result_cannot_reach_a_read_only_input():
    array = read_only(np.ones(3, "float32"))
    conform(array, torch.zeros(1)).zero_()
    tensor = tf.ones(3)
    to_numpy(tensor)[:] = 0
    assert not conform(tensor, array).flags.writeable
    assert numbers(array) == numbers(tensor) == [1, 1, 1]


@pytest.mark.parametrize(
    "array",
    [
        np.array([(1, 2.0), (1, 3.0)], "i1,f4")["f1"],
        np.broadcast_to(np.array([2.0, 3.0], "float32"), (1, 2)),
        np.array([2, 3], np.longdouble),
        np.array([2, 3], np.ulonglong),
        np.array([2, 3], np.longlong),
        np.ma.array([2.0, 3.0]),
        np.array([2, 3], jnp.float8_e4m3fn),
    ],
    ids=["field", "broadcast", "longdouble", "ulonglong", "longlong", "unmasked", "float8"],
)
def test_unusual_ndarrays(array):
    for like in (
        torch.nn.Linear(1, 1),
        torch.nn.Linear(1, 1).bfloat16(),
        torch.nn.ReLU(),
        tf.zeros(1),
        [jnp.ones(1)],
    ):
        assert numbers(conform(array, like)) == [2, 3]


def test_ragged_and_sparse_tensors_stay_so_within_tensorflow():
    ragged = tf.ragged.constant([[[1.0], []], [[2.0]]], tf.float64)
    result = conform(ragged, tf.zeros(1))
    assert (result.dtype, result.to_list()) == (tf.float32, ragged.to_list())
    result = conform(tf.sparse.from_dense([0, 2]), tf.zeros(1))
    assert (result.dtype, numbers(tf.sparse.to_dense(result))) == (tf.float32, [0, 2])


def test_gradients_flow():
    tensor = torch.ones(2, dtype=torch.float64, requires_grad=True)
    (conform(tensor, torch.nn.Linear(2, 1)) * 3).sum().backward()
    variable = tf.Variable([1.0, 1.0], dtype=tf.float64)
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(conform(variable, tf.zeros(1)) * 3)
    derivative = jax.grad(lambda value: (conform(value, jnp.ones(1, "float16")) * 3).sum())(jnp.ones(2))
    assert numbers(tensor.grad) == numbers(tape.gradient(total, variable)) == numbers(derivative) == [3, 3]


def test_a_lossy_cast_names_the_path_and_a_value():
    batch = {"x": [None, "name", np.array([1, 2**32 + 5])]}
    with pytest.raises(
        LossyCastError, match=r'batch\["x"\]\[2\] .* 1 of 2 values: 4294967301 would become 5'
    ) as caught:
        conform(batch, torch.zeros(1, dtype=torch.int32))
    copied = pickle.loads(pickle.dumps(caught.value))
    assert (copied.path, str(copied)) == ('batch["x"][2]', str(caught.value))


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("source", FRAMEWORKS)
def test_lossy_casts_on_request_without_a_warning(source, framework):
    for values, dtype, expected in [
        ([1.9], "int32", [1]),
        ([1e30], "float16", [math.inf]),
        ([1 + 1j], "float32", [1]),
    ]:
        value, like = SOURCES[source](np.array(values)), FRAMEWORKS[framework](np.zeros(1, dtype))
        with pytest.raises(LossyCastError):
            conform(value, like)
        assert numbers(conform(value, like, lossy=True)) == expected


def test_jax_does_not_narrow_integers_silently():
    parameters = {"w": jnp.ones(1)}
    assert conform(np.array([7]), parameters).dtype == "int32"
    with pytest.raises(LossyCastError, match="int32"):
        conform(torch.tensor([2**40]), parameters)
    assert numbers(conform(np.array([2**40]), jnp.ones(1, "bfloat16"))) == [2**40]


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (np.array([[1], [1, 2]], object), TypeError, "ragged"),
        (np.array([1.0, None]), TypeError, "object array holding NoneType, float"),
        (np.zeros(1, "i4,f4"), TypeError, "structured"),
        (np.ma.array([1.0], mask=[True]), ValueError, "masked"),
        (pd.DataFrame({"age": [1], "city": ["Oslo"]}), TypeError, r'\["city"\] is a column of str'),
        (pd.Series([[1], [1, 2]]), TypeError, "ragged"),
        (torch.ones(1, device="meta"), TypeError, "no values"),
        (keras.Input((1,)), TypeError, "no values"),
        (jax.random.key(0), TypeError, "key"),
        (tf.ragged.constant([[1], [1, 2]]), TypeError, "ragged"),
    ],
)
def test_hard_values_are_refused_with_their_path(value, error, words):
    with pytest.raises(error, match=rf'(?s)batch\["x"\]\[0\].*{words}'):
        conform({"x": [value]}, torch.nn.Linear(1, 1))


@pytest.mark.parametrize(
    "leaf",
    [
        *("text", b"bytes", None, 0.5, 3, object(), len, range(3), torch.Size([1]), [1.5, 2], np.str_("a")),
        *(
            np.array(["a"]),
            np.zeros(1, "M8[s]"),
            pd.Series(["a"]),
            pd.Series(["a"], dtype=object),
            tf.constant("a"),
        ),
    ],
    ids=lambda leaf: type(leaf).__name__,
)
def test_other_leaves_pass_through(leaf):
    model = torch.nn.Linear(1, 1)
    assert conform(leaf, model) is leaf
    assert conform({"leaf": leaf, "x": np.ones(1)}, model)["leaf"] is leaf


@pytest.mark.parametrize(
    ("table", "dtype", "expected"),
    [
        (pd.Series([1, 2], index=[5, 3]), torch.int64, [1, 2]),
        (pd.Series([1, 2], dtype="Int16"), torch.int16, [1, 2]),
        (pd.Series([1, None], dtype="Int64"), torch.float32, [1.0, math.nan]),
        (pd.Series([True, None], dtype="boolean"), torch.float32, [1.0, math.nan]),
        (pd.Index([1, 2]), torch.int64, [1, 2]),
        (pd.array([1.5, None]), torch.float32, [1.5, math.nan]),
        (pd.Series([7, 9], dtype="category"), torch.int64, [7, 9]),
        (pd.Series([0.0, 2.0], dtype="Sparse[float]"), torch.float32, [0.0, 2.0]),
        (pd.DataFrame({"a": [0.5], "b": [1.5]}), torch.float32, [[0.5, 1.5]]),
        (pd.DataFrame({"a": [0.5], "b": [True], "c": [3]}), torch.float32, [[0.5, 1.0, 3.0]]),
        (pd.DataFrame({"a": [2], "b": [True]}), torch.int64, [[2, 1]]),
    ],
)
def test_pandas(table, dtype, expected):
    result = conform(table, torch.nn.Linear(1, 1))
    assert (result.dtype, repr(result.tolist())) == (dtype, repr(expected))
    np.testing.assert_array_equal(to_numpy(table), expected)


def test_an_integer_column_is_not_rounded_beside_a_float_one():
    table = pd.DataFrame({"x": [1.0], "id": [2**53 + 1]})
    assert conform(table, np.zeros(1, "int64")).tolist() == [[1, 2**53 + 1]]
    with pytest.raises(LossyCastError, match=r'batch\["id"\]'):
        conform(table, torch.nn.Linear(2, 1).double())
    with pytest.raises(LossyCastError):
        to_numpy(table)
    with pytest.raises(LossyCastError, match="nan"):
        conform(pd.Series([1, None], dtype="Int64"), np.zeros(1, "int64"))
