"""Variances and norms over rows that no kernel holds, and reductions that are taken in two stages."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_same, counting, environment, script, single_ops

import tsfuser

# More than a cluster holds, along memory or across it. In the emulator that is a tiny GPU's cluster.
LONG = 20_000 if DEVICE == "cpu" else 300_000


@pytest.fixture
def tiny_gpu():
    with environment(TSFUSER_EMULATOR="tiny" if DEVICE == "cpu" else None):
        yield


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, device=DEVICE).to(dtype)


def kernels_of(program, *arguments):
    with single_ops():
        return tsfuser.explain(script(program), *arguments).kernels


def outer_moments(x):
    return torch.var_mean(x, 0)


def inner_moments(x):
    return torch.var_mean(x, 1)


def hard_rows():
    """Rows on which a sum of squares about the wrong centre would lose its digits."""
    rows = normal(8, LONG)
    rows[0] += 1e6
    rows[1, 0] = 1e7
    rows[2] = 0.1
    rows[3] = 3e38
    rows[4] *= 1e15
    rows[5] = rows[5] * 1e-18 + 1e-15
    rows[6, 0], rows[6, 1:] = 0, rows[6, 1:] + 1e5
    return rows


@pytest.mark.usefixtures("tiny_gpu")
@pytest.mark.parametrize("program", [inner_moments, outer_moments])
def test_a_long_variance_takes_one_pass_and_keeps_its_digits(assert_fused, program):
    x = hard_rows() if program is inner_moments else hard_rows().t().contiguous()
    (kernel,) = kernels_of(program, x)
    assert kernel.scheduler.endswith("_reduction")

    def exact(x):
        return tuple(result.float() for result in program(x.double()))

    assert_fused(script(program), x, eager=exact, kernels=1, rtol=3e-7, atol=0)


@pytest.mark.usefixtures("tiny_gpu")
def test_a_long_variance_passes_on_what_is_not_finite():
    x = normal(4, LONG)
    x[0, 0], x[1, 5], x[2, 0], x[3, :2] = torch.inf, -torch.inf, torch.nan, torch.tensor([torch.inf, -torch.inf])
    with single_ops(), counting() as counts:
        variance, mean = tsfuser.optimize(script(inner_moments))(x)
    assert counts.launches == 1
    assert variance.isnan().all()
    assert_same(mean, x.mean(1), exact=True)


@pytest.mark.skipif(DEVICE != "cpu", reason="the emulator poses as another GPU")
def test_a_gpu_with_slow_doubles_takes_two_passes(assert_fused):
    x = normal(40_000, 4) + 100
    with environment(TSFUSER_EMULATOR="l4"):
        assert_fused(outer_moments, x, kernels=2)


def assert_trains(program, x):
    """Returns how many kernels the step took."""
    weight, bias, seed = normal(x.size(1)), normal(x.size(1)), torch.randn_like(x)

    def step(function, dtype):
        leaves = [t.detach().to(dtype).requires_grad_() for t in (x, weight, bias)]
        result = function(*leaves)
        return result, *torch.autograd.grad(result, leaves, seed.to(dtype))

    with counting() as counts:
        got = step(tsfuser.optimize(script(program)), torch.float32)
    for ours, exact in zip(got, step(program, torch.float64), strict=True):
        assert (ours - exact).norm() <= 1e-5 * exact.norm()
    return counts.launches


def test_a_channels_last_batch_norm_trains_in_four_kernels():
    def program(x, weight, bias):
        return F.silu(F.batch_norm(x, None, None, weight, bias, True))

    assert assert_trains(program, (normal(48, 14, 14, 64) + 3).permute(0, 3, 1, 2)) == 4


def test_a_large_channels_last_group_norm_reads_whole_lines():
    def program(x, weight, bias):
        return F.silu(torch.group_norm(x, 16, weight, bias))

    x = (normal(2, 128, 128, 64) + 3).permute(0, 3, 1, 2)
    assert assert_trains(program, x) > 0
    first = kernels_of(program, x.detach(), normal(64), normal(64))[0]
    assert (first.scheduler, first.vector_width) == ("outer_reduction", 4)


def test_a_large_reduction_over_a_short_inner_axis_and_an_outer_one_takes_two_stages(assert_fused):
    def program(x):
        return x.sum([0, 2], keepdim=True), x.amax([0, 2]) + 1

    x = torch.randint(-9, 99, (4700, 64, 7), device=DEVICE).float()
    assert_fused(program, x, kernels=2, exact=True)
    assert kernels_of(program, x)[0].scheduler == "outer_reduction"
