"""No fault is in here. Each failure must read exactly as it does without tensorsan."""

import sys

import numpy as np


def test_fails_a_comparison():
    values = np.arange(3.0)
    assert values[1:].sum() * 2 == float(values.item(0)) + 0.5, "the message"


def test_fails_a_condition():
    values = [1, 2]
    assert (max(values) < 0) == (min(*values) > 0) or (values.count(1) and not sorted(values, reverse=True))


def test_fails_a_chain():
    assert 0 < abs(-5) < np.size([1, 2]) < 9


def test_fails_with_a_walrus():
    total = 1
    assert max(total, (total := abs(-2))) == total + 1


def test_fails_late_in_a_loop():
    for step in range(100):
        assert np.full(2, step).tolist() != [90, 90]


def test_passes_and_evaluates_each_part_once():
    calls = []
    value = object()
    references = sys.getrefcount(value)
    assert calls.append(1) is None and list(calls) == [1]
    assert all(item == 1 for item in calls)
    assert sys.getrefcount(value) == references
