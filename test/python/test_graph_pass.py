"""Which nodes become groups, under each executor and for each kind of program."""

import warnings
from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F
from graphs import nodes_of, outline, programs_of, warm_graph
from support import assert_same, counting, environment, script
from torch import Tensor, nn

import tsfuser


def carved(program):
    return outline(tsfuser.optimize(script(program)).graph)


def blend(a: Tensor, b: Tensor) -> Tensor:
    return torch.tanh(a) * b + a


@contextmanager
def legacy_executor():
    before = torch._C._jit_set_profiling_executor(False)
    try:
        yield
    finally:
        torch._C._jit_set_profiling_executor(before)


@pytest.fixture
def pair(device):
    return torch.randn(4, 4, device=device), torch.randn(4, 4, device=device)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.gain = nn.Parameter(torch.rand(4))

    def forward(self, x):
        return x + torch.tanh(self.linear(x)) * self.gain


# Executors and kinds of program


@pytest.mark.parametrize("trace", [False, True])
def test_three_ops_are_one_kernel(assert_fused, pair, trace):
    assert_fused(blend, *pair, kernels=1, trace=trace)


@pytest.mark.parametrize("prepare", [script, lambda f: tsfuser.optimize(script(f))], ids=["import", "optimize"])
def test_the_legacy_executor_fuses_from_the_first_call(pair, prepare):
    def layers(a: Tensor, b: Tensor) -> Tensor:
        return F.layer_norm(blend(a, b) @ b, [4], b[0], b[1]).add_(a).t()

    with legacy_executor(), counting() as counts:
        assert_same(prepare(layers)(*pair), layers(*pair), atol=1e-4)
    assert counts.launches == 1


@pytest.mark.parametrize("make", ["script", "trace", "freeze"])
def test_modules_fuse(assert_fused, pair, device, make):
    block = Block().to(device).eval()
    with torch.no_grad():
        scripted = torch.jit.trace(block, pair[0]) if make == "trace" else torch.jit.script(block)
        assert_fused(torch.jit.freeze(scripted) if make == "freeze" else scripted, pair[0], kernels=1, eager=block)


def test_inference_mode_fuses(assert_fused, pair):
    with torch.inference_mode():
        assert_fused(blend, *pair, kernels=1)


def test_both_halves_of_a_differentiable_graph_fuse(pair):
    a, b = (t.requires_grad_() for t in pair)
    scripted = script(blend)
    for _ in range(4):
        with counting() as forward:
            result = scripted(a, b)
        with counting() as backward:
            gradients = torch.autograd.grad(result, (a, b), torch.ones_like(a))
    assert (forward.launches, backward.launches) == (1, 1)
    assert_same(gradients, torch.autograd.grad(blend(a, b), (a, b), torch.ones_like(a)))


def test_the_body_of_a_loop_fuses(assert_fused, pair):
    def repeat(a: Tensor, b: Tensor, times: int) -> Tensor:
        for _ in range(times):
            a = torch.tanh(a @ b) * 0.5 + b
        return a

    assert_fused(repeat, *pair, 3, kernels=3)


def test_both_arms_of_a_branch_on_data_fuse(pair):
    def choose(a: Tensor, b: Tensor) -> Tensor:
        if bool(a[0, 0] > 0):
            return (a @ b).sin() + 1
        return (a @ b).cos() - 1

    scripted = script(choose)
    graph = warm_graph(scripted, pair[0].abs(), pair[1])
    assert outline(graph) == [("select", "select", "gt"), "Bool", ("matmul", "sin", "add", "matmul", "cos", "sub")]
    assert_same(scripted(-pair[0].abs(), pair[1]), choose(-pair[0].abs(), pair[1]))


def test_cpu_tensors_are_left_to_other_fusers():
    a = torch.randn(4)
    with environment(TSFUSER_EMULATE=0), counting() as counts:
        assert programs_of(warm_graph(script(blend), a, a)) == []
    assert (counts.launches, counts.fallbacks) == (0, 0)


def test_an_op_with_no_complex_form_is_left_out_and_the_rest_fuses(assert_fused, pair):
    def power(z: Tensor, a: Tensor) -> Tensor:
        return z.sqrt().abs() * a + 1

    assert_fused(power, torch.complex(*pair), pair[0], kernels=1)


def test_strict_fusion_accepts_one_group_and_names_what_is_not_fused(assert_fused, pair):
    def met(a: Tensor, b: Tensor) -> Tensor:
        with torch.jit.strict_fusion():
            return a * b + a

    def unmet(a: Tensor, b: Tensor) -> Tensor:
        with torch.jit.strict_fusion():
            return torch.linalg.solve(a, b) * b + a

    assert_fused(met, *pair, kernels=1, eager=lambda a, b: a * b + a)
    with pytest.raises(RuntimeError, match="aten::linalg_solve"):
        warm_graph(script(unmet), *pair)


# What joins a group


def test_sizes_dtypes_numbers_and_branches_on_them_do_not_cut(assert_fused, pair):
    def halves(a: Tensor, b: Tensor, scale: float) -> tuple[Tensor, int, list[int]]:
        h = a.double() * b
        assert h.dim() == 2, "two axes are needed"
        half = h.size(-1) // 2
        if h.size(0) > half:
            h = torch.cat([h[:, half:], h[:, :half]], 1)
        return (h * (scale / half)).to(a.dtype), half, h.size()

    assert_fused(halves, *pair, 3.0, kernels=1)
    assert len(carved(halves)) == 1


def test_an_assertion_in_a_group_raises_its_own_message(pair):
    def checked(a: Tensor) -> Tensor:
        h = a + 1
        assert h.dim() == 2, "two axes are needed"
        return h * h

    scripted = script(checked)
    assert len(outline(warm_graph(scripted, pair[0]))) == 1
    with pytest.raises(torch.jit.Error, match="two axes are needed"):
        scripted(pair[0][0])


def test_a_branch_that_warns_does_not_cut_and_still_warns(assert_fused, pair):
    def checked(a: Tensor) -> Tensor:
        h = a + 1
        if h.dim() != 2:
            warnings.warn("two axes are better")  # noqa: B028
        return h * h

    assert_fused(checked, pair[0], kernels=1)
    with pytest.warns(UserWarning, match="two axes are better"):
        assert_same(tsfuser.optimize(script(checked))(pair[0][0]), (pair[0][0] + 1) ** 2)


def test_the_size_checks_of_a_scripted_norm_do_not_cut(assert_fused, pair):
    def norm(a: Tensor, b: Tensor) -> Tensor:
        return F.batch_norm(a + b, None, None, training=True).relu()

    assert_fused(norm, *pair, atol=1e-4)
    assert len(carved(norm)) == 1


def test_a_list_that_is_changed_later_is_fresh_at_each_call(assert_fused, pair):
    def grown(a: Tensor, more: list[int]) -> tuple[Tensor, list[int]]:
        h = a.sin() + 1
        shape = h.size()
        shape.extend(more)
        return h, shape

    assert_fused(grown, pair[0], [7], kernels=1, eager=lambda a, more: (a.sin() + 1, [4, 4, 7]))


def test_a_list_from_outside_stays_outside(assert_fused, pair):
    def joined(pieces: list[Tensor]) -> Tensor:
        return torch.cat(pieces).sin() + 1

    assert_fused(joined, list(pair), kernels=1)
    assert carved(joined) == ["cat", ("sin", "add")]


def test_chunks_that_are_used_on_both_sides_of_a_product_still_fuse(assert_fused, device):
    def gated(a: Tensor, b: Tensor) -> Tensor:
        parts = (a + 1).split(10)
        return (parts[0].sin() @ b) * parts[1] + 1

    assert_fused(gated, *torch.randn(2, 20, 20, device=device), kernels=2)


@pytest.mark.parametrize("constant", [float("nan"), float("-inf"), 5e-324, -0.0, 0.1 + 0.2, 1e308])
@pytest.mark.parametrize("optimize", [False, True])
def test_every_float_constant_keeps_its_bits(assert_fused, device, constant, optimize):
    def fill(a):
        return a.masked_fill(a > 0, constant)

    a = torch.tensor([1.0, -1.0], dtype=torch.float64, device=device)
    result = assert_fused(fill, a, trace=True, optimize=optimize, exact=True)
    assert constant != constant or torch.equal(result.view(torch.int64), fill(a).view(torch.int64))


def test_a_message_that_is_not_ascii_survives(pair):
    def checked(a: Tensor) -> Tensor:
        h = a + 1
        if h.dim() != 2:
            raise ValueError('größe "ungültig"\\\n')
        return h * h

    scripted = script(checked)
    assert len(outline(warm_graph(scripted, pair[0]))) == 1
    with pytest.raises(torch.jit.Error, match='größe "ungültig"'):
        scripted(pair[0][0])


def test_the_numbers_of_a_trace_are_not_inputs(pair):
    graph = warm_graph(torch.jit.trace(lambda a: (a * 2 + 0.5) / 3, pair[0]), pair[0])
    (group,) = (node for node in nodes_of(graph) if node.kind() == "tsfuser::group")
    assert group.inputsSize() == 2


# The shape of groups. A Kronecker product stands for any op that joins no group.


def test_work_on_both_sides_of_a_product_makes_no_cycle():
    def residual(a: Tensor, w: Tensor) -> Tensor:
        h = a.sin() + 1
        return h.kron(w).cos() * h

    assert carved(residual) == [("sin", "add"), "kron", ("cos", "mul")]


def test_a_late_user_joins_the_group_that_makes_its_operand():
    def late(a: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        h = a.sin()
        product = h.kron(w)
        return product, h * 2

    assert carved(late) == [("sin", "mul"), "kron"]


def test_a_shortcut_joins_the_group_that_uses_it():
    def shortcut(a: Tensor, w: Tensor) -> Tensor:
        skip = a.sin()
        return a.kron(w).cos().neg().kron(w) + skip

    assert carved(shortcut) == ["kron", ("cos", "neg"), "kron", ("sin", "add")]


def test_an_independent_product_moves_out_of_the_way():
    def crossing(a: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        h = a.sin()
        first = h.kron(w)
        return first, h + w.kron(w)

    assert carved(crossing) == ["kron", ("sin", "add"), "kron"]


def test_independent_results_share_a_group_unless_that_is_switched_off():
    def both(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return a.sin() + 1, b.cos() - 1

    assert carved(both) == [("sin", "add", "cos", "sub")]
    before = tsfuser.set_horizontal(False)
    try:
        assert carved(both) == [("sin", "add"), ("cos", "sub")]
    finally:
        tsfuser.set_horizontal(before)


def test_a_sum_over_many_products_does_not_keep_them_all(pair):
    def total(a, w):
        result = a
        for _ in range(40):
            a = a.kron(w)
            result = result + a * a
        return result

    groups = [
        step
        for step in outline(tsfuser.optimize(torch.jit.trace(total, (pair[0], pair[1][:1, :1]))).graph)
        if step != "kron"
    ]
    assert sum(map(len, groups)) == 80
    assert max(group.count("mul") for group in groups) == 9


def test_a_tensor_is_not_stored_for_its_size_alone():
    def sized(a: Tensor, w: Tensor) -> Tensor:
        h = a + 1
        return h.sin().kron(w).cos() * h.size(0)

    assert carved(sized) == [("add", "sin", "size"), "kron", ("cos", "mul")]


def test_lone_ops_and_views_alone_are_left_to_pytorch(pair):
    def lone(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return (a + b).kron(b), a.t()[1:]

    with counting() as counts:
        assert outline(warm_graph(script(lone), *pair)) == ["add", "kron", "t", "slice"]
    assert counts.launches == 0


def test_a_lone_norm_or_broadcast_is_fused(pair):
    def softmax(a: Tensor) -> Tensor:
        return a.softmax(-1)

    def shift(a: Tensor, b: Tensor) -> Tensor:
        return a + b

    assert outline(warm_graph(script(softmax), pair[0])) == [("softmax",)]
    assert outline(warm_graph(script(shift), pair[0], pair[1][0])) == [("add",)]


def test_a_lone_gelu_is_fused_only_in_16_bits(pair):
    def activate(a: Tensor) -> Tensor:
        return F.gelu(a)

    assert outline(warm_graph(script(activate), pair[0])) == ["gelu"]
    assert outline(warm_graph(script(activate), pair[0].half())) == [("gelu",)]


def test_a_group_that_turns_out_to_be_views_launches_nothing(assert_fused, pair):
    def flat(a: Tensor) -> Tensor:
        return a[1:].reshape(-1)

    assert_fused(flat, pair[0], kernels=0)


def test_layers_that_are_alike_have_one_program(pair, device):
    class Sorted(Block):
        def forward(self, x):
            return super().forward(x).msort()

    network = nn.Sequential(*(Sorted() for _ in range(3))).to(device).eval()
    with torch.no_grad():
        programs = programs_of(warm_graph(torch.jit.freeze(torch.jit.trace(network, pair[0])), pair[0]))
    assert len(programs) == 3
    assert len(set(programs)) == 1


CONVOLUTIONS = {
    "1d": (lambda: nn.Conv1d(2, 3, 3), (2, 2, 6)),
    "2d": (lambda: nn.Conv2d(2, 3, 3), (2, 2, 5, 5)),
    "unbatched": (lambda: nn.Conv2d(2, 3, 3), (2, 5, 5)),
    "transposed": (lambda: nn.ConvTranspose2d(2, 3, 2), (2, 2, 2, 2)),
}


@pytest.mark.parametrize("kind", CONVOLUTIONS)
@pytest.mark.parametrize("frozen", [False, True])
def test_the_bias_of_a_convolution_joins_the_work_after_it(assert_fused, device, kind, frozen):
    make, shape = CONVOLUTIONS[kind]
    network, x = nn.Sequential(make(), nn.ReLU(inplace=True)).to(device).eval(), torch.randn(shape, device=device)
    with torch.no_grad():
        scripted = torch.jit.freeze(torch.jit.trace(network, x)) if frozen else torch.jit.script(network)
        assert_fused(scripted, x, kernels=1, eager=network, atol=1e-3, rtol=1e-3)
        assert {"add", "relu_"} <= set(outline(warm_graph(scripted, x))[-1])


def test_a_convolution_may_have_no_bias(assert_fused, device):
    network = nn.Sequential(nn.Conv2d(2, 3, 3, bias=False), nn.ReLU(inplace=True)).to(device)
    with torch.no_grad():
        assert_fused(torch.jit.script(network), torch.randn(2, 2, 5, 5, device=device), kernels=1, eager=network)


def test_a_peeled_bias_keeps_the_dtype_of_autocast(assert_fused, device):
    network, x = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU()).to(device), torch.randn(2, 2, 5, 5, device=device)
    optimized = tsfuser.optimize(torch.jit.script(network))
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        assert_fused(optimized, x, eager=network)


# Large groups


def test_a_chain_of_ten_thousand_ops_is_one_group(pair):
    def chain(a):
        for _ in range(5000):
            a = a.sin().neg()
        return a

    groups = outline(tsfuser.optimize(torch.jit.trace(chain, pair[0], check_trace=False)).graph)
    assert [len(group) for group in groups] == [10000]


def test_a_hundred_diamonds_are_one_group(assert_fused, pair):
    def ladder(a):
        for _ in range(100):
            a = a.abs() - a * 0.25
        return a

    assert_fused(ladder, pair[0], kernels=1, trace=True)


def test_a_thousand_inputs_are_one_group(device):
    def total(*terms):
        return sum(terms[1:], terms[0])

    terms = tuple(torch.full((2,), float(k), device=device) for k in range(1000))
    optimized = tsfuser.optimize(torch.jit.trace(total, terms, check_trace=False))
    assert [len(group) for group in outline(optimized.graph)] == [999]
    with counting() as counts:
        assert_same(optimized(*terms), total(*terms))
    assert 0 < counts.launches <= 16 and counts.fallbacks == 0


def test_a_cat_of_more_tensors_than_a_kernel_takes_is_fused(assert_fused, device):
    def joined(*pieces):
        return torch.cat(pieces).sin() + 1

    pieces = tuple(torch.full((1,), float(k), device=device) for k in range(600))
    assert_fused(joined, *pieces, trace=True, optimize=True)
