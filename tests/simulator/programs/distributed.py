"""An NCCL job of two ranks, for torchrun."""

import copy
import os
import warnings

import harness
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

warnings.simplefilter("ignore", FutureWarning)
harness.install("cuda", 2)
rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
device = torch.device("cuda", rank)
dist.init_process_group("nccl", device_id=device)


def numbers(*values):
    return torch.tensor(values, dtype=torch.float32, device=device)


def gradients_equal_those_of_one_process(wrap, tolerance=1e-5):
    torch.manual_seed(0)
    whole = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
    model = wrap(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).to(device))
    for _ in range(3):
        rows = torch.randn(8, 3)
        for each, batch in ((whole, rows), (model, rows[rank::2].to(device))):
            each.zero_grad()
            each(batch).square().mean().backward()
        ours = [
            p.grad.full_tensor() if hasattr(p.grad, "full_tensor") else p.grad for p in model.parameters()
        ]
        assert {gradient.device for gradient in ours} == {device}
        torch.testing.assert_close(
            [*ours, *model.buffers()],
            [*(p.grad for p in whole.parameters()), *whole.buffers()],
            check_device=False,
            atol=tolerance,
            rtol=tolerance,
        )


def compressed(model):
    model = DistributedDataParallel(model, device_ids=[rank])
    model.register_comm_hook(None, fp16_compress_hook)
    return model


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    return fully_shard(model)


def collectives():
    assert dist.get_backend() == "nccl"
    for operation, expected in (("SUM", 3), ("AVG", 1.5), ("MAX", 2)):
        value = numbers(rank + 1)
        dist.all_reduce(value, getattr(dist.ReduceOp, operation))
        assert value.item() == expected
    for dtype, operation, expected in (
        (torch.int64, "AVG", 1),
        (torch.bfloat16, "SUM", 3),
        (torch.bool, "MAX", 1),
    ):
        other = numbers(rank + 1).to(dtype)
        dist.all_reduce(other, getattr(dist.ReduceOp, operation))
        assert other.item() == expected
    (result,) = dist.all_reduce(value, async_op=True).get_future().wait()
    assert result.device == device and result.item() == 4
    dist.reduce(value, 0)
    dist.broadcast(value, 0)
    assert value.item() == 8
    parts, joined = [numbers(0), numbers(0)], numbers(0, 0)
    dist.all_gather(parts, numbers(rank))
    dist.all_gather_into_tensor(joined, numbers(rank))
    assert torch.cat(parts).tolist() == joined.tolist() == [0, 1]
    dist.reduce_scatter_tensor(value, numbers(1, 2))
    assert value.item() == 2 * (rank + 1)
    dist.reduce_scatter(value, [numbers(2), numbers(3)])
    assert value.item() == 2 * (rank + 2)
    dist.all_to_all_single(joined, numbers(rank, rank + 10))
    assert joined.tolist() == [10 * rank, 10 * rank + 1]
    dist.gather(numbers(rank + 5), parts if rank == 0 else None)
    dist.scatter(value, parts if rank == 0 else None)
    assert value.item() == rank + 5
    exchange = [dist.P2POp(dist.isend, numbers(rank), 1 - rank), dist.P2POp(dist.irecv, value, 1 - rank)]
    for work in dist.batch_isend_irecv(exchange):
        work.wait()
    assert value.item() == 1 - rank
    names = [None, None]
    dist.all_gather_object(names, f"rank {rank}", dist.new_group([0, 1]))
    assert names == ["rank 0", "rank 1"]
    dist.all_reduce(value, group=dist.new_group(backend="gloo"))
    assert value.item() == 1
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
        dist.all_reduce(torch.ones(1))
    with pytest.raises(dist.DistBackendError, match="Duplicate GPU detected"):
        dist.all_reduce(torch.ones(1, device="cuda:0"), group=dist.new_group([0, 1]))
    dist.barrier(device_ids=[rank])


collectives()
gradients_equal_those_of_one_process(lambda model: DistributedDataParallel(model, device_ids=[rank]))
gradients_equal_those_of_one_process(
    lambda model: DistributedDataParallel(model, gradient_as_bucket_view=True)
)
gradients_equal_those_of_one_process(compressed, tolerance=1e-2)
gradients_equal_those_of_one_process(sharded)
dist.barrier()
dist.destroy_process_group()
os.write(1, f"rank {rank} done\n".encode())
