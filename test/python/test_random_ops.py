"""The distributions of the random ops, and how their numbers repeat."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, counting, environment, script, single_ops

import tsfuser

COUNT = 40_000
# Each test is seeded. A right distribution passes these limits in all but about one in a million seeds.
SIGMAS = 5
KOLMOGOROV = 2.7


def fused(program):
    """`program`, asserting at each call that it ran as kernels."""
    with single_ops():
        optimized = tsfuser.optimize(script(program))

    def call(*arguments):
        with counting() as counts:
            result = optimized(*arguments)
        assert counts.launches > 0 and counts.fallbacks == 0
        return result

    return call


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def assert_uniform(values, resolution=0.0):
    ordered = values.double().flatten().sort().values.cpu()
    distance = (ordered - torch.linspace(0, 1, len(ordered), dtype=torch.float64)).abs().max()
    assert distance < KOLMOGOROV / math.sqrt(len(ordered)) + resolution


def assert_share(flags, share):
    assert abs(flags.double().mean() - share) <= SIGMAS * math.sqrt(share * (1 - share) / flags.numel())


def assert_uncorrelated(a, b):
    assert torch.corrcoef(torch.stack([a.flatten(), b.flatten()]).double())[0, 1].abs() < SIGMAS / math.sqrt(a.numel())


def uniform(x):
    return torch.rand_like(x)


def normal(x):
    return torch.randn_like(x)


def dropout(x, p: float):
    return F.dropout(x, p, True)


FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_rand_is_uniform_and_below_one(dtype):
    values = fused(uniform)(ones(COUNT, dtype=dtype))
    assert values.dtype == dtype and 0 <= values.min() and values.max() < 1
    assert_uniform(values, torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_randn_is_normal(dtype):
    values = fused(normal)(ones(COUNT, dtype=dtype))
    assert_uniform(torch.special.ndtr(values.double()), torch.finfo(dtype).eps)
    assert_share(values.abs() > 3, math.erfc(3 / math.sqrt(2)))


def test_float64_draws_use_all_their_digits():
    values = fused(uniform)(ones(1000, dtype=torch.float64))
    assert_share((values * 2**53).long() % 2 == 1, 0.5)


@pytest.mark.parametrize("program", [uniform, normal])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_elements_that_share_a_draw_are_independent(program, dtype):
    lanes = fused(program)(ones(COUNT // 4, 4, dtype=dtype))
    for first, second in torch.combinations(torch.arange(4)).tolist():
        assert_uncorrelated(lanes[:, first], lanes[:, second])
        assert_uncorrelated(lanes[:, first] ** 2, lanes[:, second] ** 2)


def test_each_op_and_each_call_draws_afresh():
    def two(x):
        return torch.rand_like(x), torch.rand_like(x)

    run, x = fused(two), ones(COUNT)
    draws = [*run(x), *run(x), torch.rand_like(x)]
    for k, draw in enumerate(draws):
        for other in draws[:k]:
            assert_uncorrelated(draw, other)
            assert torch.isin(draw, other).double().mean() < 0.01, "one stream is a shift of the other"


def test_a_seed_repeats_the_numbers_under_any_schedule():
    def seeded_draw():
        torch.manual_seed(3)
        return fused(uniform)(ones(37, 129))

    first = seeded_draw()
    with environment(TSFUSER_EMULATOR="tiny,reverse"):
        assert torch.equal(seeded_draw(), first)
    assert not torch.equal(fused(uniform)(ones(37, 129)), first)


def test_dropout_keeps_its_share_and_scales_it():
    run = fused(dropout)
    for p in (0.1, 0.5, 0.9):
        kept = run(ones(COUNT), p)
        assert_share(kept == 0, p)
        assert kept.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    assert not run(ones(COUNT), 1.0).any()


def test_dropout_refuses_what_is_no_probability():
    def unchecked(x, p: float):
        return torch.dropout(x, p, True) + 1

    run = fused(unchecked)
    run(ones(8), 0.5)
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        run(ones(8), 1.5)


def test_a_dropped_nan_stays_nan():
    assert fused(dropout)(ones(64) * math.nan, 0.5).isnan().all()


def test_dropout_of_channels_drops_them_whole():
    def channels(x):
        return torch.feature_dropout(x, 0.25, True)

    kept = fused(channels)(ones(50, 40, 3, 2)).flatten(2)
    assert torch.equal(kept.amin(2), kept.amax(2))
    assert_share(kept[..., 0] == 0, 0.25)


@pytest.mark.parametrize("shape", [(64, 33), (64, 1)])
def test_backward_sees_the_mask_of_forward(shape):
    def spread(x, wide):
        return F.dropout(x, 0.5, True) * wide

    x = ones(*shape).requires_grad_()
    result = fused(spread)(x, ones(64, 33))
    assert torch.equal(torch.autograd.grad(result.sum(), x)[0], result.sum_to_size(shape))


def test_bernoulli_follows_each_probability():
    def flip(p):
        return torch.bernoulli(p)

    chances = [0.0, 0.2, 0.7, 1.0]
    flips = fused(flip)(torch.tensor(chances, device=DEVICE).repeat(COUNT // 4, 1))
    for column, chance in zip(flips.unbind(1), chances, strict=True):
        assert_share(column, chance)


def test_fills_in_place_have_their_parameters():
    def fills(x):
        return x.clone().uniform_(-2.0, 6.0), x.clone().normal_(3.0, 0.5), x.clone().bernoulli_(0.3)

    flat, bell, flips = fused(fills)(ones(COUNT))
    assert_uniform((flat + 2) / 8)
    assert_uniform(torch.special.ndtr((bell - 3) / 0.5))
    assert_share(flips, 0.3)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_backward_sees_the_mask_of_forward_when_another_graph_is_replayed_between_them():
    def drop(x):
        return F.dropout(x * 2.0, 0.5, True) * 3.0

    run = fused(drop)
    examples = tuple((ones(COUNT).requires_grad_(),) for _ in range(2))
    first, second = torch.cuda.make_graphed_callables((run, run), examples)
    results = []
    for _ in range(2):
        x = ones(COUNT).requires_grad_()
        result = second(first(x))
        results.append(result.detach().clone())
        result.sum().backward()
        assert torch.equal(x.grad, results[-1])
        assert_share(results[-1] != 0, 0.25)
    assert not torch.equal(*results)
