"""Two processes on loopback. pytest starts torchrun, which runs this file once for each rank."""

import datetime
import os
import socket

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from helpers import ramp, run_python, same_as_eager


def train(model, wrapped):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(dist.get_rank())
    for _ in range(4):
        optimizer.zero_grad()
        wrapped(torch.randn(5, 4)).square().mean().backward()
        optimizer.step()
        yield model


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))


@same_as_eager(exact=False, recordings=1)
def ddp_around_a_compiled_model(compile):
    model = network()
    yield from train(model, DistributedDataParallel(compile(model)))


@same_as_eager(exact=False, may_fall_back=True)
def compiling_a_ddp_model(compile):
    model = network()
    yield from train(model, compile(DistributedDataParallel(model)))


@same_as_eager(recordings=5)
def collectives_while_one_rank_records(compile):
    """A collective made twice would pair with the other rank's next, and so change every sum."""
    total = torch.zeros(8)

    @compile
    def step(x, unusual):
        x = -x if unusual[0] else x * 2
        dist.all_reduce(x)
        total.add_(x)
        x = x.relu() if unusual[1] else x + 1
        parts = [torch.empty(8), torch.empty(8)]
        dist.all_gather(parts, x)
        return parts

    for k in range(8):
        unusual = [k % 4 == 3, k in (2, 5, 7)] if dist.get_rank() == 1 else [False, False]
        yield step(ramp(8) + k + dist.get_rank(), torch.tensor(unusual)), total


SCENARIOS = ddp_around_a_compiled_model, compiling_a_ddp_model, collectives_while_one_rank_records


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.skipif(not dist.is_available(), reason="this PyTorch has no torch.distributed")
def test_two_ranks_agree_with_eager():
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    port = f"--master-port={free_port()}"
    output = run_python(*torchrun, port, __file__, GLOO_SOCKET_IFNAME="lo")
    assert output.count("agrees with eager") == 2 * len(SCENARIOS)


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
    for scenario in SCENARIOS:
        scenario()
        print(scenario.__name__, "agrees with eager", flush=True)
    dist.barrier()
    # After DDP, gloo's threads outlive their group, and abort if they drop a tensor as Python ends.
    os._exit(0)
