"""A group that cannot take a call is split, and the rest of it stays fused."""

import pytest
import torch
from support import DEVICE, assert_fused, assert_same, copy_of, counting, normal, script
from torch import Tensor

import tsfuser


def steady(program, *arguments):
    """Asserts eager's results and writes in each of three calls. Returns the program and the last call's counts."""
    fused = tsfuser.optimize(script(program))
    for _ in range(3):
        ours, eagers = copy_of(arguments), copy_of(arguments)
        with counting() as counts:
            result = fused(*ours)
        assert_same((result, ours), (program(*eagers), eagers))
    return fused, counts


def unfused_ops(*arguments):
    return [op.op.removeprefix("aten::") for op in tsfuser.explain(*arguments).unfused]


def masked_scatter(x: Tensor, pairs: Tensor, keep: Tensor) -> Tensor:
    chosen = (pairs + 1)[:, keep] - 1
    near = x.index_select(0, chosen[0])
    return torch.zeros_like(x).index_add_(0, chosen[1], torch.exp(-near * near) * torch.cos(near))


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_a_mask_that_is_an_argument_ends_a_group_and_is_no_fallback(needs_gradients):
    x, pairs = normal(5, 8, requires_grad=needs_gradients), torch.randint(5, (2, 20), device=DEVICE)
    arguments = x, pairs, pairs[0] < 3
    fused, counts = steady(masked_scatter, *arguments)
    assert counts.launches > 0 and counts.fallbacks == 0
    assert unfused_ops(fused, *arguments) == ["index"]
    if needs_gradients:
        assert_same(*(torch.autograd.grad(f(*arguments).square().sum(), x) for f in (fused, masked_scatter)))


def test_explain_lists_each_op_once_with_its_own_reason():
    def roots_where_positive(x: Tensor) -> Tensor:
        y = (x.sin() * 2 + 1).cos()
        roots = torch.zeros_like(y)
        positive = y > 0
        roots[positive] = y[positive].sqrt() + 1
        return (roots.exp() + 1).tanh() * 3

    x = normal(4, 4)
    assert_fused(roots_where_positive, x)
    told = tsfuser.explain(roots_where_positive, x)
    assert [op.op for op in told.unfused] == ["aten::index", "aten::index_put_"]
    assert all("mask" in op.reason and op.file == __file__ for op in told.unfused)
    assert sum(len(group.ops) for group in told.groups) == 12


def test_many_refused_ops_are_one_fallback():
    def shifted(x: Tensor) -> Tensor:
        for _ in range(6):
            x = torch.nn.functional.pad(x.sin() + 1, [-1, 1], mode="replicate")
        return x.sin() + 1

    x = normal(5, 3)
    fused, counts = steady(shifted, x)
    assert counts.launches >= 7 and counts.fallbacks == 1
    assert unfused_ops(fused, x) == ["pad"] * 6


def test_only_the_ops_that_meet_a_foreign_tensor_are_left_out():
    def power(z: Tensor, a: Tensor) -> Tensor:
        return ((z * (a.sin() + 1)).abs() * a + 1).tanh()

    arguments = normal(6, dtype=torch.complex64).chalf(), normal(6)
    fused, counts = steady(power, *arguments)
    assert (counts.launches, counts.fallbacks) == (2, 1)
    assert unfused_ops(fused, *arguments) == ["mul"]


def test_a_write_that_autograd_must_see_leaves_the_other_writes_fused():
    def accumulate(x: Tensor, total: Tensor) -> Tensor:
        h = (x * 2).relu_().sin()
        total[1:].add_(h[1:])
        return (total * h).cos()

    x = normal(5, requires_grad=True)
    fused, counts = steady(accumulate, x, normal(5))
    assert (counts.launches, counts.fallbacks) == (2, 1)
    assert unfused_ops(fused, x, normal(5)) == ["slice", "add_"]
    assert_same(*(torch.autograd.grad(f(x, torch.ones_like(x)).sum(), x) for f in (fused, accumulate)))


@pytest.mark.parametrize("start", range(13))
def test_an_overlap_is_found_among_many_arguments(start):
    def bump(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
        for written in (a, b, c):
            written.add_(1).mul_(2)
        return d.sin() + 1

    memory = normal(15)
    steady(bump, memory[9:12], memory[2:5], memory[5:8], memory[start : start + 3])


def test_a_refusal_that_names_no_op_is_narrowed_down_by_halves():
    def viewed(x: Tensor, wide: Tensor) -> tuple[Tensor, Tensor]:
        for _ in range(8):
            x = x.sin() + 1
        return x, wide[: x.size(0)]

    # No autograd node can return a view of an expanded argument.
    arguments = normal(3), normal(1, 3, requires_grad=True).expand(4, 3)
    fused = tsfuser.optimize(script(viewed))
    for _ in range(2):
        with counting() as counts:
            assert_same(fused(*arguments), viewed(*arguments))
    assert counts.launches > 0 and counts.fallbacks == 1
    assert sum(len(group.ops) for group in tsfuser.explain(fused, *arguments).groups) >= 8
