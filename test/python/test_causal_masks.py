"""A mask that follows from sizes alone, and hides just the later keys, becomes attention's `is_causal`."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, counting, normal, script
from torch import Tensor

import tsfuser

DTYPE = torch.float32 if DEVICE == "cpu" else torch.bfloat16
CLOSE = {"rtol": 1e-4, "atol": 1e-4} if DEVICE == "cpu" else {"rtol": 0.05, "atol": 0.05}


def heads(batch=16, length=256):
    """Enough work to be worth a look at the mask."""
    return normal(batch, 16, length, 64, dtype=DTYPE)


def masked_calls(step):
    """The result of `step`, and for each call of an attention kernel in it, whether that was given a square mask."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profiler:
        result = step()
    calls = [event.input_shapes for event in profiler.events() if event.name.startswith("aten::_scaled_dot_product")]
    return result, [any(len(shape) > 1 and shape[-1] == shape[-2] > 64 for shape in shapes) for shapes in calls]


def assert_masks(fused, program, *arguments, expected):
    fused(*arguments)
    with counting() as counts:
        got, masked = masked_calls(lambda: fused(*arguments))
    torch.testing.assert_close(got, program(*arguments), **CLOSE)
    assert masked == expected and counts.launches > 0 and counts.fallbacks == 0


def windowed(x: Tensor) -> Tensor:
    places = torch.arange(x.size(2), device=x.device)
    behind = places[:, None] - places
    return F.scaled_dot_product_attention(x, x, x, (behind >= 0) & (behind < 260))


def additive(x: Tensor) -> Tensor:
    scores = torch.full([x.size(2), x.size(2)], float("-inf"), dtype=x.dtype, device=x.device).triu(1)
    return F.scaled_dot_product_attention(x, x, x, scores)


def test_a_mask_is_dropped_at_just_those_sizes_at_which_it_is_causal():
    fused = tsfuser.optimize(script(windowed))
    for length, is_masked in [(256, False), (258, False), (264, True), (260, False), (264, True)]:
        assert_masks(fused, windowed, heads(length=length), expected=[is_masked])


def test_scores_to_add_can_be_causal_too():
    assert_masks(tsfuser.optimize(script(additive)), additive, heads(), expected=[False])


def by_tensor(x: Tensor, reach: Tensor) -> Tensor:
    places = torch.arange(x.size(2), device=x.device)
    return F.scaled_dot_product_attention(x, x, x, places[:, None] + reach >= places)


def by_number(x: Tensor, reach: int) -> Tensor:
    return F.scaled_dot_product_attention(x, x, x, x.new_ones([256, 256], dtype=torch.bool).tril(reach))


@pytest.mark.parametrize("program", [by_tensor, by_number])
def test_a_mask_that_depends_on_more_than_sizes_is_followed(program):
    fused, x = tsfuser.optimize(script(program)), heads()
    with counting() as counts:
        for reach in 3, 5, 0, 7, 0, 3:
            argument = torch.tensor(reach, device=DEVICE) if program is by_tensor else reach
            torch.testing.assert_close(fused(x, argument), program(x, argument), **CLOSE)
    assert counts.launches > 0 and counts.fallbacks == 0


def decoder(x: Tensor, first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    places = torch.arange(x.size(2), device=x.device)
    mask = places[:, None] >= places
    for weight in (first, second, third):
        x = x @ weight[:64]
        x = F.scaled_dot_product_attention(x, x, x, mask)
    return x


def changing_decoder(x: Tensor, first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    places = torch.arange(x.size(2), device=x.device)
    mask = places[:, None] >= places
    for weight in (first, second, third):
        x = x @ weight[:64]
        x = F.scaled_dot_product_attention(x, x, x, mask)
        mask[:, -1] = True
    return x


@pytest.mark.parametrize(("program", "is_masked"), [(decoder, False), (changing_decoder, True)])
def test_every_autograd_node_of_a_model_sees_what_the_mask_holds(program, is_masked):
    rows = 30 * 2**20 // (64 * DTYPE.itemsize)  # so that the weights fill more than one node
    arguments = heads() / 4, *((normal(rows, 64, dtype=DTYPE) / 8).requires_grad_() for _ in range(3))

    def train(function, *arguments):
        result = function(*arguments)
        return result, *(each[:64] / 256 for each in torch.autograd.grad(result.sum(), arguments[1:]))

    fused = tsfuser.optimize(script(program))
    train(fused, *arguments)
    with counting() as counts:
        got, masked = masked_calls(lambda: train(fused, *arguments))
    for own, eager in zip(got, train(program, *arguments), strict=True):
        assert (own - eager).norm() <= CLOSE["rtol"] * eager.norm()
    assert len(masked) == 6 and any(masked) == is_masked and counts.launches > 0
