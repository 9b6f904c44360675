"""The sign of a zero shows in a quotient, so an op that only chooses an element must keep it."""

import pytest
import torch
from snippets import compile_snippet
from support import DEVICE, assert_same, counting

import tsfuser


@pytest.mark.parametrize("width", [3, 100])
def test_an_extreme_that_needs_gradients_keeps_the_sign_of_its_zero(width):
    x = -1 - torch.rand(3, width, device=DEVICE)
    x[0, 1], x[1, 2] = -0.0, 0.0
    eager, scripted = compile_snippet("x.max(1)[0] * 2, (-x).min(1)[0] * 2", {"x": x.requires_grad_()})

    def observe(function):
        most, least = function(x)
        return 1 / most, 1 / least, torch.autograd.grad((most - least).sum(), x)

    with counting() as counts:
        assert_same(observe(tsfuser.optimize(scripted)), observe(eager))
    assert counts.launches > 0 and counts.fallbacks == 0
