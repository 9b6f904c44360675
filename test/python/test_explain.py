"""stats, compute_contiguity, explain and the version."""

import inspect
import re

import pytest
import torch
import torch.nn.functional as F
from graphs import warm_graph
from support import DEVICE, counting, environment, script
from torch import Tensor, nn

import tsfuser


def two_groups(a: Tensor, b: Tensor) -> Tensor:
    h = a.sin() + b
    ordered = h.msort()
    return ordered.exp().sum(-1)


@pytest.fixture
def pair(device):
    return torch.randn(4, 128, device=device), torch.randn(4, 128, device=device)


def test_the_version_has_three_numbers():
    assert tsfuser.version() == tsfuser.__version__
    assert re.fullmatch(r"\d+\.\d+\.\d+", tsfuser.version())


def test_stats_count_launches_and_fallbacks(pair):
    optimized = tsfuser.optimize(script(two_groups))
    with counting() as fused:
        optimized(*pair)
    with counting() as unfused:
        optimized(*(t.to("meta") for t in pair))
    assert (fused.launches, fused.fallbacks, unfused.launches, unfused.fallbacks) == (2, 0, 0, 2)


@pytest.mark.parametrize(
    ("sizes", "strides", "flags"),
    [
        ((4, 10, 3), (3, 0, 1), [True, None, True]),
        ((8, 10, 5), (5, 0, 1), [True, None, True]),
        ((4, 1, 6), (3999996, 999999, 1), [False, None, True]),
        ((4, 1), (1, 1), [True, None]),
        ((3, 4), (1, 3), [False, False]),
        ((), (), []),
    ],
)
def test_contiguity_skips_broadcast_axes(sizes, strides, flags):
    assert tsfuser.compute_contiguity(sizes, strides) == flags


def test_contiguity_needs_a_stride_for_each_size():
    with pytest.raises(ValueError, match="2 sizes but 1 strides"):
        tsfuser.compute_contiguity([2, 3], [1])


@pytest.mark.parametrize(("shape", "dtype", "width"), [((4, 10, 3), torch.float32, 4), ((8, 10, 5), torch.float16, 8)])
def test_an_expanded_operand_does_not_narrow_the_vectors(device, shape, dtype, width):
    def scale(a: Tensor, b: Tensor) -> Tensor:
        return a * b + 1

    dense = torch.randn(shape, device=device).to(dtype)
    (kernel,) = tsfuser.explain(scale, dense[:, :1].contiguous().expand(shape), dense).kernels
    assert kernel.vector_width == width


@pytest.mark.parametrize("prepare", [lambda f: f, script, lambda f: tsfuser.optimize(script(f))])
def test_groups_kernels_and_unfused_ops_are_told(pair, prepare):
    explanation = tsfuser.explain(prepare(two_groups), pair[0], b=pair[1])
    assert [group.ops for group in explanation.groups] == [["aten::sin", "aten::add"], ["aten::exp", "aten::sum"]]
    assert explanation.kernels == [kernel for group in explanation.groups for kernel in group.kernels]
    first, second = explanation.kernels
    assert first.scheduler != second.scheduler
    assert "sin" in first.name
    assert f"{first.name}(" in first.source
    assert len(first.grid) == len(first.block) == 3
    assert first.bytes_moved == 3 * pair[0].nbytes
    (sort,) = explanation.unfused
    assert (sort.op, sort.file, sort.line) == ("aten::msort", __file__, inspect.getsourcelines(two_groups)[1] + 2)
    assert sort.source == "ordered = h.msort()"
    assert "no fused form" in sort.reason


def test_a_function_that_has_run_is_explained_for_the_arguments_given(pair):
    scripted = script(two_groups)
    with tsfuser.enabled(False):
        warm_graph(scripted, *pair)
    assert len(tsfuser.explain(scripted, *pair).kernels) == 2


@pytest.mark.parametrize("trace", [False, True])
def test_the_line_is_the_users_own_and_not_torchs(pair, trace):
    def lone(a: Tensor) -> Tensor:
        return F.relu(a)

    (relu,) = tsfuser.explain(torch.jit.trace(lone, pair[0]) if trace else lone, pair[0]).unfused
    assert relu.source == "return F.relu(a)"
    assert "alone" in relu.reason


def reasons(*arguments):
    return {op.reason for op in tsfuser.explain(*arguments).unfused if op.op == "aten::sin"}


def test_each_reason_names_its_cause(pair):
    with tsfuser.enabled(False):
        assert reasons(two_groups, *pair) == {"tsfuser is switched off"}
    with environment(TSFUSER_EMULATE=0):
        assert "TSFUSER_EMULATE" in reasons(two_groups, *(t.cpu() for t in pair)).pop()
    assert "MetaFloat" in reasons(tsfuser.optimize(script(two_groups)), *(t.to("meta") for t in pair)).pop()


def test_an_op_that_stock_autodiff_hides_points_to_optimize(pair):
    def centred(a: Tensor) -> Tensor:
        return a - a.sum(-1, keepdim=True)

    unfused = tsfuser.explain(centred, pair[0].requires_grad_()).unfused
    assert any(op.op == "aten::sum" and "see tsfuser.optimize" in op.reason for op in unfused)


def test_an_op_that_optimize_left_out_is_not_blamed_on_autodiff(pair):
    def selected(a: Tensor) -> Tensor:
        return (a.sin() + 1).msort()[0]

    unfused = tsfuser.explain(tsfuser.optimize(script(selected)), pair[0].requires_grad_()).unfused
    assert "only a view" in {op.op: op.reason for op in unfused}["aten::select"]


def test_arguments_modules_and_generators_are_left_as_they_were(pair, device):
    network = torch.jit.script(nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(128), nn.Dropout()).to(device))
    x, state = pair[0].clone(), {name: value.clone() for name, value in network.state_dict().items()}
    torch.manual_seed(1)
    with torch.no_grad():
        assert tsfuser.explain(network, x).kernels
    drawn = torch.rand(3, device=device)
    torch.manual_seed(1)
    assert torch.equal(drawn, torch.rand(3, device=device))
    assert torch.equal(x, pair[0])
    assert x._version == 0
    torch.testing.assert_close(dict(network.state_dict()), state)


def test_the_hooks_of_the_outermost_module_run(pair):
    def before(module, arguments: tuple[Tensor]) -> tuple[Tensor]:
        return (arguments[0].sin() + 1,)

    def after(module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
        return output.cos() + 1

    module = nn.Softmax(-1)
    module.register_forward_pre_hook(before)
    module.register_forward_hook(after)
    groups = tsfuser.explain(module, pair[0]).groups
    assert [group.ops[0] for group in groups] == ["aten::sin", "aten::softmax", "aten::cos"]
    assert all(group.kernels for group in groups)


def test_it_prints_as_text_and_as_html(pair):
    explanation = tsfuser.explain(two_groups, *pair)
    text, page = str(explanation), explanation._repr_html_()
    assert text.startswith("2 groups, 2 kernels, 1 op unfused")
    for shown in (explanation.kernels[0].name, "registers", "6 KiB", "aten::msort", "h.msort()"):
        assert shown in text
        assert shown in page
    assert "Global&lt;" in page


def perceptron(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    h = (x @ first).tanh()
    h = F.linear(h, second)
    return h.sin() * 2


@pytest.fixture
def factors(device):
    return [torch.randn(shape, device=device) for shape in ((4, 40), (40, 24), (20, 24))]


def optimized(program):
    return tsfuser.optimize(script(program))


@pytest.mark.parametrize("trace", [False, True])
def test_library_steps_are_told_in_order_with_the_kernels(factors, trace):
    told = tsfuser.explain(torch.jit.trace(perceptron, factors) if trace else perceptron, *factors)
    (group,) = told.groups
    first, tanh, second, sin = group.steps
    assert ([tanh, sin], [first, second]) == (told.kernels, told.library_steps)
    assert (first.name, first.op, first.source) == ("mm", "aten::matmul", "h = (x @ first).tanh()")
    assert (second.op, second.source) == ("aten::linear", "h = F.linear(h, second)")
    assert (second.operand_sizes, second.bytes_moved) == (((4, 24), (24, 20)), 4 * (96 + 480 + 80))
    assert (told.waits, told.backward) == ([], None)
    assert str(told).startswith("1 group, 2 kernels, 0 ops unfused, 2 library steps, 1 group replayed")
    assert "4x24, 24x20" in str(told)


def test_alike_groups_share_their_kernels_and_keep_their_own_lines(factors, capfd):
    def twice(x: Tensor, y: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        first = (x @ w).tanh()
        torch.manual_seed(0)
        second = (y @ w).tanh()
        return first, second

    with environment(TSFUSER_DUMP="cuda_kernel"):
        told = tsfuser.explain(optimized(twice), factors[0], -factors[0], factors[0].T @ factors[0])
    assert [step.source.split()[0] for step in told.library_steps] == ["first", "second"]
    assert capfd.readouterr().out.count(told.kernels[1].source) == 1


def test_each_wait_is_told_as_often_as_it_happens(pair):
    def impatient(a: Tensor, mask: Tensor) -> Tensor:
        picked = (a.sin() * 2)[mask]
        for _ in range(a.size(0)):
            picked = picked * float(picked.sum())
        if a.size(0) == 0:
            picked = picked.nonzero()
        return picked

    for program in (script(impatient), optimized(impatient)):
        told = tsfuser.explain(program, pair[0], pair[1] > 0)
        assert [(wait.op, wait.source) for wait in told.waits] == [
            ("aten::index", "picked = (a.sin() * 2)[mask]"),
            *[("aten::item", "picked = picked * float(picked.sum())")] * 4,
        ]
        assert "depends on a tensor's values" in told.waits[0].reason
        assert "5 waits" in str(told)


def test_an_index_of_integers_is_no_wait(pair, device):
    def pick(a: Tensor, index: Tensor) -> Tensor:
        return a[index]

    with tsfuser.enabled(False):
        told = tsfuser.explain(pick, pair[0], torch.arange(2, device=device))
    assert ([cost.name for cost in told.costs], told.waits) == (["aten::index"], [])


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_a_copy_to_the_host_is_a_wait(pair):
    def fetch(a: Tensor) -> Tensor:
        return (a.sin() * 2).cpu()

    (wait,) = tsfuser.explain(fetch, pair[0]).waits
    assert "between the host and the device" in wait.reason


def noisy(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return F.dropout(perceptron(x, first, second), 0.5, True)


def short(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (x @ first).tanh()


def recurrent(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    for step in range(x.size(0)):
        x = ((x @ first + step * 0.5).tanh() @ first.t()).sin()
    return x


@pytest.mark.parametrize(
    ("program", "variables", "reason"),
    [
        (perceptron, {}, ""),
        (perceptron, {"TSFUSER_REPLAY": 0}, "TSFUSER_REPLAY"),
        (noisy, {}, "random numbers"),
        (short, {}, "too few steps"),
        (recurrent, {}, "number that it takes keeps changing"),
    ],
)
def test_what_is_told_of_replay_comes_true(factors, program, variables, reason):
    fused = optimized(program)
    with environment(TSFUSER_REPLAY_THREADS=1, **variables):
        with counting() as explaining:
            groups = tsfuser.explain(fused, *factors).groups
        with counting() as calling:
            for _ in range(6):
                fused(*factors)
    assert groups
    assert all(reason in group.replay_reason and group.replays == (not reason) for group in groups)
    assert (explaining.captures, calling.replays > 0) == (0, not reason)


def test_the_backward_pass_is_told_and_no_gradient_changes(device):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(40, 24)

        def forward(self, x):
            h = self.linear(x).tanh()
            return F.pdist(h)

    fused, x = optimized(Network().to(device)), torch.randn(20, 40, device=device, requires_grad=True)
    heard = []
    for tensor in (x, *fused.parameters()):
        tensor.register_hook(heard.append)
    told = tsfuser.explain(fused, x)
    assert (heard, [tensor.grad for tensor in (x, *fused.parameters())]) == ([], [None] * 3)
    (forward,), (backward,) = told.groups, told.backward.groups
    assert (backward.is_backward, backward.ops, backward.line) == (True, forward.ops, forward.line)
    assert [(step.name, step.source) for step in told.backward.library_steps] == [
        ("mm", "h = self.linear(x).tanh()")
    ] * 2
    (distances,) = told.backward.unfused
    assert (distances.op, distances.source) == ("aten::_pdist_backward", "return F.pdist(h)")
    assert "PdistBackward" in distances.reason
    assert "Backward: 1 group" in str(told)
    loss = fused(x).sum()
    with counting() as counts:
        loss.backward()
    assert len(told.backward.kernels) == counts.launches > 0
    with torch.no_grad():
        assert tsfuser.explain(fused, x).backward is None


def test_the_backward_pass_that_torchscript_derives_is_told(pair):
    def gated(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).tanh() * a

    told = tsfuser.explain(gated, *(t.requires_grad_() for t in pair))
    assert told.kernels
    assert told.backward.kernels == [kernel for group in told.backward.groups for kernel in group.kernels] != []


def test_a_backward_pass_inside_the_call_is_among_its_groups(pair):
    def forces(a: Tensor) -> Tensor:
        (gradient,) = torch.autograd.grad([(a.sin() * a).sum()], [a], create_graph=True)
        assert gradient is not None
        return gradient

    told = tsfuser.explain(optimized(forces), pair[0].requires_grad_())
    assert [group.is_backward for group in told.groups] == [False, True]
    assert [group.ops for group in told.backward.groups] == [told.groups[0].ops]


def test_an_error_in_the_backward_pass_is_told_and_not_raised(pair):
    def spoilt(a: Tensor) -> Tensor:
        return torch.special.erfcx(a).mul_(2)

    told = tsfuser.explain(spoilt, pair[0].requires_grad_())
    assert told.backward is None
    assert "modified by an inplace operation" in told.backward_error


def test_the_copy_of_a_large_model_is_split_as_the_model_is(device):
    layers = nn.Sequential(nn.Linear(2600, 2600), nn.Tanh(), nn.Linear(2600, 2600)).to(device)
    unfused = tsfuser.explain(optimized(layers), torch.randn(20, 2600, device=device)).unfused
    assert ["many parameters" in op.reason for op in unfused if op.op == "aten::linear"] == [True]


def test_a_large_call_starts_with_what_costs_most(pair):
    def many(a: Tensor) -> Tensor:
        for _ in range(a.size(0)):
            a = a.msort()
        a = a.cummax(0)[0].cummin(0)[0].sort()[0].topk(64)[0].renorm(2, 0, 1.0).kthvalue(1, 0, True)[0]
        return (a.median(0, True)[0].mode(0, True)[0].nanmedian(0, True)[0].sin() * 2).diag_embed()

    told = tsfuser.explain(many, pair[0])
    top = told.costs[0]
    assert (top.kind, top.name, top.times, top.source) == ("unfused op", "aten::msort", 4, "a = a.msort()")
    assert top.bytes_moved == 4 * 2 * pair[0].nbytes
    assert told.costs == sorted(told.costs, key=lambda cost: -cost.microseconds)
    ranking = str(told).split("\n\n")[1].splitlines()
    assert (ranking[0], "aten::msort" in ranking[2], len(ranking)) == ("Costliest, by estimate", True, 12)


def test_kernels_show_in_the_profiler(pair):
    optimized = tsfuser.optimize(script(two_groups))
    names = {kernel.name for kernel in tsfuser.explain(optimized, *pair).kernels}
    with torch.profiler.profile() as profile:
        optimized(*pair).cpu()
    assert names <= {event.name for event in profile.events()}
