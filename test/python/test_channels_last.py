"""Convolutions for tensor cores run with their channels innermost, and a ReLU after one is part of its step."""

import pytest
import torch
import torch.nn.functional as F
from library_checks import assert_one_group, assert_same_gradients
from support import DEVICE, assert_same, counting, environment, normal, script
from torch import Tensor

import tsfuser

CHANNELS_LAST = torch.channels_last
# TF32 keeps 10 bits of each factor.
ROUGH = {"rtol": 2e-2, "atol": 2e-2}


@pytest.fixture(autouse=True)
def tensor_cores():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        yield


def weight(outputs, inputs, side=3, dtype=torch.float32):
    return normal(outputs, inputs, side, side, dtype=dtype) / (inputs * side * side) ** 0.5


def run(program, *arguments):
    """Asserts eager's results and strides, and returns the library steps."""
    fused = tsfuser.optimize(script(program))
    with counting() as counts:
        assert_same(fused(*arguments), program(*arguments), **ROUGH)
    assert counts.launches > 0 and counts.fallbacks == 0
    return tsfuser.explain(fused, *arguments).library_steps


def names(steps):
    return [step.name for step in steps]


def block(x: Tensor, first: Tensor, second: Tensor, shortcut: Tensor, bias: Tensor) -> Tensor:
    h = F.conv2d(x.tanh(), first, bias, [2, 1], [1, 2], [1, 2]).relu()
    h = (F.conv2d(h, second, bias, padding="same") + F.conv2d(x, shortcut, bias, [2, 1])).relu()
    return (F.conv2d(h, second, padding=1) + h).relu()


def block_arguments(dtype, channels=32):
    weights = weight(32, channels, 3, dtype), weight(32, 32, 3, dtype), weight(32, channels, 1, dtype)
    return [normal(2, channels, 6, 5, dtype=dtype), *weights, normal(32, dtype=dtype)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, CHANNELS_LAST])
def test_a_residual_block_is_library_steps_with_epilogues(dtype, layout):
    x, *others = block_arguments(dtype)
    steps = run(block, x.contiguous(memory_format=layout), *others)
    assert names(steps).count("convolution_relu") == 3 and len(steps) == 4


def test_an_epilogue_passes_nan_and_infinity_on():
    def layer(x: Tensor, w: Tensor, bias: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        return F.conv2d(x * 2, w, bias).relu(), (F.conv2d(x, w, bias) + residual).relu()

    for side, dtype in [(1, torch.float16), (3, torch.float16), (1, torch.float32), (3, torch.float32)]:
        x = normal(2, 32, 8, 8, dtype=dtype).contiguous(memory_format=CHANNELS_LAST)
        residual, bias = normal(2, 32, 9 - side, 9 - side, dtype=dtype), normal(32, dtype=dtype)
        x[0, 3, 4, 4], bias[1], bias[2], residual[1, 5] = torch.nan, torch.nan, torch.inf, torch.nan
        assert names(run(layer, x, weight(32, 32, side, dtype), bias, residual)) == ["convolution_relu"] * 2


def test_work_that_is_no_epilogue_stays_in_kernels():
    def others(x: Tensor, w: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        shared = F.conv2d(x, w, bias, padding=1)
        per_pixel = (F.conv2d(x * 2, w, padding=1) + x[:, :1]).relu()
        computed_residual = (F.conv2d(x * 3, w, padding=1) + x.sin()).relu()
        only_reduced = F.conv2d(x * 4, w, bias).relu().mean([2, 3])
        return shared.relu(), shared.tanh(), per_pixel, computed_residual, only_reduced

    assert names(run(others, normal(2, 32, 6, 5), weight(32, 32), normal(32))) == ["conv2d"] * 4


def test_a_step_with_an_epilogue_runs_before_every_step_that_reads_it():
    def branches(x: Tensor, w: Tensor) -> Tensor:
        h = F.conv2d(x, w, padding=1).relu()
        return F.conv2d(h.sigmoid(), w).tanh() * F.conv2d(h, w)

    arguments = normal(1, 32, 5, 5, dtype=torch.float16), weight(32, 32, 3, torch.float16)
    assert names(run(branches, *arguments)) == ["convolution_relu", "conv2d", "conv2d"]


def test_channels_are_padded_to_whole_vectors():
    steps = run(block, *block_arguments(torch.float32, channels=34))
    assert steps[0].operand_sizes[:2] == ((2, 40, 6, 5), (32, 40, 3, 3))


def test_without_tensor_cores_a_convolution_is_as_in_eager():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        steps = assert_one_group(block, *block_arguments(torch.float32, channels=34)).library_steps
    assert names(steps) == ["conv2d"] * 4 and steps[0].operand_sizes[0] == (2, 34, 6, 5)


def test_new_sizes_settings_and_weights_are_followed():
    fused, (_, *others) = tsfuser.optimize(script(block)), block_arguments(torch.float32)
    with environment(TSFUSER_REPLAY_THREADS=1), counting() as counts:
        for call, side in enumerate([6] * 8 + [9, 7]):
            others[call % 4].data.neg_()
            x = normal(2, 32, side, 5)
            with torch.backends.cudnn.flags(enabled=call != 6, deterministic=call == 7, allow_tf32=call != 8):
                assert_same(fused(x, *others), block(x, *others), **ROUGH)
    assert counts.launches > 0 and counts.fallbacks == 0


@pytest.mark.skipif(DEVICE == "cuda", reason="TF32's rounding would hide a fault")
def test_gradients_are_eagers():
    def layers(x: Tensor, first: Tensor, second: Tensor, bias: Tensor) -> Tensor:
        return F.conv2d(F.conv2d(x, first, bias, padding=1).relu(), second, bias).tanh() / 8

    assert_same_gradients(layers, normal(1, 34, 4, 3), weight(32, 34), weight(32, 32, 1), normal(32))
