"""A kernel is launched while the one before it runs, and waits for it before it touches memory."""

import re

import pytest
import torch
from support import DEVICE, counting, normal, script
from torch import Tensor

import tsfuser


def shifted(x: Tensor) -> Tensor:
    return x.flip(0).roll(4099) + 1


def test_a_kernel_waits_before_anything_else():
    (kernel,) = tsfuser.explain(script(shifted), normal(5000)).kernels
    assert re.search(r"\) \{\n  if \(!awaitEarlierKernels\(\d+\)\) return;", kernel.source)


@pytest.mark.skipif(DEVICE != "cuda", reason="the emulator runs one kernel at a time")
@pytest.mark.parametrize("length", [5000, 500_000, 3_000_000])
@pytest.mark.parametrize("is_captured", [False, True])
def test_each_kernel_of_a_long_chain_sees_all_of_the_last_ones_results(length, is_captured):
    def chain(step):
        x = start
        for _ in range(300):
            x = step(x)  # the allocator gives the same two buffers in turn
        return x

    fused, start = tsfuser.optimize(script(shifted)), torch.arange(length, device=DEVICE)
    with counting() as counts:
        got = chain(fused)
    if is_captured:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            got = chain(fused)
        graph.replay()
    assert counts.launches == 300 and torch.equal(got, chain(shifted))
