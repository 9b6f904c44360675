"""Values and gradients where PyTorch has a convention: kinks, ties, zero vectors and special values."""

from math import inf, nan

import pytest
import torch
from support import DEVICE, assert_fused, assert_same, counting, single_ops

import tsfuser

KINKS = [-6.0, -3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 3.0, 6.0, 20.0, 800.0, -800.0]
TIES = [[1.0, 3.0, 3.0, -3.0], [0.0, 0.0, 0.0, 0.0], [2.0, 0.0, -1.0, -1.0], [0.0, 5.0, 0.0, 5.0]]


def values(numbers, dtype=torch.float64):
    return torch.tensor(numbers, dtype=dtype, device=DEVICE)


def programs(expression, parameters="x"):
    """`expression` as an eager function, and as a fused one."""
    source = f"def f({parameters}):\n    return {expression}\n".replace("nn.", "torch.ops.aten.")
    scope = {"torch": torch}
    exec(source, scope)
    with single_ops():
        return scope["f"], tsfuser.optimize(torch.jit.CompilationUnit(source).f)


def assert_eager_gradients(expression, *arguments, eager_device=DEVICE):
    def results(function, device=DEVICE):
        leaves = [a.to(device, copy=True).requires_grad_() for a in arguments]
        result = function(*leaves)
        seed = torch.linspace(1, 2, result.numel()).view(result.shape).to(result)
        return [t.contiguous().to(DEVICE) for t in (result, *torch.autograd.grad(result, leaves, seed))]

    eager, fused = programs(expression, ", ".join("xyz"[: len(arguments)]))
    with counting() as counts:
        got = results(fused)
    assert counts.launches > 0 and counts.fallbacks == 0
    # Eager's CUDA kernel for hardswish holds 1/6 as a float32.
    assert_same(got, results(eager, eager_device), rtol=1e-7 if "hardswish" in expression else None)


@pytest.mark.parametrize(
    "expression",
    [
        "x.abs() + 2 * x.relu() + 4 * nn.relu6(x) + 8 * nn.hardtanh(x, -1.0, 3.0)",
        "x.clamp(-1.0, 1.0) + 2 * x.clamp(min=0.5) + 4 * x.clamp_max(0.0) + 8 * x.clamp(1.0, -1.0)",
        "nn.leaky_relu(x, 0.25) + 2 * nn.elu(x, 2.0) + 4 * torch.selu(x) + 8 * torch.celu(x, 0.5)",
        "nn.hardswish(x) + 2 * x.hardshrink(0.5) + 4 * nn.softshrink(x, 0.5) + 8 * torch.threshold(x, 1.0, 7.0)",
        "nn.softplus(x) + 2 * nn.mish(x) + 4 * nn.log_sigmoid(x) + 8 * nn.silu(x)",
        "nn.gelu(x) + 2 * nn.gelu(x, approximate='tanh') + 4 * torch.sinc(x)",
        "x.floor() + x.sign() + x.frac() + x**0 + x**1 + x**3",
    ],
)
def test_gradients_at_kinks_and_far_out_are_eagers(expression):
    assert_eager_gradients(expression, values(KINKS))


@pytest.mark.parametrize(
    "expression",
    [
        "torch.maximum(x, y) + 2 * torch.minimum(x, y) + 4 * torch.fmax(x, y) + 8 * torch.fmin(x, y)",
        "x.clamp(min=y) + 2 * x.clamp(max=y) + 4 * torch.copysign(x, y)",
        "torch.logaddexp(x, y) + 2 * torch.atan2(x, y)",
        "x.abs() ** y.abs()",
    ],
)
def test_gradients_at_ties_of_two_operands_are_eagers(expression):
    assert_eager_gradients(expression, values([0.0, 1.0, 2.0, -1.0, 0.0]), values([0.0, 1.0, 3.0, -2.0, 2.0]))


@pytest.mark.parametrize(
    "expression",
    [
        "x.amax(1) + 2 * x.amin(0)",
        "x.max() + 2 * x.min()",
        "x.max(1)[0] + 2 * x.min(1)[0]",
        "x.prod(1)",
        "x.std(1)",
        *(f"torch.linalg.vector_norm(x, {order}, [1])" for order in (2, 1, 3, 0.5, "float('inf')")),
        "x / torch.linalg.vector_norm(x, 2, [1], True).clamp_min(1e-12)",
    ],
)
def test_gradients_of_rows_with_ties_and_zeros_are_eagers(expression):
    assert_eager_gradients(expression, values(TIES))


@pytest.mark.parametrize(
    "expression",
    [
        "x.max() + 2 * x.min()",
        "x.amax(1) + 2 * x.amin(1)",
        "torch.linalg.vector_norm(x, float('inf'), [1]) + 2 * torch.linalg.vector_norm(x, -float('inf'), [1])",
    ],
)
def test_gradients_of_extremes_beside_nan_are_eagers(expression):
    assert_eager_gradients(expression, values([[1.0, nan, 3.0, nan], [inf, 0.0, nan, -inf], [2.0, -2.0, 1.0, 2.0]]))


def test_a_norm_of_order_zero_needs_gradients_which_are_zero():
    eager, fused = programs("torch.linalg.vector_norm(x * 2, 0, [1])")
    x = values([[0.0, nan, -inf], [-0.0, 0.0, 2.0]]).requires_grad_()
    with counting() as counts:
        got = fused(x)
    assert counts.launches == 1
    assert_same(got, eager(x))
    assert_same(torch.autograd.grad(got.sum(), x)[0], torch.zeros_like(x))


def test_the_gradient_of_a_product_with_a_zero_survives_infinity_and_overflow():
    rows = [[0.0, inf, 3.0, 1.0], [0.0, nan, 3.0, 1.0], [0.0, inf, inf, 0.0], [0.0, 1e200, 1e200, 1.0]]
    # On CUDA, eager multiplies in another order, in which the overflow meets the zero.
    assert_eager_gradients("x.prod(1)", values(rows), eager_device="cpu")


def test_gradients_of_a_clamp_between_tensors_are_eagers_in_every_order_of_the_three():
    assert_eager_gradients("x.clamp(y, z)", *torch.cartesian_prod(*[values([nan, -inf, 0.0, 1.0, 2.0])] * 3).unbind(1))


@pytest.mark.parametrize(
    "expression",
    [
        "x.clamp(min=y) + 2 * x.clamp(max=y) + 4 * x.clamp_min(y) + 8 * x.clamp_max(y)",
        "x.clamp(0.0, 2.0) + 2 * y.clamp(1.0, 1.0) + 4 * x.clamp_min(1.0) + 8 * y.clamp_max(1.0)",
        pytest.param(
            "x.fmax(y) + 2 * x.fmin(y)",
            marks=pytest.mark.skipif(torch.__version__.startswith("2.14."), reason="eager gives a NaN a gradient too"),
        ),
    ],
)
def test_gradients_of_a_choice_between_two_are_eagers_in_every_order(expression):
    assert_eager_gradients(expression, *torch.cartesian_prod(*[values([nan, -inf, 0.0, 1.0, 2.0])] * 2).unbind(1))


def test_gradients_that_are_finite_in_eager_do_not_overflow():
    x, y = values([inf, -inf, 1e-100, 0.25, 3.0]), values([0.0, 1.0, inf, 0.0, 1.0])
    assert_eager_gradients("nn.smooth_l1_loss(x, y, 0) + 2 * nn.huber_loss(x, y, 0) + x**-2", x, y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_positions_favour_nan_and_then_the_first(dtype):
    def extremes(x):
        return x.argmax(1), x.argmin(1), x.max(1), x.min(1), x.argmax()

    rows = [[1, 2, 2, 1], [-0.0, 0.0, -0.0, 0.0], [inf, nan, nan, -inf], [-inf] * 4, [-2, -1, -1, -2]]
    assert_fused(extremes, values(rows, dtype), exact=True)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=str)
def test_integer_arithmetic_wraps_at_its_limits(dtype):
    def wrapping(a, b):
        return a + b, a * b, -a, a.abs(), (a + 1 > a), a << b, a >> b, a**b, a.argmin(), a.argmax()

    limits = torch.iinfo(dtype)
    a = values([limits.min, limits.max, -1, 1, 0, -7, limits.min], dtype)
    assert_fused(wrapping, a, values([-1, 2, -3, limits.bits, 0, 3, limits.bits - 1], dtype), exact=True)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32], ids=str)
def test_extremes_of_negated_integers_keep_the_negation(dtype):
    """NVIDIA's assembler can drop it, when it joins two maxima whose operands are also used as they are."""

    def extremes(x):
        both = torch.stack([x + x, -x - x])
        a, b, c = both[..., 0], both[..., 1], both[..., 2]
        larger = torch.where(a > b, a, b)
        return both.amax(-1), both.amin(-1), torch.where(larger > c, larger, c), torch.maximum(a, b).relu()

    assert_fused(extremes, torch.randint(-50, 50, (300, 4), device=DEVICE, dtype=dtype), exact=True)


def test_a_copy_of_another_shape_raises_also_with_gradients():
    _, fused = programs("(x * 2).copy_(y.t())", "x, y")
    with counting() as counts:
        for _ in range(3):
            fused(values([[1.0] * 3] * 3).requires_grad_(), values([[1.0] * 3] * 3))
    assert counts.launches == 3
    with pytest.raises(RuntimeError, match="must match the size"):
        fused(values([[1.0] * 3] * 8).requires_grad_(), values([[1.0] * 8] * 8))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_steps_see_a_16_bit_value_as_eager_rounded_it(dtype):
    def steps(a, b):
        ratio = a / b
        return ratio.floor(), ratio.long(), ratio == 2, torch.div(a, b, rounding_mode="trunc"), (a * b).isinf()

    b = torch.arange(1, 400, device=DEVICE).to(dtype)
    assert_fused(steps, torch.cat([b * 2, b * 3, b * 7]), b.repeat(3), exact=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "expression",
    ["x.exp()", "x.sigmoid()", "x.tanh()", "x.erf()", "x.log()", "x.sqrt()", "x.reciprocal()", "nn.silu(x)"]
    + [
        "nn.gelu(x)",
        "nn.gelu(x, approximate='tanh')",
        "nn.mish(x)",
        "x.expm1()",
        "x.log1p()",
        "nn.elu(x)",
        "nn.softplus(x)",
    ],
)
def test_approximations_are_within_one_rounding_for_every_16_bit_value(expression, dtype):
    x = torch.arange(-(2**15), 2**15, device=DEVICE).short().view(dtype)
    eager, fused = programs(expression)
    with counting() as counts:
        got = fused(x)
    assert counts.launches == 1
    # The absolute part is float16's smallest step, and about what float32 loses in the tail of GELU.
    torch.testing.assert_close(got, eager(x.double()).to(dtype), rtol=torch.finfo(dtype).eps, atol=6e-8, equal_nan=True)


def test_variance_keeps_its_digits_beside_a_large_mean():
    def variance(x):
        return x.var(1)

    x = torch.randn(3, 500, device=DEVICE) + 1e4
    got = assert_fused(variance, x, rtol=1e-2, atol=0)
    torch.testing.assert_close(got.double(), x.double().var(1), rtol=1e-4, atol=0)


def test_a_variance_that_overflows_is_infinite_also_where_the_sum_does():
    def variance(x):
        return x.var(1)

    assert_fused(variance, values([[3e38, 2e38, 3e38], [1.0, inf, 2.0]], torch.float32))


@pytest.mark.parametrize("arguments", ["None, None, y, y", "y, None, y, z", "None, None, y[::2], z[::2]"])
def test_a_running_statistic_that_is_also_another_argument_or_has_gaps_is_left_to_eager(arguments):
    expression = f"torch.batch_norm(x.sin() * 2, {arguments}, True, 0.25, 1e-5, False), y"
    eager, fused = programs(expression, "x, y, z")
    x, statistics = values(TIES), values([[1.0, 2.0, 3.0, 4.0] * (2 if "::" in arguments else 1)] * 2)
    with counting() as counts:
        got = fused(x, *(row.clone() for row in statistics))
    assert counts.launches == 1
    assert_same(got, eager(x, *(row.clone() for row in statistics)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_training_batch_norm_updates_its_running_statistics(dtype):
    def norm(x, mean, variance, weight):
        return torch.batch_norm(x, weight, weight, mean, variance, True, 0.25, 1e-5, False).relu()

    x = torch.randn(5, 3, 7, device=DEVICE).to(dtype)
    assert_fused(norm, x, *(torch.rand(3, device=DEVICE) + 0.5 for _ in range(3)))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_under_autocast_has_eagers_dtype(mode):
    eager, fused = programs(f"nn.pad(x * 2 + 1, [1, 1], '{mode}')")
    x = values([TIES], torch.bfloat16)
    with torch.autocast(DEVICE, torch.bfloat16), counting() as counts:
        assert_same(fused(x), eager(x))
    assert counts.launches == 1
