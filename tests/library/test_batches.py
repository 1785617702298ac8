import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
import torch

from tensorsan import LossyCastError, batches

pytestmark = pytest.mark.filterwarnings("error")

MODEL = torch.nn.Linear(1, 1)


def rows(data, size, **options):
    return [batch.tolist() for batch in batches(data, size, like=MODEL, **options)]


def test_slices():
    assert rows(np.arange(5), 2) == [[0, 1], [2, 3], [4]]
    assert rows(np.arange(5), np.int64(2), drop_last=True) == [[0, 1], [2, 3]]
    assert rows(np.arange(2), 9) == [[0, 1]]
    assert rows(np.arange(0), 2, shuffle=True) == []


@pytest.mark.parametrize("shuffle", [False, True])
def test_all_parts_stay_in_step(shuffle):
    numbers = np.arange(7)
    data = {
        "arrays": [
            numbers,
            torch.arange(7),
            tf.range(7),
            jnp.arange(7),
            pd.Series(numbers, index=numbers[::-1]),
        ],
        "sparse": torch.arange(7).to_sparse(),
        "names": [str(number) for number in numbers],
        "split": "train",
    }
    seen = []
    for batch in batches(data, 3, like=MODEL, shuffle=shuffle, seed=1):
        expected = [int(name) for name in batch["names"]]
        assert [array.tolist() for array in (*batch["arrays"], batch["sparse"].to_dense())] == [expected] * 6
        assert batch["split"] == "train"
        seen += expected
    assert sorted(seen) == list(range(7))
    assert (seen != sorted(seen)) == shuffle


def test_the_seed_alone_fixes_the_order():
    state = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first, again, other, free, freer = (
        rows(np.arange(50), 50, shuffle=True, seed=seed) for seed in (0, 0, 1, None, None)
    )
    assert first == again != other
    assert free != freer
    assert state == (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


def test_a_memmap_is_not_written_to(tmp_path):
    np.save(tmp_path / "data.npy", np.ones((4, 2), "float32"))
    mapped = np.load(tmp_path / "data.npy", mmap_mode="r")
    assert [batch.mul_(2).sum().item() for batch in batches(mapped, 3, like=MODEL)] == [12, 4]
    assert mapped.sum() == 8


def test_the_model_is_followed_between_batches():
    model = torch.nn.Linear(1, 1)
    stream = batches(np.ones(2), 1, like=model)
    assert next(stream).dtype == torch.float32
    model.half()
    assert next(stream).dtype == torch.float16


@pytest.mark.parametrize("shuffle", [False, True])
def test_only_one_batch_is_wide(shuffle):
    onehot = np.ones((4000, 1000), "uint8")
    with tf.Graph().as_default():
        like = (tf.compat.v1.placeholder(tf.float32), tf.compat.v1.placeholder(tf.int64))
    stream = batches((onehot, np.zeros(4000, "uint8")), 250, like=like, shuffle=shuffle)
    tracemalloc.start()
    try:
        facts = set(map(lambda batch: (batch[0].nbytes, batch[1].dtype.name), stream))  # noqa: C417
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert facts == {(1_000_000, "int64")}
    assert peak < 1_500_000


@pytest.mark.parametrize(
    ("data", "size", "error", "words"),
    [
        (np.ones(3), 0, ValueError, "at least 1"),
        (np.ones(3), 2.0, TypeError, "integer"),
        ({"x": np.ones(3), "y": np.ones(2)}, 1, ValueError, r'3 rows: data\["x"\]\n  2 rows: data\["y"\]'),
        ({"x": np.ones(3), "y": np.float32(1)}, 1, ValueError, r'data\["y"\] has no rows'),
        ([1, 2, 3], 1, TypeError, "has none"),
        ((scipy.sparse.eye(3).tocsr(), np.ones(3)), 1, TypeError, r"data\[0\] is a csr_matrix"),
    ],
)
def test_a_wrong_call_fails_before_the_first_batch(data, size, error, words):
    with pytest.raises(error, match=words):
        batches(data, size, like=MODEL)


def test_a_loss_names_its_batch():
    data = {"x": np.array([1, 1, 1e300])}
    with pytest.raises(LossyCastError, match=r'data\["x"\] \(in batch 1\)'):
        list(batches(data, 2, like=MODEL))
    assert len(list(batches(data, 2, like=MODEL, lossy=True))) == 2
