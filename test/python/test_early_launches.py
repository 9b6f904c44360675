"""A kernel is launched while the one before it runs, and waits for it before it touches memory."""

import math
import re

import pytest
import torch
from support import DEVICE, counting, normal, optimized, script
from torch import Tensor

import tsfuser


def shifted(x: Tensor) -> Tensor:
    return x.flip(0).roll(4099) + 1


def launch_of(program, *arguments):
    fused = optimized(program)
    (launch,) = tsfuser._C.record_launches(lambda: fused(*arguments))
    return launch


def test_a_kernel_that_starts_early_waits_before_anything_else():
    launch = launch_of(shifted, normal(5000))
    assert launch.starts_early
    assert re.search(r"\) \{\n  if \(!awaitEarlierKernels\(\d+\)\) return;", launch.source)


def test_a_grid_that_skips_the_wait_does_not_start_early():
    launch = launch_of(shifted, normal(5_000_000))
    most_blocks = int(re.search(r"if \(!awaitEarlierKernels\((\d+)\)", launch.source)[1])
    assert math.prod(launch.grid) > most_blocks and not launch.starts_early


def test_a_reduction_whose_small_blocks_share_its_rows_does_not_start_early():
    def column_sums(x: Tensor) -> Tensor:
        return x.sum(0)

    launch = launch_of(column_sums, normal(300_000, 17))
    assert math.prod(launch.grid) > 1 and not launch.starts_early and "awaitEarlierKernels" not in launch.source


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
