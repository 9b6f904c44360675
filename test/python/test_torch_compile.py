"""torch.compile with tsfuser's back end."""

import copy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, copy_of, counting, environment, run_python, unfused_reasons
from torch import nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import tsfuser


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def compiled(program, **options):
    return torch.compile(program, backend="tsfuser", **{"fullgraph": True} | options)


def with_gradients(program, arguments):
    """The results, the arguments afterwards, and the gradients of those that need them."""
    arguments = copy_of(arguments)
    results = program(*arguments)
    leaves = [t for t in tree_leaves(arguments) if getattr(t, "requires_grad", False)]
    ends = [t for t in tree_leaves(results) if getattr(t, "requires_grad", False)]
    gradients = torch.autograd.grad(sum(t.float().sin().sum() for t in ends), leaves, allow_unused=True) if ends else []
    return results, arguments, [g if g is None else g.contiguous() for g in gradients], len(ends)


def assert_like_eager(program, *arguments, fused=None, **tolerances):
    """Returns the number of kernels that were launched, which is not 0."""
    with counting() as counts:
        got = with_gradients(compiled(program) if fused is None else fused, arguments)
    assert_same(got, with_gradients(program, arguments), **tolerances)
    assert counts.launches > 0
    return counts.launches


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm, self.head = nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(F.gelu(self.norm(self.convolution(x))).mean(-1))


def test_a_normalisation_is_one_kernel(device):
    def rms_norm(x, weight):
        return weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

    assert assert_like_eager(rms_norm, torch.randn(5, 8, device=device), torch.randn(8, device=device)) == 1


def test_a_model_trains_with_eagers_losses_and_statistics(device):
    def train(model, forward):
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
        for x in batches:
            optimizer.zero_grad()
            losses.append(forward(x).square().mean())
            losses[-1].backward()
            optimizer.step()
        return losses, list(model.state_dict().values())

    batches, eager = torch.randn(3, 5, 3, 8, device=device), Block().to(device)
    own = copy.deepcopy(eager)
    with counting() as counts:
        got = train(own, compiled(own))
    assert_same(got, train(eager, eager), rtol=1e-4, atol=1e-4)
    assert counts.launches > 0


def test_second_derivatives_are_fused(device):
    def energy(positions, first, second):
        return torch.exp(-(positions[second] - positions[first]).norm(dim=-1)).sum()

    def train_on_forces(function):
        (forces,) = torch.autograd.grad(function(positions, first, (first + 1) % 6), positions, create_graph=True)
        with counting() as counts:
            return forces, torch.autograd.grad(forces.square().sum(), positions), counts

    positions, first = torch.randn(6, 3, device=device, requires_grad=True), torch.randint(6, (20,), device=device)
    *got, counts = train_on_forces(compiled(energy))
    assert_same(got, train_on_forces(energy)[:2])
    assert counts.launches > 0


def test_dynamic_sizes_and_numbers_need_no_new_graph(device):
    def halves(x, gain, shift):
        rows = x.shape[0]
        h = x.reshape(rows * 2, -1)[: rows // 2 + shift] / rows**0.5 * gain
        return h + torch.arange(h.size(0), device=x.device)[:, None], x.size(), max(rows, 7) % 4

    fused = compiled(halves, dynamic=True)
    assert_like_eager(halves, torch.randn(9, 6, device=device), 1.5, 2, fused=fused)
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows, gain, shift in ((10, 2.5, 3), (13, -1.0, 4)):
            assert_like_eager(halves, torch.randn(rows, 6, device=device), gain, shift, fused=fused)


def test_writes_reach_arguments_and_results_alias_them(device):
    def update(state, row, index):
        state[1:, 0] = 3
        state[0] += row.exp()
        state[index] *= 2
        fresh = torch.tensor([1.0, 2.0], device=state.device)
        fresh += row[:2]
        return state.mul_(2).t(), fresh, torch.ones(2, device=state.device) * 2

    arguments = torch.randn(3, 4, device=device), torch.randn(4, device=device), torch.tensor([2, 0], device=device)
    fused = compiled(update)
    for _ in range(2):
        assert_like_eager(update, *arguments, fused=fused)
        view, *made = fused(*arguments)
        assert view._base is arguments[0]
        for tensor in made:
            tensor.zero_()  # no later call may see this


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(4))

    def forward(self, x):
        x = x.sin() * 2
        for layer in self.layers[:3]:  # this makes a module
            x = layer(x).tanh()
        return x


def test_a_module_is_one_group_that_is_replayed_with_its_current_parameters(device):
    model = Layers().to(device).requires_grad_(False)
    fused, batches = compiled(model), torch.randn(12, 4, 64, device=device)
    assert len(tsfuser.explain(fused, batches[0]).groups) == 1
    with environment(TSFUSER_REPLAY_THREADS=1):
        for change in (lambda layer: layer.weight.neg_(), lambda layer: setattr(layer.bias, "data", layer.bias + 1)):
            with counting() as counts:
                for x in batches:
                    assert_like_eager(model, x, fused=fused, rtol=1e-3, atol=1e-3)
            assert counts.replays > 0
            change(model.layers[1])
            assert_like_eager(model, x, fused=fused, rtol=1e-3, atol=1e-3)


def test_only_a_modules_own_convolution_bias_joins_the_work_after_it(device):
    def given(x, weight, bias):
        return F.conv1d(x, weight, bias).relu() * 2

    def ops(program, *arguments):
        assert_like_eager(program, *arguments, rtol=1e-3, atol=1e-3)
        return {op for group in tsfuser.explain(compiled(program), *arguments).groups for op in group.ops}

    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.ReLU(), nn.Tanh()).to(device)
    x = torch.randn(2, 3, 8, device=device, requires_grad=True)
    assert "aten::add" in ops(model, x)
    assert "aten::add" not in ops(given, x, *(parameter.detach() for parameter in model.parameters()))


class Bilinear(nn.Module):
    def __init__(self, coefficient):
        super().__init__()
        self.register_buffer("table", coefficient * (torch.rand(3, 20, 18) < 0.15))

    def forward(self, x, y):
        return torch.einsum("ijk,eui,ej->euk", self.table, x, y).sin()


def test_a_buffer_is_a_table_until_another_module_runs_the_same_graph(device):
    arguments = [torch.randn(shape, device=device, requires_grad=True) for shape in ((7, 24, 3), (7, 20))]
    first, second = Bilinear(0.75).to(device), Bilinear(0.625).to(device)
    fused = compiled(first)
    assert_like_eager(first, *arguments, fused=fused, rtol=1e-4, atol=1e-4)
    assert any("0.75" in kernel.source for kernel in tsfuser.explain(fused, *arguments).kernels)
    with torch.compiler.set_stance("fail_on_recompile"):
        for model in (second, first):
            assert_like_eager(model, *arguments, rtol=1e-4, atol=1e-4)


def test_a_graph_may_have_no_inputs_or_no_results(device):
    def ramp():
        return torch.arange(4, device=device).sin() * 2

    def decay(state):
        state.mul_(0.5).add_(1)

    assert_like_eager(ramp)
    assert_like_eager(decay, torch.randn(4, device=device))


def test_a_change_of_shape_in_place_is_made_once(device):
    def lift(x):
        h = x.sin() + 1
        h.unsqueeze_(0)
        h.transpose_(0, 1)
        return h.cos() * 2

    assert_like_eager(lift, torch.randn(3, 4, device=device))


def test_bools_and_leading_numbers_promote_as_in_eager(device):
    def mix(x):
        mask = (x > 0).masked_fill(x < -1, True)
        return mask + True, mask * 2, torch.full((2,), True, device=x.device), 7 // (x.abs() + 1), torch.sub(1, x.exp())

    assert_like_eager(mix, torch.randn(9, device=device))


def test_regions_keep_their_grad_mode_and_autocast(device):
    def layer(x, weight):
        with torch.no_grad():
            centre, same = (x * 2).mean(0), x.contiguous()
        with torch.autocast(device, torch.bfloat16):
            h = F.linear(x - centre, weight).tanh()
            with torch.autocast(device, enabled=False):
                exact = (x @ weight).sin()
        return h * 2, exact, centre, same.exp() + 1

    arguments = [torch.randn(4, 4, device=device, requires_grad=True) for _ in range(2)]
    assert_like_eager(layer, *arguments, rtol=3e-2, atol=6e-2)
    assert torch.is_grad_enabled()
    assert not torch.is_autocast_enabled(device)


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_block_whose_mode_makes_no_difference_does_not_end_a_group(device, is_trained):
    def rotate(x, frequencies):
        x = x * 2
        with torch.no_grad(), torch.autocast(device, enabled=False):
            angles = torch.arange(len(x), device=device)[:, None] * frequencies
        return x * angles.cos()

    arguments = torch.randn(5, 8, device=device, requires_grad=is_trained), torch.randn(8, device=device)
    fused = compiled(rotate)
    assert assert_like_eager(rotate, *arguments, fused=fused) == 1 + is_trained
    assert_like_eager(rotate, arguments[0], arguments[1].requires_grad_(), fused=fused)
    assert torch.is_grad_enabled()


def test_a_block_that_turns_autocast_off_shields_its_ops_from_the_callers(device):
    def product(x):
        with torch.autocast(device, enabled=False):
            return (x @ x).sin()

    fused, x = compiled(product), torch.randn(32, 32, device=device)
    for is_on in False, True:
        with torch.autocast(device, torch.bfloat16, enabled=is_on):
            assert_like_eager(product, x, fused=fused)


def test_no_grad_holds_across_a_graph_break_and_around_enable_grad(device):
    def layer(x, fixed):
        with torch.no_grad():
            scale = fixed.exp() + 1
            with torch.enable_grad():
                recorded = (x * scale).sin()
            shift = fixed.cos() * 2
            torch._dynamo.graph_break()
            unrecorded = x * shift + 1
        return recorded, unrecorded

    arguments = torch.randn(9, device=device, requires_grad=True), torch.randn(9, device=device)
    fused = compiled(layer, fullgraph=False)
    assert_like_eager(layer, *arguments, fused=fused)
    assert [result.requires_grad for result in fused(*arguments)] == [True, False]


def test_inference_mode_fuses(device):
    with torch.inference_mode():
        assert_like_eager(Block().to(device).eval(), torch.randn(2, 3, 8, device=device))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -3 * gradient


@torch.compiler.allow_in_graph
def reversed_unseen(x):
    return Reversed.apply(x)


@torch.library.custom_op("tsfuser_tests::bump", mutates_args=["counter"])
def bump(counter: torch.Tensor) -> None:
    counter += 1


def with_function(x):
    return Reversed.apply(x.sin() * 2).cos() + reversed_unseen(x)


def with_custom_op(x):
    counter = x.detach().sin() * 2
    before = counter + 1
    bump(counter)
    return counter * before + x


def with_branch(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.detach().exp() * 2,)) * x + 1


def with_data(x):
    return x.sin() * x.data + x.T.sum()


def with_transform(x):
    return torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(x.exp() * 2) * x + 1


def with_checkpoint(x):
    return checkpoint(lambda t: t.sin().exp(), x * 2 + 1, use_reentrant=False).tanh() * x


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (with_function, "autograd.Function"),
        (with_custom_op, "custom op"),
        (with_branch, "higher-order op"),
        (with_data, "more than call ATen ops"),
        (with_transform, "dense tensors"),
        (with_checkpoint, "higher-order op"),
    ],
)
def test_what_cannot_be_taken_runs_in_pytorch_between_kernels(program, reason, device):
    x, fused = torch.randn(3, 4, device=device, requires_grad=True), compiled(program)
    assert_like_eager(program, x, fused=fused, rtol=1e-4, atol=1e-4)
    assert any(reason in text for text in unfused_reasons(fused, x).values())


def test_a_tensor_subclass_runs_in_pytorch(device):
    from torch.testing._internal.two_tensor import TwoTensor

    def blend(pair, x):
        return pair.sin() * 2, x.sin() * 2

    x, fused = torch.randn(3, device=device), compiled(blend)
    with counting() as counts:
        pair, plain = fused(TwoTensor(x, x + 1), x)
    assert_same((pair.a, pair.b, plain), (x.sin() * 2, (x + 1).sin() * 2, x.sin() * 2))
    assert counts.launches == 1
    assert "subclass" in unfused_reasons(fused, TwoTensor(x, x + 1), x)["sin"]


def test_the_gradient_of_an_intermediate_is_whole_across_a_graph_break(device):
    def forces(x):
        h = x.sin() * 2
        energy = (h.exp() * h).sum()
        torch._dynamo.graph_break()
        (gradient,) = torch.autograd.grad(energy + h.sum(), h, create_graph=True)
        return gradient.tanh() * x

    x = torch.randn(5, device=device, requires_grad=True)
    assert_like_eager(forces, x, fused=compiled(forces, fullgraph=False), rtol=1e-4, atol=1e-4)


def test_a_hook_and_the_caller_get_the_whole_gradient_of_an_intermediate(device):
    def hooked(x):
        h = x.sin() * 2
        g = h.exp() * h
        h.register_hook(lambda gradient: gradient * 5)
        return g, g.tanh() * g

    def with_inner_gradient(function):
        def run(x):
            g, result = function(x)
            return result, torch.autograd.grad(result.sum(), g, retain_graph=True)

        return run

    x = torch.randn(5, device=device, requires_grad=True)
    fused = with_inner_gradient(compiled(hooked))
    assert_like_eager(with_inner_gradient(hooked), x, fused=fused, rtol=1e-4, atol=1e-4)


def test_a_checkpoint_around_a_compiled_function_may_stop_early(device):
    def block(x):
        return (x.sin() * x).sort().values

    x, fused = torch.randn(5, device=device, requires_grad=True), compiled(block)
    assert_like_eager(block, x, fused=lambda x: checkpoint(fused, x, use_reentrant=False))


def test_sizes_that_depend_on_values_pass_between_groups(device):
    def positives(x):
        chosen = x[x.sin() * 2 > 0]
        return chosen.exp() * (x > 0).sum().item() + 1

    with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        fused = compiled(positives)
        for _ in range(2):
            assert_like_eager(positives, torch.randn(20, device=device), fused=fused)


def test_distributed_data_parallel_gives_eagers_gradients(device):
    from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
    from torch.testing._internal.distributed.fake_pg import FakeStore

    class Stack(nn.ModuleList):
        def forward(self, x):
            for layer in self:
                x = layer(x).tanh() * 2
            return x

    eager = Stack(nn.Linear(512, 512) for _ in range(3)).to(device)
    own, x = copy.deepcopy(eager), torch.randn(2, 512, device=device)
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        # A bucket for each layer has Dynamo divide the graph, and call the back end for each part.
        parallel = nn.parallel.DistributedDataParallel(own, bucket_cap_mb=1)
        parallel.register_comm_hook(None, noop_hook)
        with counting() as counts:
            compiled(parallel, fullgraph=False)(x).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    eager(x).sum().backward()
    assert_same([p.grad for p in own.parameters()], [p.grad for p in eager.parameters()])
    assert counts.launches > 0


@pytest.mark.parametrize("in_place", [False, True])
def test_explain_names_lines_and_leaves_the_module_as_it_was(in_place, device):
    model = Block().to(device)
    if in_place:
        model.compile(backend="tsfuser")
    before = copy.deepcopy(model.state_dict())
    explanation = tsfuser.explain(model if in_place else compiled(model), torch.randn(5, 3, 8, device=device))
    assert explanation.kernels
    assert explanation.backward.kernels
    assert all("self.head(" in group.source for group in explanation.groups)
    assert_same(model.state_dict(), before, exact=True)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_the_settings_of_other_back_ends_get_a_warning(device):
    fused = compiled(F.softsign, mode="max-autotune")
    with pytest.warns(UserWarning, match="ignores torch.compile's mode"):
        assert_like_eager(F.softsign, torch.randn(3, device=device), fused=fused)


COMPILE = """
x = torch.ones(4, device={device!r})
assert torch.equal(torch.compile(lambda x: x * 2 + 1, backend="tsfuser")(x), x * 3)
assert sys.modules["tsfuser"].stats().launches == 1
"""


def test_the_entry_point_needs_no_import(device):
    run_python("-c", "import sys, torch" + COMPILE.format(device=device))


def test_the_import_is_enough_without_the_entry_point_and_does_not_load_dynamo(device, tmp_path):
    (tmp_path / "tsfuser").symlink_to(Path(tsfuser.__file__).parent)
    code = "import sys, torch, tsfuser\nassert 'torch._dynamo' not in sys.modules" + COMPILE.format(device=device)
    run_python("-c", code, PYTHONPATH=tmp_path)


def test_a_compiled_function_runs_on_one_thread_while_another_thread_compiles(device, monkeypatch):
    x, results = torch.randn(5, device=device), []
    ready = compiled(lambda x: x.sin() + 1)
    ready(x)

    def in_the_middle_of_a_trace():
        with ThreadPoolExecutor(1) as pool:
            results.append(pool.submit(ready, x).result())
        return get_proxy_mode()

    monkeypatch.setattr("tsfuser.fx.lowering.get_proxy_mode", in_the_middle_of_a_trace)
    assert_like_eager(lambda y: (y * 2).cos(), x)
    assert_same(results, [x.sin() + 1])
