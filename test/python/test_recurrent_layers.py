"""Recurrent cells join a group, and so do whole networks over short sequences."""

import pytest
import torch
from support import DEVICE, assert_fused, assert_same, counting, leaf, normal, unfused_reasons
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import tsfuser

pytestmark = pytest.mark.usefixtures("full_precision")

CELLS = {
    "lstm": nn.LSTMCell,
    "gru": nn.GRUCell,
    "tanh": nn.RNNCell,
    "relu": lambda *sizes, **options: nn.RNNCell(*sizes, nonlinearity="relu", **options),
}


def gradients(module, *arguments):
    loss = sum(result.sin().sum() for result in tree_leaves(module(*arguments)))
    return torch.autograd.grad(loss, [arguments[0], *module.parameters()])


def state_for(module, *sizes, **options):
    """Its rows have gaps between them."""
    parts = normal(sizes[0], 2, sizes[1], **options).unbind(1)
    return parts if isinstance(module, nn.LSTM | nn.LSTMCell) else parts[0]


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize(("has_biases", "dtype"), [(True, torch.float32), (False, torch.bfloat16)])
def test_a_cell_is_one_kernel_after_its_products(kind, has_biases, dtype):
    cell = CELLS[kind](20, 24, bias=has_biases).to(DEVICE, dtype).requires_grad_(False)
    arguments = normal(5, 20, dtype=dtype), state_for(cell, 5, 24, dtype=dtype)
    scripted = torch.jit.script(cell)
    assert_fused(scripted, *arguments, eager=cell)
    assert len(tsfuser.explain(scripted, *arguments).kernels) == 1


@pytest.mark.parametrize("kind", CELLS)
def test_a_cell_has_eagers_gradients(kind):
    cell = CELLS[kind](20, 24).to(DEVICE, torch.float64)
    arguments = leaf(5, 20), state_for(cell, 5, 24, dtype=torch.float64)
    with counting() as counts:
        got = gradients(tsfuser.optimize(torch.jit.script(cell)), *arguments)
    assert counts.launches > 0 and counts.fallbacks == 0
    torch.testing.assert_close(got, gradients(cell, *arguments))


class Network(nn.Module):
    def __init__(self, core):
        super().__init__()
        self.core = core

    def forward(self, x: Tensor):
        return self.core(x.tanh())


ROUTES = {
    "scripted": lambda module, x: torch.jit.script(module),
    "frozen": lambda module, x: torch.jit.freeze(torch.jit.script(module)),
    "traced": lambda module, x: torch.jit.trace(module, x, check_trace=False),
}


@pytest.mark.parametrize(
    ("kind", "options", "route"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True}, "scripted"),
        (nn.LSTM, {"bias": False, "batch_first": True}, "frozen"),
        (nn.GRU, {"num_layers": 2, "batch_first": True, "dropout": 0.5}, "traced"),
        (nn.GRU, {"bidirectional": True, "bias": False}, "frozen"),
        (nn.RNN, {"num_layers": 3}, "scripted"),
        (nn.RNN, {"nonlinearity": "relu", "bidirectional": True}, "traced"),
    ],
)
def test_a_short_sequence_is_unrolled(kind, options, route):
    module, x = Network(kind(20, 24, **options)).to(DEVICE).eval().requires_grad_(False), normal(3, 2, 20)
    fused = ROUTES[route](module, x)
    assert_fused(fused, x, eager=module)
    assert not unfused_reasons(fused, x)


def test_an_unrolled_network_has_eagers_gradients():
    module = Network(nn.LSTM(20, 24, 2)).to(DEVICE, torch.float64)
    x = leaf(2, 5, 20)
    with counting() as counts:
        got = gradients(tsfuser.optimize(torch.jit.script(module)), x)
    assert counts.launches > 0 and counts.fallbacks == 0
    torch.testing.assert_close(got, gradients(module, x))


class Policy(nn.Module):
    """It keeps its state in buffers, and takes one observation at each call."""

    def __init__(self):
        super().__init__()
        self.core = nn.LSTM(20, 24)
        self.head = nn.Linear(24, 18)
        self.register_buffer("output", torch.zeros(1, 1, 24))
        self.register_buffer("memory", torch.zeros(1, 1, 24))

    def forward(self, observation: Tensor) -> Tensor:
        features, (output, memory) = self.core(observation[None], (self.output, self.memory))
        self.output[:] = output
        self.memory[:] = memory
        return self.head(features[0]).tanh()


def test_a_policy_that_keeps_its_state_is_one_group_and_follows_its_weights():
    policy, fused = Policy().to(DEVICE), torch.jit.script(Policy().to(DEVICE))
    with torch.no_grad(), counting() as counts:
        for step in range(8):
            if step % 5 == 0:
                policy.core.weight_hh_l0.normal_(0, 0.2)
                fused.load_state_dict(policy.state_dict())
            observation = normal(1, 20)
            assert_same((fused(observation), fused.memory), (policy(observation), policy.memory))
        assert not unfused_reasons(fused, observation)
    assert counts.launches > 0 and counts.fallbacks == 0


@pytest.mark.parametrize(
    ("options", "shapes", "reason"),
    [
        ({}, [(17, 2)], "too many steps"),
        ({}, [(3, 2), (3, 2), (4, 2)], "steps changes"),
        ({"proj_size": 8}, [(3, 2)], "projections"),
        ({"hidden_size": 512}, [(1, 512)], "it is large"),
    ],
)
def test_other_networks_are_left_to_pytorch(options, shapes, reason):
    module = Network(nn.LSTM(20, **{"hidden_size": 24} | options)).to(DEVICE).requires_grad_(False)
    fused = tsfuser.optimize(torch.jit.script(module))
    with counting() as counts:
        for shape in shapes:
            x = normal(*shape, 20)
            assert_same(fused(x), module(x))
    assert counts.fallbacks == 0 and reason in unfused_reasons(fused, x)["aten::lstm"]


def test_dropout_between_layers_is_drawn_in_training():
    module, x = Network(nn.GRU(20, 24, 2, dropout=0.5)).to(DEVICE).requires_grad_(False), normal(2, 5, 20)
    fused = tsfuser.optimize(torch.jit.script(module))
    assert not torch.equal(fused(x)[0], fused(x)[0])
    assert_fused(fused.eval(), x, eager=module.eval())
