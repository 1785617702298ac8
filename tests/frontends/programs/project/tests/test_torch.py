import pytest
import torch
from toolkit.layers import Noisy

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@needs_gpu
def test_passes_on_two_gpus():
    assert torch.ones(2, device="cuda:1").to("cuda:0").sum().item() == torch.cuda.device_count()


@needs_gpu
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_fails_by_a_shared_cause(rows):
    assert Noisy(3, 2).cuda()(torch.ones(rows, 3, device="cuda")).shape == (rows, 2)


def test_passes_between_two_failures():
    assert Noisy(3, 2)(torch.ones(1, 3)).shape == (1, 2)


def test_fails_by_the_shared_cause_too():
    Noisy(3, 3).cuda()(torch.ones(3).cuda())


def test_fails_with_its_origin_in_conftest(samples):
    torch.nn.Linear(3, 1)(torch.from_numpy(samples))


def test_fails_with_its_origin_within_an_assert():
    layer = torch.nn.Linear(3, 1)
    assert layer(torch.ones(3, dtype=torch.float64)).shape == (1,)  # asserted


def test_passes_when_it_expects_the_error():
    with pytest.raises(RuntimeError, match="device"):
        torch.ones(2) + torch.ones(2).cuda()
    pytest.raises(RuntimeError, lambda: torch.ones(2) @ torch.ones(2).double())  # noqa: RUF061


@pytest.mark.xfail(raises=RuntimeError, strict=True)
def test_xfails_as_without_tensorsan():
    torch.ones(2) @ torch.ones(2).double()


class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        item = torch.ones(2, dtype=torch.float64)  # item
        return torch.nn.Linear(2, 2).requires_grad_(False)(item)


def test_fails_in_a_worker():
    assert len(list(torch.utils.data.DataLoader(Items(), num_workers=1))) == 2
