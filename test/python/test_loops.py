"""Loops over tensors are unrolled inside a group while that is cheap."""

import pytest
import torch
from graphs import programs_of
from support import DEVICE, assert_fused, assert_same, counting, script
from torch import Tensor, nn

import tsfuser


def normal(*shape, **options):
    return torch.randn(shape, device=DEVICE, **options)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(4, 4)

    def forward(self, sequence: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        outputs = []
        for x in (sequence * 2).unbind(0):
            h = torch.tanh(self.step(h) + x)
            outputs.append(h)
        return torch.stack(outputs), h


@pytest.fixture
def eager():
    return Recurrent().to(DEVICE)


@pytest.mark.parametrize("optimize", [False, True])
def test_a_recurrence_that_fills_a_list_is_one_group(eager, optimize):
    arguments, scripted = (normal(11, 2, 4), normal(2, 4)), torch.jit.script(eager)
    with torch.no_grad():
        assert_fused(scripted, *arguments, eager=eager, optimize=optimize, atol=1e-4)
        told = tsfuser.explain(tsfuser.optimize(scripted) if optimize else scripted, *arguments)
    assert (len(told.groups), told.unfused) == (1, [])


def test_an_unrolled_recurrence_has_eagers_gradients(eager):
    fused = tsfuser.optimize(torch.jit.script(eager))
    arguments = normal(5, 2, 4, requires_grad=True), normal(2, 4, requires_grad=True)
    leaves = [*arguments, eager.step.weight]
    with counting() as counts:
        got, want = (torch.autograd.grad(f(*arguments)[0].square().sum(), leaves) for f in (fused, eager))
    assert_same(got, want, atol=1e-4)
    assert counts.launches > 0 and counts.fallbacks == 0


def test_a_loop_whose_length_changes_keeps_its_body_as_one_group(eager):
    fused, h = tsfuser.optimize(torch.jit.script(eager)), normal(2, 4)
    with torch.no_grad():
        for length in [3, *range(4, 90)]:
            sequence = normal(length, 2, 4)
            with counting() as counts:
                assert_same(fused(sequence, h), eager(sequence, h), atol=1e-4)
            assert counts.launches > 0 and counts.fallbacks == 0
    assert counts.compiled + counts.disk_hits == 0


@pytest.mark.parametrize("rows", [1, 5, 70])
def test_a_loop_may_write_in_place_and_read_the_list_that_it_fills(rows):
    def scan(x: Tensor) -> Tensor:
        seen = [x[0] * 0]
        for k in range(x.size(0)):
            if k % 2 == 0:
                seen.append(x[k].mul_(0.5).sin() + seen[-1])
        return torch.stack(seen) + len(seen)

    assert_fused(scan, normal(rows, 3), optimize=True, atol=1e-4)


def test_a_list_that_is_returned_keeps_its_loop_out():
    def steps(x: Tensor) -> list[Tensor]:
        seen = []
        for _ in range(x.size(0)):
            x = x.sin() + 1
            seen.append(x)
        return seen

    assert_fused(steps, normal(3), kernels=3, optimize=True)
    assert not any("prim::Loop" in text for text in programs_of(tsfuser.optimize(script(steps)).graph))
