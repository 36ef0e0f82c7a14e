"""The pretend device must refuse, allow and count what CUDA does, or the GPU tests on it say nothing."""

import copy

import pytest
import torch
from torch import nn

from benchmarks.pretend_cuda import pretend_cuda

REFUSED = {
    "a sum across devices": lambda gpu, cpu: gpu + cpu,
    "a tensor made without a device": lambda gpu, cpu: gpu * torch.arange(4),
    "a module left behind": lambda gpu, cpu: nn.Linear(4, 2)(gpu),
    "an input left behind": lambda gpu, cpu: nn.Linear(4, 2).cuda()(cpu),
    "a gradient that left the device": lambda gpu, cpu: torch.autograd.grad(gpu.requires_grad_().sum(), gpu)[0] + cpu,
    "an index on the device": lambda gpu, cpu: cpu[gpu.argmax(1)],
    "values assigned from the CPU": lambda gpu, cpu: gpu.__setitem__(gpu.argmin(1), cpu),
    "numpy": lambda gpu, cpu: gpu[:2].numpy(),
    "the CPU's generator": lambda gpu, cpu: torch.rand(2, device="cuda", generator=torch.Generator()),
    "a product of integers": lambda gpu, cpu: gpu.long() @ gpu.long(),
}
SYNCS = {
    "arithmetic": (0, lambda gpu, cpu: torch.where(gpu > 0, gpu @ gpu, cpu[0, 0] * torch.ones_like(gpu))),
    "a fill by a mask": (0, lambda gpu, cpu: gpu.__setitem__(gpu > 0.5, 0)),
    "one_hot": (0, lambda gpu, cpu: nn.functional.one_hot(gpu.argmax(1), 4)),
    "an upload that does not block": (0, lambda gpu, cpu: cpu.to("cuda", non_blocking=True) + gpu),
    "item": (1, lambda gpu, cpu: gpu.sum().item()),
    "a branch": (1, lambda gpu, cpu: bool(gpu.any())),
    "tolist": (1, lambda gpu, cpu: gpu.tolist()),
    "a choice by a mask": (1, lambda gpu, cpu: gpu[gpu > 0.5]),
    "a choice by a list": (1, lambda gpu, cpu: gpu[[0, 2]]),
    "a tensor from a list": (1, lambda gpu, cpu: gpu.new_tensor([1, 2, 3, 4]) + gpu),
    "there and back": (2, lambda gpu, cpu: (cpu.to(gpu) + gpu).cpu().numpy()),
}


@pytest.mark.parametrize("case", REFUSED)
def test_it_refuses_what_cuda_refuses(case):
    with pretend_cuda(), pytest.raises((RuntimeError, TypeError), match="cuda"):
        REFUSED[case](torch.eye(4, device="cuda"), torch.rand(4, 4))


@pytest.mark.parametrize("case", SYNCS)
def test_it_counts_syncs(case):
    expected, work = SYNCS[case]
    with pretend_cuda() as device:
        work(torch.rand(4, 4, device="cuda"), torch.rand(4, 4))
    assert device.syncs.total() == expected


def test_a_training_step_stays_on_it_and_gives_the_cpus_weights():
    def step(network, images):
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        network(images).square().sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        return network[0].weight

    network, images = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.ReLU()), torch.rand(2, 3, 5, 5)
    expected = step(copy.deepcopy(network), images)
    with pretend_cuda() as device:
        network, images = copy.deepcopy(network.cuda()), images.cuda()
        device.syncs.clear()
        found = step(network, images)
        assert found.is_cuda and not device.syncs
        assert torch.equal(found.cpu(), expected)


def test_gradients_cross_back_and_unordered_sums_are_noted():
    with pretend_cuda() as device:
        source = torch.rand(4, requires_grad=True)
        source.cuda().index_select(0, torch.zeros(2, dtype=torch.long, device="cuda")).sum().backward()
        assert source.grad.numpy().tolist() == [2, 0, 0, 0] and device.unrepeatable.total() == 1
