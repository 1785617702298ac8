"""Structures keep their type and order, and the original is never touched."""

import dataclasses
import gc
import weakref
from collections import ChainMap, OrderedDict, UserDict, UserList, defaultdict, deque, namedtuple
from collections.abc import Mapping
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch_geometric.data import Batch, Data, HeteroData
from transformers import BatchEncoding
from transformers.modeling_outputs import BaseModelOutput

from tensorsan import LossyCastError, batches, conform, describe, device_of, register_structure, to_numpy

MODEL = torch.nn.Linear(2, 1)
Pair = namedtuple("Pair", "first second")


def wide():
    return torch.ones(3, 2, dtype=torch.float64)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    first: object
    second: object


@dataclasses.dataclass
class Plain:
    first: object
    second: object


class Named(dict):
    def __init__(self, name, items):
        super().__init__(items)
        self.name = name


def keyed(items):
    return dict(zip("za", items, strict=True))


BUILDERS = [
    *(list, tuple, deque, UserList, keyed),
    *(lambda items, kind=kind: kind(*items) for kind in (Pair, Frozen, Plain)),
    *(
        lambda items, kind=kind: kind(keyed(items))
        for kind in (OrderedDict, UserDict, MappingProxyType, ChainMap)
    ),
    lambda items: defaultdict(list, keyed(items)),
    lambda items: Named("name", keyed(items)),
    lambda items: SimpleNamespace(**keyed(items)),
]
LEAVES = st.one_of(
    st.sampled_from([None, "text", 0.5]),
    st.builds(
        lambda make, dtype, number: make(np.array([number]).astype(dtype)),
        st.sampled_from([np.array, torch.from_numpy]),
        st.sampled_from(["float64", "float32", "float16", "int64", "uint8", "bool"]),
        st.integers(0, 100),
    ),
)
TREES = st.recursive(
    LEAVES,
    lambda inner: st.builds(
        lambda build, items: build(items), st.sampled_from(BUILDERS), st.tuples(inner, inner)
    ),
    max_leaves=8,
)


def outline(value, leaf):
    """Types, keys and order, with `leaf` of each array."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return leaf(value)
    if dataclasses.is_dataclass(value):
        items = enumerate([value.first, value.second])
    elif isinstance(value, Mapping | SimpleNamespace):
        items = (value if isinstance(value, Mapping) else vars(value)).items()
    elif isinstance(value, list | tuple | deque | UserList):
        items = enumerate(value)
    else:
        return value
    return type(value), [(key, outline(child, leaf)) for key, child in items]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(TREES)
def test_any_structure_is_kept_and_left_untouched(tree):
    def snapshot(array):
        return id(array), array.dtype, array.tolist()

    def expected(array):
        tensor = torch.as_tensor(array)
        return torch.float32 if tensor.is_floating_point() else tensor.dtype, array.tolist()

    before = outline(tree, snapshot)
    assert outline(conform(tree, MODEL), lambda array: (array.dtype, array.tolist())) == outline(
        tree, expected
    )
    assert outline(to_numpy(tree), lambda array: (type(array), array.tolist())) == outline(
        tree, lambda array: (np.ndarray, array.tolist())
    )
    assert outline(tree, snapshot) == before


def test_the_result_is_a_new_container_even_if_nothing_changed():
    for _ in range(2):
        for batch in ({"x": torch.ones(1)}, OrderedDict(x=torch.ones(1))):
            assert conform(batch, MODEL).pop("x") is batch["x"]


def test_state_beside_the_items_is_kept():
    assert conform(defaultdict(list, x=wide()), MODEL)["new"] == []
    assert conform(Named("train", {"x": wide()}), MODEL).name == "train"
    assert conform(deque([wide()], maxlen=4), MODEL).maxlen == 4
    assert conform(wide().max(0), MODEL).values.dtype == torch.float32


def test_dicts_whose_items_are_attributes():
    class Aliased(dict):
        def __init__(self, **items):
            super().__init__(**items)
            self.__dict__ = self

    class Forwarding(dict):
        __getattr__ = dict.__getitem__
        __setattr__ = dict.__setitem__

    class Immutable(Forwarding):
        def __setitem__(self, key, value):
            raise TypeError

    for kind in (Aliased, Forwarding, Immutable, BaseModelOutput):
        batch = kind(last_hidden_state=wide())
        result = conform(batch, MODEL)
        assert (type(result), list(result)) == (kind, ["last_hidden_state"])
        assert result.last_hidden_state is result["last_hidden_state"]
        assert (result.last_hidden_state.dtype, batch.last_hidden_state.dtype) == (
            torch.float32,
            torch.float64,
        )


def test_a_dataclass_is_not_initialized_again():
    @dataclasses.dataclass
    class Scaled:
        x: object
        scale: dataclasses.InitVar[int]

        def __post_init__(self, scale):
            self.x = self.x * scale
            self.total = self.x.sum()

    result = conform(Scaled(wide(), 2), MODEL)
    assert (result.x.max().item(), result.x.dtype, result.total.dtype) == (2, torch.float32, torch.float32)


def test_graphs():
    graph = Data(x=wide(), edge_index=np.array([[0], [1]]), name="graph")
    result = conform(graph, MODEL)
    assert (type(result), result.x.dtype, result.edge_index.dtype) == (Data, torch.float32, torch.int64)
    assert (result.name, graph.x.dtype, type(graph.edge_index)) == ("graph", torch.float64, np.ndarray)

    mixed = HeteroData()
    mixed["user"].x = wide()
    mixed["user", "rates", "user"].edge_index = torch.tensor([[0], [1]])
    for one, features in [(Data(x=wide()), lambda graph: graph.x), (mixed, lambda graph: graph["user"].x)]:
        batch = Batch.from_data_list([one, one])
        result = conform(batch, MODEL)
        assert (type(result), result.num_graphs) == (type(batch), 2)
        assert [features(graph).dtype for graph in (result[1], batch)] == [torch.float32, torch.float64]
    mixed["user"].x = wide() * 1e300
    with pytest.raises(LossyCastError, match=r'batch\["user"\]\.x '):
        conform(mixed, MODEL)


def test_batch_encoding():
    encoding = BatchEncoding({"input_ids": np.array([[1, 2]]), "scores": wide()}, n_sequences=1)
    result = conform(encoding, torch.nn.Linear(1, 1).half())
    assert (type(result), result.n_sequences) == (BatchEncoding, 1)
    assert (result.input_ids.dtype, result["scores"].dtype) == (torch.int64, torch.float16)
    assert type(encoding.input_ids) is np.ndarray


@pytest.mark.parametrize("like", [torch.nn.GRU(2, 1), torch.zeros(1)])
def test_a_packed_sequence_keeps_its_indices(like):
    result = conform(pack_sequence([wide()[:1], wide()], enforce_sorted=False), like)
    assert type(result) is PackedSequence
    assert [part.dtype for part in result] == [torch.float32, torch.int64, torch.int64, torch.int64]


def test_an_npz_file_becomes_a_dict(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.ones(2), y=np.arange(2))
    with np.load(tmp_path / "data.npz") as archive:
        assert {key: value.dtype for key, value in conform(archive, MODEL).items()} == {
            "x": torch.float32,
            "y": torch.int64,
        }


def test_registered_classes():
    class Sample:
        def __new__(cls, image):
            return super().__new__(cls)

        def __init__(self, image):
            self.image = image
            self.raw = image

    class Augmented(Sample):
        pass

    sample = Augmented(wide())
    assert conform(sample, MODEL) is sample
    assert register_structure(Sample) is Sample
    result = conform(sample, MODEL)
    assert (type(result), result.raw.dtype, sample.raw.dtype) == (Augmented, torch.float32, torch.float64)

    register_structure(Augmented, lambda one: {"image": one.image}, lambda _, parts: Augmented(**parts))
    assert conform(sample, MODEL).image.dtype == torch.float32
    assert "data.image" in describe(sample)
    assert "raw" not in describe(sample)
    with pytest.raises(TypeError, match="both"):
        register_structure(Sample, vars)


def test_a_mapping_that_cannot_be_rebuilt_is_refused():
    class Lookup(Mapping):
        def __getitem__(self, key):
            return wide()

        def __iter__(self):
            return iter("x")

        def __len__(self):
            return 1

    with pytest.raises(TypeError, match=r"batch\[0\] is a Lookup.*register_structure"):
        conform([Lookup()], MODEL)


CALLS = [
    lambda data: conform(data, MODEL),
    lambda data: batches(data, 1, like=MODEL),
    to_numpy,
    device_of,
    describe,
]


@pytest.mark.parametrize("call", CALLS)
def test_cycles_and_depth(call):
    cyclic = {"x": [wide()]}
    cyclic["x"].append(cyclic)
    with pytest.raises(ValueError, match=r'\["x"\]\[1\] closes a cycle'):
        call(cyclic)
    nested = wide()
    for _ in range(100):
        nested = [nested, nested]  # 2**100 paths, so each list must be visited once.
    call(nested)
    with pytest.raises(ValueError, match="more than 100 levels") as caught:
        call([nested])
    assert len(str(caught.value)) < 200


def test_an_array_that_occurs_twice_is_converted_once():
    tokens = wide()
    result = conform({"inputs": tokens, "labels": tokens}, MODEL)
    assert result["inputs"] is result["labels"]


@pytest.mark.parametrize("call", CALLS)
def test_no_array_waits_for_the_garbage_collector(call):
    call({"x": [np.ones(3)]})
    gc.disable()
    try:
        batch = {"x": [np.ones(3)]}
        watcher = weakref.ref(batch["x"][0])
        call(batch)
        del batch
        assert watcher() is None
    finally:
        gc.enable()
