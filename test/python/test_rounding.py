"""One value is never two values: all its uses see the same rounding of it."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_fused
from torch import Tensor

NARROW = [torch.float16, torch.bfloat16]


def near_one(dtype):
    """Factors whose exact product lies on either side of 1, and mostly rounds to 1."""
    x = torch.rand(300, device=DEVICE) + 0.25
    return x.to(dtype), (1 / x).to(dtype)


# A result is multiplied by 0 so that only its NaNs show. isnan() would itself need its operand rounded.
def guarded_by_magnitude(a: Tensor, b: Tensor) -> Tensor:
    cosine = a * b
    return torch.where(cosine.abs() <= 1, cosine.acos(), 0.0) * 0


def guarded_by_square(a: Tensor, b: Tensor) -> Tensor:
    cosine = a * b
    return torch.where(cosine * cosine <= 1, cosine.asin(), 0.0) * 0


def guarded_through_views(a: Tensor, b: Tensor) -> Tensor:
    cosine = (a * b).view(30, 10)
    return torch.where(cosine.t() <= 1, (1 - cosine).sqrt().t(), 0.0).contiguous() * 0


def guarded_after_a_write(a: Tensor, b: Tensor) -> Tensor:
    cosine = a.clone()
    cosine[:200].mul_(b[:200])
    return torch.where(cosine <= 1, (1 - cosine).sqrt(), 0.0) * 0


def fraction(a: Tensor, b: Tensor) -> Tensor:
    h = a * b
    return h - h.floor()


def returned_and_used(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    cosine = a * b
    return cosine, 1 - cosine


def returned_maximum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    cosine = (a * b).view(30, 10)
    largest = cosine.amax(1, keepdim=True)
    return largest, (largest - cosine).sqrt() * 0


def returned_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    cosine = a * b
    above = cosine + 1e-6
    return above, (above - cosine).sqrt() * 0


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize(
    "program",
    [
        guarded_by_magnitude,
        guarded_by_square,
        guarded_through_views,
        guarded_after_a_write,
        fraction,
        returned_and_used,
        returned_maximum,
        returned_sum,
    ],
)
def test_every_use_gets_the_rounded_value_if_one_needs_it(program, dtype):
    assert_fused(program, *near_one(dtype), optimize=True, exact=True)


@pytest.mark.parametrize("dtype", NARROW)
def test_a_value_that_no_use_needs_rounded_keeps_its_digits(dtype):
    def excess(a: Tensor, b: Tensor) -> Tensor:
        return a * b - 1

    exact = lambda a, b: excess(a.float(), b.float()).to(dtype)  # noqa: E731
    assert_fused(excess, *near_one(dtype), optimize=True, eager=exact, exact=True)


def test_a_float_is_not_rounded_for_the_sake_of_its_narrow_copy():
    def both(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        h = a / b
        return h.half() > 1, h - 1

    assert_fused(both, *near_one(torch.float32), optimize=True, exact=True)


def test_equal_products_cancel_however_they_meet():
    def differences(r: Tensor, x: Tensor, zero: Tensor) -> list[Tensor]:
        return [
            r * r - zero * zero - x * x,
            r * 3.3 - (x * 3.3 + zero),
            r * 1.7 + (x * 1.7).neg(),
            r * 0.3 - (x * 0.3).view(-1, 1).sum(1),
            r * r * r - x**3,
        ]

    r = torch.rand(64, device=DEVICE)
    for result in assert_fused(differences, r, r.clone(), torch.zeros_like(r), optimize=True)[:-1]:
        assert not result.any()


@pytest.mark.parametrize(("length", "level"), [(3, 0.1), (1001, 1e4), (70_001, 1.0), (100, 3e37)])
def test_equal_elements_are_their_own_mean_and_have_no_variance(length, level):
    def moments(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        variance, mean = torch.var_mean(x, 1)
        return variance, mean, F.layer_norm(x, [x.size(1)])

    x = (torch.rand(3, 1, device=DEVICE) * level).expand(3, length).contiguous()
    exact = lambda x: (x.new_zeros(3), x[:, 0].clone(), torch.zeros_like(x))  # noqa: E731
    assert_fused(moments, x, optimize=True, eager=exact, exact=True)
