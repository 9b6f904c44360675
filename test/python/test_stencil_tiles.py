"""Each thread of a large stencil takes a tile of neighbours, which share their loads."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, counting, normal, script
from torch import Tensor

import tsfuser


def depthwise(x: Tensor, w: Tensor) -> Tensor:
    return F.conv2d(x, w, padding=w.size(2) // 2, groups=x.size(1)).relu()


def run(program, *arguments):
    """Asserts eager's result, and returns the kernels."""
    fused, slack = tsfuser.optimize(script(program)), 1e-4 if arguments[0].dtype == torch.float32 else 2e-2
    with counting() as counts, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_same(fused(*arguments), program(*arguments), rtol=slack, atol=slack)
    assert counts.launches > 0 and counts.fallbacks == 0
    told = tsfuser.explain(fused, *arguments)
    assert not told.library_steps
    return told.kernels


def threads(kernel):
    return math.prod(kernel.grid) * math.prod(kernel.block)


@pytest.mark.parametrize(
    ("shape", "layout", "dtype"),
    [
        ((1, 32, 256, 256), torch.contiguous_format, torch.float16),
        ((1, 32, 259, 255), torch.contiguous_format, torch.float32),  # no tile divides a side
        ((1, 96, 149, 151), torch.channels_last, torch.float16),
    ],
)
def test_a_thread_takes_a_tile(shape, layout, dtype):
    x = normal(*shape, dtype=dtype).contiguous(memory_format=layout)
    assert threads(run(depthwise, x, normal(shape[1], 1, 3, 3, dtype=dtype) / 3)[-1]) < x.numel() / 6


@pytest.mark.parametrize(("mode", "factor"), [("bilinear", 2.0), ("bicubic", 4.0)])
def test_enlarging_by_a_power_of_two_is_a_stencil(mode, factor):
    def enlarge(x: Tensor, mode: str, factor: float) -> Tensor:
        return F.interpolate(x, scale_factor=factor, mode=mode)

    x = normal(1, int(32 / factor**2), 128, 128)
    assert threads(run(enlarge, x, mode, factor)[-1]) <= x.numel() * factor**2 / 4


def test_reads_at_positions_that_are_looked_up_are_no_stencil():
    def enlarge(x: Tensor) -> Tensor:
        return F.interpolate(x.relu(), scale_factor=1.5, mode="bilinear")

    x = normal(1, 16, 256, 256)
    assert threads(run(enlarge, x)[-1]) >= x.numel() * 1.5**2 / 8


def test_a_wide_stencil_is_stored_for_a_norm_and_reads_a_copy_of_its_weights():
    def block(x: Tensor, w: Tensor) -> Tensor:
        return F.layer_norm(F.conv2d(x, w, padding=2, groups=x.size(1)).permute(0, 2, 3, 1), [x.size(1)])

    x = normal(1, 64, 184, 184, dtype=torch.float16).contiguous(memory_format=torch.channels_last)
    copy, stencil, norm = run(block, x, normal(64, 1, 5, 5, dtype=torch.float16) / 5)
    assert copy.name == "fused_copy" and threads(stencil) < x.numel() / 6
    assert norm.bytes_moved == 2 * x.nbytes  # the stencil's result has 16 bits


def test_tiles_follow_sizes_that_change():
    fused, w = tsfuser.optimize(script(depthwise)), normal(8, 1, 3, 3)
    with counting() as counts, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for height, width in [(520, 512), (523, 510), (17, 16_001), (5, 9)]:
            x = normal(1, 8, height, width)
            assert_same(fused(x, w), depthwise(x, w), rtol=1e-4, atol=1e-4)
    assert counts.launches >= 4 and counts.fallbacks == 0


def test_a_stencil_that_updates_its_argument_stores_each_element_once():
    def smooth(x: Tensor, y: Tensor) -> Tensor:
        return x.add_(y[:-2] + y[1:-1] + y[2:])

    x, y = normal(2051, 1024), normal(2053, 1024)
    with counting() as counts:
        assert_same(tsfuser.optimize(script(smooth))(x.clone(), y), smooth(x.clone(), y))
    assert counts.launches == 1
