"""Results of one group that share no differentiable intermediate are differentiated as if they were apart."""

import gc
import weakref

import pytest
import torch
from support import assert_same, counting, leaf, script
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

import tsfuser


def optimized(program):
    return tsfuser.optimize(script(program))


def apart(x: Tensor, y: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    target = w.detach().sigmoid()
    return -(x.log_softmax(-1) * target).mean(), (y - target).square().mean()


def sharing_a_weight(x: Tensor, y: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    return (x * w).sin().mean(), (y * w[None]).exp().mean()


def sharing_all_inputs(x: Tensor, y: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    return (x * y * w).sum(-1).sin().mean(), (x - y * w).sum(-1).square().mean()


def detaching_each_other(x: Tensor, y: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    first, second = (x * w).sum(-1).tanh(), (y * w).sum(-1).tanh()
    return (first * second.detach()).mean(), (second * first.detach()).mean()


LOSSES = [apart, sharing_a_weight, sharing_all_inputs, detaching_each_other]


def one_after_another(program, leaves):
    leaves = [t.detach().requires_grad_() for t in leaves]
    for loss in program(*leaves):
        loss.backward()
    return [t.grad for t in leaves]


@pytest.mark.parametrize("program", LOSSES)
def test_losses_may_be_differentiated_one_after_another(program):
    leaves = leaf(4, 20), leaf(4, 20), leaf(20)
    with counting() as counts:
        assert_same(one_after_another(optimized(program), leaves), one_after_another(program, leaves))
    assert counts.launches > 0 and counts.fallbacks == 0


def test_losses_may_share_a_16_bit_weight():
    leaves = [leaf(*shape, dtype=torch.bfloat16) for shape in [(4, 20), (4, 20), (20,)]]
    assert_same(one_after_another(optimized(sharing_a_weight), leaves), one_after_another(sharing_a_weight, leaves))


@pytest.mark.parametrize("program", [sharing_a_weight, sharing_all_inputs])
def test_each_loss_is_freed_by_its_own_backward(program):
    first, second = optimized(program)(leaf(4, 20), leaf(4, 20), leaf(20))
    second.backward(retain_graph=True)
    first.backward()
    second.backward()
    for loss in (first, second):
        with pytest.raises(RuntimeError, match="backward through the graph a second time"):
            loss.backward()


@pytest.mark.parametrize("program", [sharing_a_weight, sharing_all_inputs, detaching_each_other])
def test_second_derivatives_of_each_loss_are_eagers(program):
    def penalties(function):
        found = []
        for loss in function(*leaves):
            (gradient,) = torch.autograd.grad(loss, leaves[2], create_graph=True)
            found.append(torch.autograd.grad(gradient.square().sum(), leaves, allow_unused=True))
        return found

    leaves = leaf(4, 20), leaf(4, 20), leaf(20)
    torch.testing.assert_close(penalties(optimized(program)), penalties(program))


def test_a_saved_view_that_two_losses_share_ties_neither_to_the_other():
    def rows(h: Tensor, v: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        last = h[-1]
        return (last * v).sin().sum(), (last * w).cos().sum()

    def penalties(function):
        found = []
        for loss in function(leaves[0] + 1, *leaves[1:]):
            (gradient,) = torch.autograd.grad(loss, leaves[0], create_graph=True)
            found.append(torch.autograd.grad(gradient.square().sum(), leaves, allow_unused=True))
        return found

    leaves = leaf(30, 20), leaf(20), leaf(20)
    torch.testing.assert_close(penalties(optimized(rows)), penalties(rows))


def heads(x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    return (x * w).sin() * 2, (x + 1).exp()


class Identity(torch.autograd.Function):
    """Is given zeros for a gradient that is undefined."""

    @staticmethod
    def forward(ctx, w):
        return w.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def test_an_unused_result_does_not_reach_its_parameters():
    fused, x, w = optimized(heads), leaf(4, 5), leaf(5)
    calls = []
    w.register_hook(calls.append)
    with counting() as counts:
        fused(x, w)[1].sum().backward()
    fused(x, Identity.apply(w))[1].sum().backward()
    assert calls == [] and w.grad is None
    assert counts.launches == 2  # forward is still one kernel


def test_results_of_the_same_inputs_share_their_backward_kernel():
    def thirds(x: Tensor) -> list[Tensor]:
        first, second, third = x.chunk(3, 1)
        return [first.sin(), second.cos(), third * 2]

    x = leaf(4, 24)
    results = optimized(thirds)(x)
    seeds = [torch.randn_like(result) for result in results]
    with counting() as counts:
        assert_same(torch.autograd.grad(results, x, seeds), torch.autograd.grad(thirds(x), x, seeds))
    assert counts.launches == 1


def test_only_the_saved_tensors_of_the_loss_at_hand_are_unpacked():
    unpacked = []
    with saved_tensors_hooks(lambda t: t.detach(), lambda t: unpacked.append(t.data_ptr()) or t):
        losses = optimized(sharing_all_inputs)(leaf(4, 20), leaf(4, 20), leaf(20))
    losses[0].backward()
    first = set(unpacked)
    losses[1].backward()
    assert len(set(unpacked) - first) == 1


def test_nodes_that_save_each_others_results_hold_no_cycle():
    def crossed(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        first, second = x.sum(-1), y.sum(-1)
        return first.sin() * second.detach(), second.sin() * first.detach()

    x = leaf(4, 20)
    watched = weakref.ref(x)
    results = optimized(crossed)(x, leaf(4, 20))
    del x, results
    gc.collect()
    assert watched() is None
