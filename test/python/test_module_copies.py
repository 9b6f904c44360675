"""What the copy that tsfuser.optimize makes of a module keeps, shares and owns."""

import gc
import io
from collections import deque
from typing import NamedTuple

import pytest
import torch
from support import assert_same, counting
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

import tsfuser


def reloaded(module):
    return torch.jit.load(io.BytesIO(module.save_to_buffer()))


def fused_call(function, *arguments):
    with counting() as counts:
        result = function(*arguments)
    assert (counts.launches > 0, counts.fallbacks) == (True, 0)
    return result


# What the copy keeps


@pytest.fixture
def x(device):
    return torch.randn(4, 5, device=device)


@pytest.fixture
def traced(x):
    return torch.jit.trace(nn.Sequential(nn.LayerNorm(5), nn.GELU()).to(x.device), x)


def test_a_traced_module_keeps_its_forward_hooks_in_order_and_with_their_options(traced, x):
    bare = tsfuser.optimize(traced)
    traced.register_forward_pre_hook(lambda module, args, kwargs: ((args[0].flip(0),), kwargs), with_kwargs=True)
    traced.register_forward_hook(lambda module, args, output: output * 100)
    handle = traced.register_forward_hook(lambda module, args, output: output + 1, prepend=True)
    optimized = tsfuser.optimize(traced)
    handle.remove()
    assert_same(fused_call(optimized, x), (bare(x.flip(0)) + 1) * 100)


def test_a_traced_module_keeps_its_backward_and_state_hooks_at_every_depth(traced, x):
    heard = []
    traced.register_full_backward_pre_hook(lambda module, gradients: (gradients[0] * 0,))
    norm = traced.get_submodule("0")
    norm.register_state_dict_pre_hook(lambda module, *_: heard.append(module))
    norm.register_load_state_dict_pre_hook(lambda module, *_: heard.append(module))
    optimized = tsfuser.optimize(traced)
    optimized.load_state_dict(optimized.state_dict())
    assert heard == [optimized.get_submodule("0")] * 2
    fused_call(optimized, x.requires_grad_()).sum().backward()
    assert not x.grad.any()


def test_a_submodule_of_a_trace_can_be_called_in_the_copy(traced, x):
    assert_same(tsfuser.optimize(traced).get_submodule("1")(x), nn.functional.gelu(x))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        return x.sin() * self.calls


def test_a_frozen_module_may_keep_submodules(x):
    frozen = torch.jit.freeze(torch.jit.script(nn.Sequential(nn.Sequential(Counter())).eval()))
    frozen(x)
    optimized = tsfuser.optimize(frozen)
    assert_same([fused_call(optimized, x), fused_call(optimized, x)], [x.sin() * 2, x.sin() * 3])
    assert_same([fused_call(reloaded(optimized), x), frozen(x)], [x.sin() * 4, x.sin() * 2])


class Legacy(torch.jit.ScriptModule):
    """Only `core` is TorchScript."""

    __jit_unused_properties__ = (*torch.jit.ScriptModule.__jit_unused_properties__, "shift")

    def __init__(self):
        super().__init__()
        self.gain = 2.0
        self.recent = deque([0.0], maxlen=2)
        self.steps = [self.add_shift]

    @torch.jit.script_method
    def core(self, x):
        return (x * self.gain).tanh()

    @property
    def shift(self):
        return self.gain + 1

    def add_shift(self, x):
        return x + self.shift

    def forward(self, x):
        self.recent.append(self.gain)
        return self.steps[0](self.core(x))


def test_a_subclass_keeps_its_class_and_its_python_methods_act_on_the_copy(x):
    original = Legacy()
    original.register_forward_hook(lambda module, args, output: output * module.gain)
    optimized = tsfuser.optimize(original)
    optimized.gain = 3.0
    assert type(optimized) is Legacy
    assert_same(fused_call(optimized, x), ((x * 3).tanh() + 4) * 3)
    assert (list(optimized.recent), list(original.recent)) == ([0, 3], [0])
    assert len(tsfuser.explain(original, x).kernels) == 1
    assert list(original.recent) == [0]


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = nn.Dropout()
        self.gain = 2.0

    @property
    def squared(self) -> float:
        return self.gain**2

    def forward(self, x: Tensor) -> Tensor:
        """Scales x."""
        return x.sin() * self.squared


def test_modes_properties_and_python_attributes_are_kept(x):
    original = torch.jit.script(Scaled())
    original.dropout.eval()
    original.dropout.notes = {"units": ["eV"], "owner": original}
    optimized = tsfuser.optimize(original)
    original.eval()
    original.dropout.notes["units"].clear()
    assert (optimized.training, optimized.dropout.training) == (True, False)
    assert optimized.dropout.notes == {"units": ["eV"], "owner": optimized}
    assert optimized.forward.__doc__ == "Scales x."
    assert [prop.name for prop in optimized._c._properties()] == ["squared"]
    assert_same(fused_call(optimized, x), x.sin() * 4)


class Pair(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Tensor) -> Tensor:
        return self.first(x) + self.second(x)


def test_a_copy_and_its_original_can_be_parts_of_one_module(x):
    original = torch.jit.script(Counter())
    pair = torch.jit.script(Pair(original, tsfuser.optimize(original)))
    for module in (reloaded(pair), tsfuser.optimize(pair), reloaded(tsfuser.optimize(pair))):
        assert_same(fused_call(module, x), x.sin() * 2)


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


class Swappable(nn.Module):
    layer: Layer

    def __init__(self):
        super().__init__()
        self.layer = nn.Tanh()

    def forward(self, x: Tensor) -> Tensor:
        return self.layer.forward(x).sin() * 2


def test_a_submodule_behind_an_interface_can_be_replaced_in_the_copy(x):
    optimized = tsfuser.optimize(torch.jit.script(Swappable()))
    assert_same(fused_call(optimized, x), x.tanh().sin() * 2)
    optimized.layer = torch.jit.script(nn.Sigmoid())
    assert_same(fused_call(optimized, x), x.sigmoid().sin() * 2)


# What the copy owns, and what it shares


@torch.jit.script
class Tally:
    def __init__(self):
        self.count = 0


class Window(NamedTuple):
    sizes: list[int]


class Stream(nn.Module):
    frames: list[Tensor]
    seen: dict[str, list[int]]
    window: Window

    def __init__(self, device):
        super().__init__()
        self.frames = []
        self.seen = {"rows": [0]}
        self.window = Window([0])
        self.tally = Tally()
        self.total = torch.zeros(4, 5, device=device)
        self.first_row = self.total[0]

    def forward(self, x: Tensor):
        self.frames.append(x * 2 + 1)
        self.seen["rows"].append(x.size(0))
        self.window.sizes.append(x.size(1))
        self.tally.count += 1
        self.total.add_(x.sin())
        counts = [len(self.frames), len(self.seen["rows"]), len(self.window.sizes), self.tally.count]
        return counts, self.first_row.clone()


def test_mutable_attributes_are_each_copys_own_at_every_depth(x):
    original = torch.jit.script(nn.Sequential(Stream(x.device)))
    with torch.inference_mode():
        first = tsfuser.optimize(original)
    second = tsfuser.optimize(original)
    for module in (first, second, original):
        assert_same(module(x), ([1, 2, 2, 1], x[0].sin()))
    assert_same(fused_call(first, x), ([2, 3, 3, 2], x[0].sin() * 2))


def test_parameters_are_shared_wherever_they_are_held(x):
    eager = nn.LSTM(5, 3).to(x.device).requires_grad_(False)
    eager.first_row = eager.weight_ih_l0[0]
    original = torch.jit.script(eager)
    optimized = tsfuser.optimize(original)
    for parameter in original.parameters():
        parameter.zero_()
    assert not any(tensor.any() for tensor in (*optimized._flat_weights, optimized.first_row))


def test_a_copy_outlives_its_original(x):
    original = reloaded(torch.jit.script(nn.Sequential(Stream(x.device))))
    optimized = tsfuser.optimize(tsfuser.optimize(original))
    del original
    gc.collect()
    assert_same(getattr(optimized, "0")(x), ([1, 2, 2, 1], x[0].sin()))
    assert_same(fused_call(optimized, x), ([2, 3, 3, 2], x[0].sin() * 2))


def test_a_dropped_copy_leaves_no_code_behind(x):
    original = torch.jit.script(nn.Sequential(Counter()))
    optimized = tsfuser.optimize(original)
    fused_call(optimized, x)
    # A constant lives as long as the graph that holds it.
    constant = torch.ones(3)
    optimized.graph.insertConstant(constant)
    memory = StorageWeakRef(constant.untyped_storage())
    del constant
    assert not memory.expired()
    del optimized
    gc.collect()
    assert memory.expired()


def test_a_script_may_outlive_its_name_for_an_optimized_function(x):
    def make():
        def double_sine(a):
            return a.sin() * 2

        inner = tsfuser.optimize(torch.jit.script(double_sine))

        @torch.jit.script
        def outer(a):
            return inner(a) + 1

        return outer

    outer = make()
    gc.collect()
    assert_same(fused_call(outer, x), x.sin() * 2 + 1)
