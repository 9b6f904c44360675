"""A backward pass that cannot run as kernels runs as ATen ops, and gives the same gradients."""

import random
import warnings

import pytest
import torch
import torch.nn.functional as F
from random_checks import gradients, observe
from random_writer import generate
from support import DEVICE, assert_same, counting, environment, leaf, optimized
from torch import Tensor
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import tsfuser

needs_emulator = pytest.mark.skipif(DEVICE != "cpu", reason="only the emulator's compiler can be taken away")


class Recording(TorchDispatchMode):
    """A mode must see every op, so backward cannot launch kernels under it."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        self.ops.append(op)
        return op(*arguments, **(keywords or {}))


def assert_unfused_is_fused(results, leaves, **tolerances):
    """Differentiates the same results by ATen ops and by kernels."""
    results = [result for result in tree_leaves(results) if result.requires_grad]
    seeds = [torch.randint_like(result, -2, 3) for result in results]
    with counting() as counts, Recording():
        got = torch.autograd.grad(results, leaves, seeds, retain_graph=True, materialize_grads=True)
    assert counts.launches == 0
    want = torch.autograd.grad(results, leaves, seeds, materialize_grads=True)
    torch.testing.assert_close(got, want, equal_nan=True, **tolerances)
    return counts.fallbacks


def layer(x: Tensor, gain: Tensor) -> Tensor:
    return (x * gain).tanh() * 2


def smooth(x: Tensor, y: Tensor) -> Tensor:
    u, v = x.sigmoid(), y.abs() + 1.5
    terms = [u.asin(), u.acos(), u.atanh(), u.erfinv(), u.tan(), u.log1p(), u.expm1(), u.exp2(), u.sinh(), u.cosh()]
    terms += [v.log(), v.log2(), v.log10(), v.acosh(), v.lgamma(), v.digamma(), v.sqrt(), v.rsqrt(), v.reciprocal()]
    terms += [x.sin(), x.cos(), x.atan(), x.asinh(), x.erf(), x.erfc(), x.tanh(), x.exp(), F.gelu(x), x**5, -x]
    terms += [v**u, x.atan2(y), x.hypot(y), x / v]
    return torch.stack(terms).square()


def kinked(x: Tensor, y: Tensor) -> Tensor:
    terms = [x.relu(), x.clamp(min=y), x.clamp(max=y), x.maximum(y), x.minimum(y), x.sign(), x.copysign(y)]
    terms += [x.floor(), x.ceil(), x.trunc(), x.round(), x % y, x.fmod(y), x.div(y, rounding_mode="floor")]
    return torch.stack(terms) * x


def whole_numbers(x: Tensor, y: Tensor) -> Tensor:
    m, n = (x * 9).long(), (y * 2).long().abs() + 1
    flags = ((x <= y) ^ (m != n)) | ~x.signbit()
    return x * (m // n + m % n + (m << n) - (m >> n) + m.gcd(n) + (m & n) + m.div(n, rounding_mode="trunc") + flags)


def reduced(x: Tensor, y: Tensor) -> Tensor:
    rows = x.prod(1) + y.amax(1) + x.amin([0, 1]) + x.max(1)[0] + x.norm(2, 1) + (x > 0).any(1) + (y > -1).all(1)
    return rows[:, None] * F.layer_norm(x, [x.size(1)]).softmax(0)


def moved(x: Tensor, y: Tensor) -> Tensor:
    rows = (y[:, 0] > 0).long()
    picked = torch.zeros_like(x).index_add(0, rows, x[rows] * y)
    return F.pad(torch.cat([picked.flip(1)[:, 1::2], x.t().reshape(4, -1).tril()], 1), [1, 2]).sin()


def noisy(x: Tensor, y: Tensor) -> Tensor:
    return F.dropout(x, 0.3, True) * torch.randn_like(x) + y * torch.rand_like(y)


def scanned(x: Tensor, y: Tensor) -> Tensor:
    long = torch.cat([x, y, x * y], 1)
    return long.cumsum(1) * long.cumprod(1) + long.logcumsumexp(1)


@pytest.mark.parametrize("program", [smooth, kinked, whole_numbers, reduced, moved, noisy, scanned])
def test_aten_ops_give_the_gradients_that_kernels_give(program):
    leaves = leaf(4, 6), leaf(4, 6)
    assert assert_unfused_is_fused(optimized(program)(*leaves), leaves) > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("program", [reduced, noisy])
def test_narrower_floats_are_differentiated_alike(program, dtype):
    leaves = leaf(4, 6, dtype=dtype), leaf(4, 6, dtype=dtype)
    slack = 1e-4 if dtype == torch.float32 else 3e-2
    assert assert_unfused_is_fused(optimized(program)(*leaves), leaves, rtol=slack, atol=slack) > 0


def test_random_programs_are_differentiated_alike():
    programs = (generate(random.Random(seed)) for seed in range(100))
    fallbacks = 0
    for program in [program for program in programs if program.mode == "optimize"][:12]:
        unit, scope = torch.jit.CompilationUnit(), {"torch": torch, "F": F, "Tensor": Tensor}
        unit.define(program.source(), scope.get)
        exec(program.source(), scope)
        arguments = program.arguments(program.rounds[0], DEVICE).values()
        leaves = [t for t in arguments if isinstance(t, Tensor) and t.requires_grad and t.is_leaf]
        try:
            in_eager = program.arguments(program.rounds[0], DEVICE)
            gradients(in_eager, observe(scope["program"], in_eager)[0])
        except (RuntimeError, IndexError):  # some programs raise on purpose, or overwrite what backward needs
            continue
        results = tree_leaves(tsfuser.optimize(unit.program)(*arguments))
        if leaves and any(result.requires_grad for result in results):
            fallbacks += assert_unfused_is_fused(results, leaves, rtol=3e-2, atol=3e-2)
    assert fallbacks >= 4


def test_an_unfused_backward_can_be_differentiated():
    def second_derivatives(program):
        result = program(*leaves).square().sum()
        with Recording():
            (gradient,) = torch.autograd.grad(result, leaves[0], create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), leaves)

    def normalised(x: Tensor, gain: Tensor) -> Tensor:
        return F.layer_norm(x, [20], gain).sin()

    leaves = leaf(3, 20), leaf(20)
    torch.testing.assert_close(second_derivatives(optimized(normalised)), second_derivatives(normalised))


def test_a_mode_that_is_on_for_backward_alone_sees_its_ops():
    x, gain = leaf(4, 5), leaf(5)
    total = optimized(layer)(x, gain).sum()
    with Recording() as mode:
        total.backward()
    assert torch.ops.aten.mul.Tensor in mode.ops


def test_a_dual_gradient_gives_eagers_tangent():
    def tangent(program):
        with forward_ad.dual_level():
            (gradient,) = torch.autograd.grad((program(x, gain) * forward_ad.make_dual(*directions)).sum(), x)
            return forward_ad.unpack_dual(gradient).tangent

    x, gain, directions = leaf(4, 5), leaf(5), [leaf(4, 5).detach() for _ in range(2)]
    with counting() as counts:
        assert_same(tangent(optimized(layer)), tangent(layer))
    assert counts.launches == 1


def test_a_subclassed_gradient_stays_subclassed():
    x, gain = leaf(4, 5), leaf(5)
    seed = TwoTensor(leaf(4, 5).detach(), leaf(4, 5).detach())
    got, want = (torch.autograd.grad(program(x, gain), gain, seed)[0] for program in (optimized(layer), layer))
    assert_same((got.a, got.b), (want.a, want.b))


def test_an_empty_batch_of_gradients_gives_an_empty_batch():
    x, gain = leaf(4, 5), leaf(5)
    result = optimized(layer)(x, gain)
    gradients = torch.vmap(lambda seed: torch.autograd.grad(result, x, seed)[0])(x.new_zeros(0, 4, 5))
    assert gradients.shape == (0, 4, 5)


def test_deterministic_algorithms_may_be_turned_on_after_forward():
    def picked(x: Tensor, rows: Tensor) -> Tensor:
        return x.index_select(0, rows).sin()

    x, rows = leaf(4, 3), torch.tensor([0, 2, 2], device=DEVICE)
    totals = [program(x, rows).sum() for program in (optimized(picked), picked)]
    torch.use_deterministic_algorithms(True)
    try:
        with counting() as counts:
            assert_same(*(torch.autograd.grad(total, x) for total in totals))
    finally:
        torch.use_deterministic_algorithms(False)
    assert counts.launches > 0 and counts.fallbacks == 0


@needs_emulator
def test_a_backward_that_fails_to_compile_warns_once_and_raises_only_if_strict(tmp_path):
    def uncompiled(x: Tensor, gain: float) -> Tensor:
        return (x * gain).tanh() * 2.71875

    x = leaf(4, 5)
    total = optimized(uncompiled)(x, 0.75).sum()
    without_compiler = {"PATH": tmp_path, "TSFUSER_CACHE_MAX_MB": 0}
    with environment(**without_compiler), pytest.raises(RuntimeError, match=r"needs a C\+\+ compiler"):
        torch.autograd.grad(total, x, retain_graph=True)
    with environment(**without_compiler, TSFUSER_STRICT=None), warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        gradients = [torch.autograd.grad(total, x, retain_graph=True) for _ in range(2)]
    assert_same(gradients, 2 * [torch.autograd.grad(uncompiled(x, 0.75).sum(), x)])
    assert ["unfused" in str(warning.message) for warning in heard] == [True]
