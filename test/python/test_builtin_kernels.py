"""Library steps that tsfuser does with kernels of its own: small products, several to a launch, and counting sorts."""

from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from library_checks import assert_one_group, assert_same_gradients
from support import DEVICE, assert_same, environment, normal, script
from torch import Tensor

import tsfuser


def launches(program, *arguments):
    """How often a warm call runs each kernel and each op, by name."""
    with environment(TSFUSER_REPLAY=0):
        optimized = tsfuser.optimize(script(program))
        optimized(*arguments)
        with torch.profiler.profile() as profile:
            optimized(*arguments)
            if DEVICE == "cuda":
                torch.cuda.synchronize()
    return Counter(event.name for event in profile.events())


def product(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b).tanh()


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, weight, bias).tanh()


def side_by_side(x: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    return [x[:, :20].sin() @ a, (x[:7, 20:] * 2) @ b, x[:, 10:30] @ a]


def one_after_another(x: Tensor, a: Tensor) -> Tensor:
    return (x @ a @ a @ a).tanh()


def many(x: Tensor, weights: Tensor) -> Tensor:
    return torch.cat([(x + k) @ weights[k] for k in range(11)], 1).tanh()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(33, 32, 64), (20, 65, 67), (70, 17, 20)])
def test_a_small_product_takes_factors_that_lie_either_way(dtype, rows, inner, columns):
    def ways(height, width):
        return normal(height, width + 3, dtype=dtype)[:, 1:-2] / 4, normal(width, height, dtype=dtype).t() / 4

    for left in ways(rows, inner):
        for right in ways(inner, columns):
            assert_one_group(product, left, right)
    assert launches(product, left, right)["small_products"] == 1


@pytest.mark.parametrize(
    ("program", "shapes"),
    [(product, [(3, 35, 20), (3, 20, 66)]), (linear, [(2, 19, 40), (70, 40), (70,)])],
)
def test_a_small_product_takes_a_batch_or_a_bias(program, shapes):
    arguments = [normal(*shape, dtype=torch.float64) / 4 for shape in shapes]
    assert_one_group(program, *arguments)
    assert launches(program, *arguments)["small_products"] == 1
    assert_same_gradients(program, *arguments)


@pytest.mark.parametrize(
    ("program", "shapes", "count"),
    [
        (side_by_side, [(40, 50), (20, 24), (30, 70)], 1),
        (one_after_another, [(20, 20), (20, 20)], 3),
        (many, [(20, 18), (11, 18, 20)], 2),
    ],
)
def test_small_products_share_a_launch_unless_one_needs_another(program, shapes, count):
    arguments = [normal(*shape) / 4 for shape in shapes]
    assert_one_group(program, *arguments)
    counts = launches(program, *arguments)
    assert (counts["small_products"], counts["aten::mm"]) == (count, 0)


def test_an_infinity_spreads_only_along_its_row():
    left, right = normal(20, 41), normal(41, 20)
    left[3, 40] = torch.inf
    assert_same(tsfuser.optimize(script(product))(left, right), product(left, right), rtol=1e-4, atol=1e-4)


def test_a_long_sum_and_tf32_are_left_to_the_library():
    assert launches(product, normal(20, 1000), normal(1000, 20))["aten::mm"] == 1
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        assert launches(product, normal(20, 40), normal(40, 20))["aten::mm"] == 1
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def messages(x: Tensor, index: Tensor, weights: Tensor, shapes: Tensor) -> Tensor:
    return x.index_add(0, index, torch.stack([weights * shapes[:, k : k + 1] for k in range(4)], 2))


def test_an_index_is_inverted_by_counting():
    def whole_numbers(*shape):
        return torch.randint(-8, 9, shape, device=DEVICE).float()

    # More targets than a block has threads, some with no updates, and one with most.
    targets, updates = 1100, 32768
    index = torch.cat([torch.randint(1, targets - 1, (9000,)), torch.full((updates - 9000,), 600)]).to(DEVICE)
    arguments = whole_numbers(targets, 128, 4), index, whole_numbers(updates, 128), whole_numbers(updates, 4)
    assert_same(tsfuser.optimize(script(messages))(*arguments), messages(*arguments), exact=True)
    counts = launches(messages, *arguments)
    assert (counts["count_keys"], counts["place_keys"], counts["aten::sort"]) == (1, 1, 0)
