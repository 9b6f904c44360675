"""With `import tsfuser` alone, both halves of TorchScript's differentiable graphs fuse."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_same, counting, script

WARM_UP_STEPS = 4  # each half is profiled before it is optimised
FREE_OPS = {"aten::empty", "aten::empty_strided", "aten::as_strided", "aten::detach", "aten::size", "aten::numel"}


def gelu_and_layer_norm(x, weight, bias):
    return F.layer_norm(F.gelu(x + bias), [8], weight, bias) * x


def softmaxes(x, weight, bias):
    return torch.softmax(x * weight + bias, -1).sqrt() + torch.log_softmax(x, 1)


def batch_norm(x, weight, bias):
    return F.batch_norm(x * 2, None, None, weight, bias, True).relu() + x


def statistics(x, weight, bias):
    return (x - x.mean()).pow(2) / (x.var() + weight * weight) + torch.where(x > 0, F.silu(x).clamp(min=0.1), bias)


def step(function, arguments, seed):
    result = function(*arguments)
    return result, *torch.autograd.grad(result, arguments, seed)


@pytest.mark.parametrize("program", [gelu_and_layer_norm, softmaxes, batch_norm, statistics])
def test_a_step_leaves_no_kernel_to_pytorch(program):
    arguments = [torch.randn(s, dtype=torch.float64, device=DEVICE, requires_grad=True) for s in ((6, 8), 8, 8)]
    scripted, seed = script(program), torch.randn_like(arguments[0])
    for _ in range(WARM_UP_STEPS):
        step(scripted, arguments, seed)
    with counting() as counts, torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        got = step(scripted, arguments, seed)
    assert counts.launches >= 2 and counts.fallbacks == 0
    assert {event.name for event in profile.events() if event.name.startswith("aten::")} <= FREE_OPS
    assert_same(got, step(program, arguments, seed), rtol=1e-9, atol=1e-9)


def test_the_backward_half_of_dropout_uses_the_mask_that_was_saved():
    def dropped(x, gain):
        return F.dropout(x * gain, 0.5, True) * gain

    scripted, ones = script(dropped), torch.ones(64, 8, device=DEVICE)
    arguments = ones.clone().requires_grad_(), ones.clone().requires_grad_()
    for _ in range(WARM_UP_STEPS + 1):
        with counting() as counts:
            result, *gradients = step(scripted, arguments, ones)
        assert_same(gradients, [result, 2 * result], exact=True)
    assert counts.launches == 2 and counts.fallbacks == 0
