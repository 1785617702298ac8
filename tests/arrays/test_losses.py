import math
import tracemalloc
import warnings
from fractions import Fraction

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import from_dtype

from tensorsan.arrays import dtypes
from tensorsan.arrays.losses import find_loss

pytestmark = pytest.mark.filterwarnings("error")

INTEGERS = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
NATIVE = [*INTEGERS, "float16", "float32", "float64"]
EDGES = [
    sign * (2**bits + step)
    for bits in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
    for step in (-1, 0, 1)
    for sign in (1, -1)
]


def really_changed(array, target):
    """The oracle: cast for real, and compare as exact fractions."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        after = array.astype(target)
        after = (after if target in INTEGERS else after.astype("float64")).tolist()
    changed = 0
    for old, new in zip(array.tolist(), after, strict=True):
        if array.dtype.kind == "f" and target not in INTEGERS:
            changed += math.isfinite(old) and not math.isfinite(new)
        else:
            changed += not (math.isfinite(old) and math.isfinite(new) and Fraction(old) == Fraction(new))
    return changed


def count(value, target):
    loss = find_loss(value, target)
    return loss.changed if loss else 0


@pytest.mark.parametrize("source", NATIVE)
def test_edges_agree_with_real_casts(source):
    if source in INTEGERS:
        lowest, highest = dtypes.RANGES[source]
        array = np.array([edge for edge in [*EDGES, 65504, 65520] if lowest <= edge <= highest], source)
    else:
        with np.errstate(over="ignore"):
            array = np.array([*map(float, EDGES), 0.5, 65519, 65520, 3.4e38, 1e39, np.inf, np.nan]).astype(
                source
            )
    for target in [*NATIVE, "bfloat16"]:
        expected = really_changed(array, target)
        assert count(array, target) == count(torch.from_numpy(array), target) == expected, target
        assert not (expected and dtypes.holds_every_value(source, target))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.data(), st.sampled_from(NATIVE), st.sampled_from([*NATIVE, "bfloat16"]))
def test_any_values_agree_with_real_casts(data, source, target):
    array = np.array(data.draw(st.lists(from_dtype(np.dtype(source)), max_size=4)), source)
    assert count(array, target) == count(torch.from_numpy(array), target) == really_changed(array, target)


@pytest.mark.parametrize("name", sorted(dtypes.FOREIGN_FLOATS | {"float16", "float32", "float64"}))
def test_the_table_of_floats_is_right(name):
    limits = ml_dtypes.finfo(name)
    expected = (
        limits.bits // 8,
        limits.nmant + 1,
        int(limits.max),
        math.log2(float(limits.smallest_subnormal)),
    )
    assert dtypes.FLOATS[name] == expected


def test_categories_and_sizes():
    names = ["bool", "int8", "uint64", "bfloat16", "complex64", "str", "mixed"]
    assert [dtypes.category(name) for name in names] == [
        "bool",
        "int",
        "uint",
        "float",
        "complex",
        "other",
        "other",
    ]
    assert [dtypes.itemsize(name) for name in names] == [1, 1, 8, 2, 8, 0, 0]


@pytest.mark.parametrize(
    ("value", "target", "expected"),
    [
        (np.array([1, 0.9], "float32"), "int32", ("0.9", "0", 1, 2)),
        (np.array([2**32 + 5]), "int32", ("4294967301", "5", 1, 1)),
        (np.int64(-1), "uint8", ("-1", "255", 1, 1)),
        (np.array([2**24 + 1]), "float32", ("16777217", "16777216.0", 1, 1)),
        (np.array([70000.0]), "float16", ("70000.0", "inf", 1, 1)),
        (np.array([np.nan]), "int64", ("nan", "an arbitrary integer", 1, 1)),
        (np.array([2]), "bool", ("2", "True", 1, 1)),
        (np.array([1 + 2j, 3]), "float32", ("(1+2j)", "1.0", 1, 2)),
        (np.array([1e300j]), "complex64", ("1e+300j", "infj", 1, 1)),
        (np.array([1, 0.5, None], object), "int64", ("0.5", "0", 1, 2)),
        (np.ma.array([0.5, 1.5], mask=[True, False]), "int64", ("1.5", "1", 1, 1)),
        (np.array([np.longdouble(2) ** 2000]), "float64", (str(np.longdouble(2) ** 2000), "inf", 1, 1)),
        (pd.DataFrame({"id": [2**53 + 1], "x": [0.5]}), "float64", (str(2**53 + 1), f"{2**53}.0", 1, 2)),
        (pd.Series([1, None], dtype="Int64"), "int64", ("nan", "an arbitrary integer", 1, 2)),
        (torch.tensor([0.3], dtype=torch.bfloat16, requires_grad=True), "int64", ("0.3", "0", 1, 1)),
        (torch.tensor([0, 300]).to_sparse(), "uint8", ("300", "44", 1, 1)),
        (np.array([0.1, 1e-60, np.inf, np.nan]), "float32", None),
        (np.array([2**40]), "float32", None),
        (np.array(["0.5"]), "int64", None),
        (torch.ones(2, device="meta"), "int8", None),
        ([0.5], "int8", None),
    ],
)
def test_examples(value, target, expected):
    loss = find_loss(value, target)
    assert (loss and (loss.before, loss.after, loss.changed, loss.checked)) == expected


def test_memory_stays_bounded_on_a_large_strided_array():
    array = np.broadcast_to(np.float32(0.5), (3, 2_000_000)).T
    tracemalloc.start()
    try:
        loss = find_loss(array, "int32")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (loss.changed, loss.checked) == (array.size, array.size)
    assert peak < array.nbytes / 4
