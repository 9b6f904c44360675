"""stats, compute_contiguity, explain and the version."""

import inspect
import re

import pytest
import torch
import torch.nn.functional as F
from graphs import warm_graph
from support import counting, environment, script
from torch import Tensor, nn

import tsfuser


def two_groups(a: Tensor, b: Tensor) -> Tensor:
    h = a.sin() + b
    pooled = F.avg_pool1d(h, 2)
    return pooled.exp().sum(-1)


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
    (pool,) = explanation.unfused
    assert (pool.op, pool.file, pool.line) == ("aten::avg_pool1d", __file__, inspect.getsourcelines(two_groups)[1] + 2)
    assert pool.source == "pooled = F.avg_pool1d(h, 2)"
    assert "no fused form" in pool.reason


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
    for shown in (explanation.kernels[0].name, "registers", "6 KiB", "aten::avg_pool1d", "F.avg_pool1d(h, 2)"):
        assert shown in text
        assert shown in page
    assert "Global&lt;" in page


def test_kernels_show_in_the_profiler(pair):
    optimized = tsfuser.optimize(script(two_groups))
    names = {kernel.name for kernel in tsfuser.explain(optimized, *pair).kernels}
    with torch.profiler.profile() as profile:
        optimized(*pair).cpu()
    assert names <= {event.name for event in profile.events()}
