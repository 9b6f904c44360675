"""The gradient of a result that its own group also uses leaves that use out, and must not do so silently."""

import itertools
import warnings

import pytest
import torch
from support import DEVICE, counting, script
from torch import Tensor

import tsfuser


def reused(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x * 2 + 1
    return h, h.sin()


def reused_view(x: Tensor) -> tuple[Tensor, Tensor]:
    h = (x * 2 + 1)[1:]
    return h, h.sin()


def reused_view_of_argument(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x[1:]
    return h, h.sin() * 2


def reused_under_another_name(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x * 2 + 1
    y = h.sin()
    return h.contiguous(), y


def viewed_again(x: Tensor) -> tuple[Tensor, Tensor]:
    h = (x * 2 + 1)[1:]
    return h, h[1:]


def independent(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x * 2 + 1
    return h.cos(), h.sin()


def only_compared(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x * 2 + 1
    return h, x * (h > 0) + h.detach() + torch.zeros_like(h)


def only_viewed(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x * 2 + 1
    return h, h[1:]


def overwritten(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x * 2 + 1
    y = h + 3
    return h.mul_(2), y


def captured(x, h, total):
    return torch.autograd.grad(total, h)[0]


def captured_on_the_way(x, h, total):
    return torch.autograd.grad(total, [h, x])[0]


def retained(x, h, total):
    h.retain_grad()
    total.backward()
    return h.grad


def hooked(x, h, total):
    seen = []
    h.register_hook(seen.append)
    total.backward()
    return seen[0]


WAYS = [captured, captured_on_the_way, retained, hooked]
# A group warns once, and is shared by live programs with the same text and inner sizes. So each check has its own.
widths = itertools.count(2)


def gradient(program, way, width, of=0):
    x = torch.linspace(-1, 1, 6 * width, device=DEVICE, dtype=torch.float64).view(6, width).requires_grad_()
    results = program(x)
    return way(x, results[of], sum(result.sum() for result in results))


def assert_whole_and_silent(program, way, of=0):
    width = next(widths)
    with counting() as counts, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        got = gradient(tsfuser.optimize(script(program)), way, width, of)
    assert counts.launches > 0 and counts.fallbacks == 0
    torch.testing.assert_close(got, gradient(program, way, width, of))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "program", [reused, reused_view, reused_view_of_argument, reused_under_another_name, viewed_again]
)
def test_asking_for_a_partial_gradient_warns_once(program, way):
    optimized, width = tsfuser.optimize(script(program)), next(widths)
    with counting() as counts, pytest.warns(UserWarning, match="leaves out those uses") as heard:
        gradient(optimized, way, width)
        gradient(optimized, way, width)
    assert len(heard) == 1 and counts.launches > 0


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("program", [independent, only_compared, only_viewed, overwritten])
def test_a_result_that_no_gradient_passes_inside_the_group_is_whole(program, way):
    assert_whole_and_silent(program, way)


@pytest.mark.parametrize("way", [captured, captured_on_the_way, retained])
def test_the_last_result_is_whole(way):
    assert_whole_and_silent(reused, way, of=1)


def test_the_gradient_of_an_input_is_whole():
    assert_whole_and_silent(reused, lambda x, h, total: torch.autograd.grad(total, x)[0])


def test_what_the_warning_advises_gives_the_whole_gradient():
    def advised(x: Tensor) -> tuple[Tensor, Tensor]:
        h = x * 2 + 1
        h.retain_grad()
        return h, h.sin() * 2

    for way in WAYS:
        assert_whole_and_silent(advised, way)
