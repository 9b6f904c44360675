"""Matrix products, convolutions, attention and their kin run inside groups, between the generated kernels."""

import copy
import threading

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from library_checks import assert_one_group, assert_same_gradients
from support import DEVICE, assert_fused, assert_same, counting, normal, script, single_ops
from torch import Tensor, nn

import tsfuser

DTYPES = [torch.float32, torch.float64, torch.bfloat16]


pytestmark = pytest.mark.usefixtures("full_precision")


def product(a: Tensor, b: Tensor) -> Tensor:
    return (a * 0.5) @ b


# Smaller products become generated code, which test_small_products.py tests.
MATMULS = [
    ((20,), (20, 18)),
    ((13, 20), (20, 18)),
    ((2, 3, 20), (20, 18)),
    ((20,), (2, 20, 18)),
    ((3, 20), (2, 20, 18)),
    ((2, 1, 3, 20), (6, 20, 18)),
    ((1, 3, 20), (2, 20, 18)),
]


@pytest.mark.parametrize(("left", "right"), MATMULS)
def test_matmul_of_every_rank(left, right):
    assert_one_group(product, normal(*left), normal(*right))
    nodes = assert_same_gradients(product, normal(*left, dtype=torch.float64), normal(*right, dtype=torch.float64))
    assert len(nodes) == 1


def perceptron(x: Tensor, first: Tensor, bias: Tensor, second: Tensor) -> Tensor:
    return F.linear(F.gelu(F.linear(x, first, bias)), second)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_library_result_that_is_returned_is_not_copied(dtype):
    arguments = [normal(*shape, dtype=dtype) / 5 for shape in ((2, 3, 24), (20, 24), (20,), (18, 20))]
    assert_one_group(perceptron, *arguments, kernels=1)
    order = {torch.bfloat16: 1, torch.float32: 2, torch.float64: 3}[dtype]  # each one magnifies rounding
    assert len(assert_same_gradients(perceptron, *arguments, order=order)) == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_strided_views_reach_the_library_without_copies(dtype):
    def attend(x: Tensor, weight: Tensor) -> Tensor:
        q, k, v = F.linear(x, weight).view(x.size(0), x.size(1), 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).tanh()

    assert_one_group(attend, normal(2, 5, 16, dtype=dtype), normal(48, 16, dtype=dtype) / 4, kernels=1)


def test_heads_that_stop_dividing_raise_before_a_later_write():
    def attend(q: Tensor, k: Tensor, calls: Tensor) -> Tensor:
        result = F.scaled_dot_product_attention(q * 2, k, k, enable_gqa=True).tanh()
        calls.add_(1.0)
        return result

    fused, calls = tsfuser.optimize(script(attend)), normal(3).zero_()
    with counting() as counts:
        for queries, keys in ((8, 4), (12, 6), (12, 4), (12, 3), (12, 6)):
            fused(normal(2, queries, 7, 16), normal(2, keys, 9, 16), calls)
    assert counts.launches > 0
    with pytest.raises(RuntimeError):
        fused(normal(2, 12, 7, 16), normal(2, 5, 9, 16), calls)
    assert calls.tolist() == [5, 5, 5]


def test_an_operand_of_several_products_is_stored_once():
    def project(x: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        h = x.relu()
        return F.linear(h, a), F.linear(h, b), h[0].t() @ h[1]

    half = torch.bfloat16
    told = assert_one_group(project, normal(2, 5, 8, dtype=half), normal(3, 8, dtype=half), normal(4, 8, dtype=half))
    assert sum(kernel.bytes_moved for kernel in told.kernels) <= 2 * 2 * 80 * 2


def test_operands_that_no_library_takes_are_copied():
    def awkward(a: Tensor, b: Tensor) -> Tensor:
        return a[::2, ::3] @ b.flip(0) + torch.ones_like(a[:20, :20]) @ b[:1].expand(20, 24)

    assert_one_group(awkward, normal(40, 60)[:, 1:], normal(24, 20).t())


def test_addmm_with_scales_and_with_a_whole_addend():
    def scaled(c: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return torch.addmm(c, a, b, beta=0.5, alpha=2).relu() + torch.addmm(c[0], a, b)

    assert_one_group(scaled, normal(3, 18), normal(3, 20), normal(20, 18))
    assert_same_gradients(scaled, *(normal(*shape, dtype=torch.float64) for shape in ((3, 18), (3, 20), (20, 18))))


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.Conv2d(8, 8, 3, padding="same", groups=2)
        self.up, self.head = nn.ConvTranspose2d(8, 4, 3, stride=2, output_padding=1), nn.Linear(4, 2)

    def forward(self, x):
        h = F.max_pool2d(self.first(x).relu(), 2)
        h = F.avg_pool2d(self.up(self.second(h).tanh() + h), 3, 2)
        return h, self.head(h.mean([2, 3]))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_convolutional_network_is_one_group_at_every_size(memory_format):
    model = Convolutions().to(DEVICE, memory_format=memory_format).eval().requires_grad_(False)
    fused = tsfuser.optimize(torch.jit.script(model))
    for call, (batch, height, width) in enumerate([(2, 12, 16), (3, 17, 22), (4, 21, 30), (5, 37, 34), (1, 9, 9)]):
        x = normal(batch, 3, height, width).contiguous(memory_format=memory_format)
        with counting() as counts:
            assert_same(fused(x), model(x), rtol=1e-4, atol=1e-4)
        assert counts.launches > 0 and counts.fallbacks == 0, call
    told = tsfuser.explain(fused, x)
    assert len(told.groups) == 1 and not told.unfused


def test_a_convolutional_network_has_eagers_gradients():
    model, x = Convolutions().to(DEVICE), normal(2, 3, 12, 16)
    fused, parameters = tsfuser.optimize(torch.jit.script(model)), list(model.parameters())
    with counting() as counts:
        got = torch.autograd.grad(fused(x)[1].square().sum(), parameters)
    assert counts.launches > 0 and counts.fallbacks == 0
    assert_same(got, torch.autograd.grad(model(x)[1].square().sum(), parameters), rtol=1e-4, atol=1e-4)


def test_other_ops_are_steps_while_their_sizes_stay():
    def resample(x: Tensor, grid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        h = F.interpolate(x * 2, scale_factor=2.1, mode="bilinear")
        warped = F.grid_sample(h, grid.tanh(), mode="bicubic", align_corners=True)
        largest, places = F.max_pool2d_with_indices(warped, 8, padding=4)
        return F.adaptive_avg_pool2d(h, [30, 2]), largest + 1, places

    assert_one_group(resample, normal(2, 4, 5, 6), normal(2, 4, 6, 2), trace=True)
    fused = tsfuser.optimize(script(resample))
    for height in (5, 7, 8):
        arguments = normal(2, 4, height, 6), normal(2, 4, 6, 2)
        with counting() as counts:
            assert_same(fused(*arguments), resample(*arguments), rtol=1e-4, atol=1e-4)
        assert counts.launches > 0


EQUATIONS = [
    ("ij,jk", (3, 4), (4, 5)),
    ("bij, bjk -> kbi", (2, 3, 4), (2, 4, 5)),
    ("...ij,...j->...i", (6, 2, 3, 4), (2, 4)),
    ("zui,zuj,ijk->zuk", (7, 2, 3), (7, 2, 5), (3, 5, 4)),
    ("ii,ij->j", (3, 3), (3, 4)),
    ("i,j->ji", (3,), (4,)),
    ("bA,bA", (3, 4), (1, 4)),
    ("ab...,b...c->", (2, 3, 1), (3, 5, 4)),
    (",ij->i", (), (3, 4)),
]


@pytest.mark.parametrize("case", EQUATIONS, ids=[case[0] for case in EQUATIONS])
def test_einsum(case):
    equation, *shapes = case

    def contract(*factors):
        return torch.einsum(equation, factors[0] * 2, *factors[1:])

    with torch.backends.opt_einsum.flags(enabled=False):
        assert_one_group(contract, *(normal(*shape) for shape in shapes), trace=True)
        assert_same_gradients(contract, *(normal(*shape, dtype=torch.float64) for shape in shapes), trace=True)


@pytest.mark.parametrize("equation", ["...i,...j->...ji", "abi,abj->baij", "abi,abi->abi", "abi,acj->abcij"])
@pytest.mark.parametrize("strides", [(7, 0, 2), (0, 1, 2), (1, 2, 0)])
def test_an_einsum_of_expanded_operands_has_eagers_strides(equation, strides):
    x = normal(14).as_strided((2, 2, 3), strides)
    assert_one_group(lambda x: -torch.einsum(equation, x, x), x, trace=True)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.data())
def test_random_einsums_of_permuted_operands(data):
    sizes = {name: data.draw(st.sampled_from([1, 2, 3, 5])) for name in "abcde"}
    terms = [data.draw(st.lists(st.sampled_from("abcde"), min_size=1, max_size=4, unique=True)) for _ in range(2)]
    result = data.draw(st.lists(st.sampled_from(sorted({*terms[0], *terms[1]})), unique=True))
    equation = f"{''.join(terms[0])},{''.join(terms[1])}->{''.join(result)}"
    factors = []
    for term in terms:
        order = data.draw(st.permutations(term))
        factors.append(normal(*(sizes[name] for name in order)).permute([order.index(name) for name in term]))
    assert_one_group(lambda a, b: torch.einsum(equation, a, b.sin()), *factors, trace=True)


@pytest.mark.parametrize("axes", [([1], [0]), ([2, 1], [-1, 0]), ([], [])])
def test_tensordot(axes):
    def contract(a, b):
        return torch.tensordot(a.cos(), b, axes)

    assert_one_group(contract, normal(2, 3, 4), normal(3, 5, 4), trace=True)
    assert_same_gradients(contract, normal(2, 3, 4).double(), normal(3, 5, 4).double(), trace=True)


def test_sizes_that_do_not_agree_raise_eagers_error_with_the_line():
    fused = tsfuser.optimize(script(product))
    fused(normal(3, 5), normal(5, 4))
    with pytest.raises(RuntimeError, match=r"(?s)return \(a \* 0.5\) @ b.*cannot be multiplied"):
        fused(normal(3, 5), normal(6, 4))


def test_products_follow_autocast_as_it_changes():
    fused = tsfuser.optimize(script(perceptron))
    arguments = [normal(*shape) / 5 for shape in ((3, 24), (20, 24), (20,), (18, 20))]
    for enabled in (False, True, False):
        with torch.autocast(DEVICE, torch.bfloat16, enabled), counting() as counts:
            assert_same(fused(*arguments), perceptron(*arguments))
        assert counts.launches > 0 and counts.fallbacks == 0


def test_a_write_to_an_input_waits_for_the_library_steps_that_read_it():
    def step(state: Tensor, weight: Tensor) -> Tensor:
        first = state @ weight
        second = (first.tanh() @ weight) @ state.t()
        state.mul_(0.5)
        return second

    assert_one_group(step, normal(18, 20), normal(20, 20) / 4)


def test_a_library_step_sees_an_earlier_write_to_an_input():
    def step(cache: Tensor, row: Tensor) -> Tensor:
        cache[1].copy_(row * 2)
        return (cache @ row).tanh() * 3

    fused, cache, row = tsfuser.optimize(script(step)), normal(3, 4), normal(4)
    written = cache.clone()
    with counting() as counts:
        assert_same((fused(written, row), written), (step(cache, row), cache))
    assert counts.launches > 0


@pytest.mark.parametrize("width", [3, 20], ids=["generated", "step"])
@pytest.mark.parametrize("returns_product", [False, True])
def test_a_returned_tensor_that_a_product_uses_keeps_its_whole_gradient(returns_product, width):
    def layers(x: Tensor, weight: Tensor, returns_product: bool) -> tuple[Tensor, Tensor]:
        h = x.tanh() * 2
        mixed = h @ weight
        return mixed if returns_product else h, mixed.sin() * 3

    x, weight = normal(3, width, requires_grad=True), normal(width, width) / 4
    with counting() as counts:
        got, want = (
            torch.autograd.grad(last.sum(), middle)
            for middle, last in (f(x, weight, returns_product) for f in (tsfuser.optimize(script(layers)), layers))
        )
    assert counts.launches > 0 and counts.fallbacks == 0
    assert_same(got, want)


def test_a_tensor_that_only_the_script_sees_may_be_used_past_a_library_step():
    def layers(x: Tensor, weight: Tensor) -> Tensor:
        h = x.tanh() * 2
        return (h @ weight).sin().kron(h)

    x, weight = normal(3, 20, requires_grad=True), (normal(20, 20) / 4).requires_grad_()
    result = tsfuser.optimize(script(layers))(x, weight)
    nodes, pending = set(), [result.grad_fn]
    while pending:
        nodes.add(node := pending.pop())
        pending += [earlier for earlier, _ in node.next_functions if earlier is not None]
    assert "MmBackward0" not in {node.name() for node in nodes}
    assert_same(*(torch.autograd.grad(end.mean(), (x, weight)) for end in (result, layers(x, weight))))


KEPT = []


@torch.jit.ignore
def keep(x: Tensor) -> None:
    KEPT.append(x)


def two_groups(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    h = x.tanh() * 2
    return h, (h @ weight).sin().kron(x)


class Leaks(nn.Module):
    def __init__(self):
        super().__init__()
        self.kept = torch.zeros(())

    @torch.jit.export
    def through_dict(self, x: Tensor, weight: Tensor) -> dict[str, Tensor]:
        h, last = two_groups(x, weight)
        return {"last": last, "middle": torch.atleast_2d(h)}

    @torch.jit.export
    def through_attribute(self, x: Tensor, weight: Tensor) -> dict[str, Tensor]:
        self.kept, last = two_groups(x, weight)
        return {"last": last}

    @torch.jit.export
    def through_python(self, x: Tensor, weight: Tensor) -> dict[str, Tensor]:
        h, last = two_groups(x, weight)
        keep(h)
        return {"last": last}


@pytest.mark.parametrize("method", ["through_dict", "through_attribute", "through_python"])
def test_a_tensor_that_leaves_the_script_in_any_way_keeps_its_whole_gradient(method):
    def gradient(module):
        results = getattr(module, method)(x, weight)
        middle = KEPT.pop() if KEPT else results.get("middle", module.kept)
        return torch.autograd.grad(results["last"].sum(), middle)

    x, weight = normal(3, 64, requires_grad=True), normal(64, 64) / 8
    with counting() as counts:
        got = gradient(tsfuser.optimize(script(Leaks())))
    assert counts.launches > 0
    assert_same(got, gradient(Leaks()), rtol=1e-4, atol=1e-4)


def test_the_gradients_of_a_large_model_arrive_layer_by_layer():
    arguments = normal(20, 2600), normal(2600, 2600) / 50, normal(2600), normal(2600, 2600) / 50
    with single_ops():
        assert len(assert_same_gradients(perceptron, *arguments, order=1)) > 2


def test_threads_share_a_group_with_library_steps():
    fused = tsfuser.optimize(script(perceptron))
    weights = normal(20, 24), normal(20), normal(18, 20)
    inputs, results = [normal(2 + k, 24) for k in range(8)], {}

    def serve(k):
        results[k] = [fused(inputs[k], *weights) for _ in range(20)]

    threads = [threading.Thread(target=serve, args=(k,)) for k in range(8)]
    with counting() as counts:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert counts.fallbacks == 0
    for k, x in enumerate(inputs):
        assert_same(results[k], [perceptron(x, *weights)] * 20, rtol=1e-4, atol=1e-4)


def test_the_residual_of_a_deep_network_costs_no_launches_of_its_own():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.linear = nn.LayerNorm(24), nn.Linear(24, 24)

        def forward(self, x):
            return x + self.linear(self.norm(x))

    model = nn.Sequential(*(Block() for _ in range(20))).to(DEVICE).eval().requires_grad_(False)
    frozen = torch.jit.freeze(torch.jit.script(copy.deepcopy(model)))
    assert_fused(frozen, normal(5, 24), optimize=True, eager=model, kernels=21, rtol=1e-4, atol=1e-4)
