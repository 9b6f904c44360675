"""A `no_grad` block does not cut a group, and no gradient passes through it."""

import pytest
import torch
from graphs import outline
from support import DEVICE, assert_fused, assert_same, counting, script
from torch import Tensor, nn
from torch.autograd import forward_ad

import tsfuser


def normal(*shape):
    return torch.randn(shape, device=DEVICE, dtype=torch.float64)


def scaled(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x.sin()
    with torch.no_grad():
        scale = h.abs().amax(-1, keepdim=True) + 1
    return h / scale, scale


def with_branch_and_list(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x.sin()
    with torch.no_grad():
        both = torch.cat([h, x], -1)
        if x.size(0) > 2:
            both = both * x[:, :1]
        total = both[:, :40] - both[:, 40:]
    return h * total, total


def nested(x: Tensor) -> tuple[Tensor, Tensor]:
    with torch.no_grad():
        with torch.no_grad():
            inner = x.cos()
        outer = inner * x
    return x * outer, outer


def gives_a_view(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x.sin()
    with torch.no_grad():
        view = h.t()
    return h * 2, view


def gives_the_tensor_itself(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x.sin()
    with torch.no_grad():
        same = h.contiguous()
    return h * 2, same * 3


def passes_a_tensor_on(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x.sin()
    with torch.no_grad():
        chosen = h if x.size(0) > 2 else h * 2
    return h * 2, chosen * 3


def writes_to_an_intermediate(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x * 2
    with torch.no_grad():
        h.mul_(3)
    return h.sin(), h + 1


DISSOLVED = [scaled, with_branch_and_list, nested]
KEPT = [gives_a_view, gives_the_tensor_itself, passes_a_tensor_on, writes_to_an_intermediate]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("program", DISSOLVED)
def test_the_block_is_part_of_one_kernel(program, optimize):
    assert_fused(program, normal(5, 40), kernels=1, optimize=optimize)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("program", DISSOLVED + KEPT)
def test_gradients_are_eagers(program, optimize):
    def outcome(function, x):
        results = function(x)
        loss = sum(result.square().sum() for result in results)
        return results, [result.requires_grad for result in results], torch.autograd.grad(loss, x)

    fused = tsfuser.optimize(script(program)) if optimize else script(program)
    x = normal(5, 40)
    with counting() as counts:
        for _ in range(3):  # carved without gradients, and then called with them
            fused(x)
        x.requires_grad_()
        for _ in range(3):
            assert_same(outcome(fused, x), outcome(program, x))
    assert counts.launches > 0 or program in KEPT
    assert torch.is_grad_enabled()


def test_a_running_mean_is_updated_inside_the_group():
    class Centred(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(40, device=DEVICE, dtype=torch.float64))

        def forward(self, x: Tensor) -> Tensor:
            with torch.no_grad():
                self.mean.mul_(0.9).add_(0.1 * x.mean(0))
            return (x - self.mean).tanh()

    eager, fused = Centred(), tsfuser.optimize(torch.jit.script(Centred()))
    assert all(isinstance(step, tuple) for step in outline(fused.graph))
    x = normal(5, 40).requires_grad_()
    with counting() as counts:
        for _ in range(3):
            assert_same(*(torch.autograd.grad(each(x).sum(), x) for each in (fused, eager)))
    assert counts.launches > 0 and not fused.mean.requires_grad
    assert_same(fused.mean, eager.mean)


def test_a_parameter_can_be_stepped():
    def step(weight: Tensor, x: Tensor) -> Tensor:
        with torch.no_grad():
            weight.sub_(0.1 * x.sin())
        return (weight * x).tanh()

    result = assert_fused(step, normal(40).requires_grad_(), normal(40), optimize=True)
    assert result.requires_grad


def test_a_tangent_passes_through_the_block():
    fused = tsfuser.optimize(script(scaled))
    with forward_ad.dual_level():
        x = forward_ad.make_dual(normal(5, 40), normal(5, 40))
        assert_same(*([forward_ad.unpack_dual(each).tangent for each in f(x)] for f in (fused, scaled)))
