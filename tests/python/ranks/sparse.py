"""Sparse all-reduce, against the sum of the dense tensors. Takes the device."""

import torch
import torch.distributed as dist
from checking import RANK, SIZE, raises
from torch.nn.parallel import DistributedDataParallel
from torching import shared_device

DEVICE = shared_device()


def entries(rank, count, shape, sparse_dim, dtype):
    """Not coalesced: in no order, and with repeated indices."""
    random = torch.Generator().manual_seed(rank)
    indices = torch.randint(3, (sparse_dim, count), generator=random)
    values = torch.randint(1, 4, (count, *shape[sparse_dim:]), generator=random).to(dtype)
    values = values * (1 + 2j) if dtype.is_complex else values
    return torch.sparse_coo_tensor(indices, values, shape, device=DEVICE, check_invariants=True)


def check_sums():
    for dtype in torch.float32, torch.bfloat16, torch.int64, torch.complex64:
        for form in ((5,), 1), ((3, 4), 2), ((4, 2, 3), 1), ((3, 0), 1):
            for counts in (0, 1, 7, 2), (0, 0, 0, 0):
                tensors = [entries(rank, counts[rank], *form, dtype) for rank in range(SIZE)]
                expected = sum(each.to_dense() for each in tensors)
                x = tensors[RANK]
                if work := dist.all_reduce(x, async_op=len(form[0]) == 2):
                    assert work.get_future().wait()[0].is_sparse
                assert x.is_coalesced() and torch.equal(x.to_dense(), expected), (dtype, form, x)


def check_a_tensor_from_inference_mode():
    with torch.inference_mode():
        x = torch.eye(2, device=DEVICE).to_sparse()
    dist.all_reduce(x)
    assert x.to_dense().tolist() == [[SIZE, 0], [0, SIZE]]


def check_ddp_with_sparse_gradients():
    torch.manual_seed(0)
    ours, alone = (torch.nn.Embedding(9, 2, sparse=True).to(DEVICE) for _ in range(2))
    alone.load_state_dict(ours.state_dict())
    words = torch.tensor([[rank, 2 * rank, 8] for rank in range(SIZE)], device=DEVICE)
    model = DistributedDataParallel(ours)
    model(words[RANK]).square().sum().backward()
    (alone(words).square().sum() / SIZE).backward()
    assert ours.weight.grad.is_sparse
    torch.testing.assert_close(ours.weight.grad.to_dense(), alone.weight.grad.to_dense())


def check_refusals():
    x = entries(RANK, 2, (6 if RANK == 2 else 5,), 1, torch.float32)
    with raises(dist.DistBackendError, r"rank 0 has .* \[5\], and rank 2 has .* \[6\]"):
        dist.all_reduce(x)
    with raises(ValueError, "only with SUM", "MAX"):
        dist.all_reduce(x, dist.ReduceOp.MAX)
    dist.all_reduce(y := torch.ones(1, device=DEVICE))
    assert y == SIZE
