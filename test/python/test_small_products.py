"""Products with a short side, and the determinants and inverses of small matrices, are generated code."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_fused, assert_same, counting, script
from torch import Tensor

import tsfuser


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, device=DEVICE, dtype=dtype)


def assert_same_derivatives(program, *arguments):
    """Asserts eager's first and second derivatives."""
    leaves = [argument.requires_grad_() for argument in arguments]

    def derivatives(function):
        first = torch.autograd.grad(function(*leaves).sin().sum(), leaves, create_graph=True)
        return first, torch.autograd.grad(sum(each.sin().sum() for each in first), leaves)

    with counting() as counts:
        got = derivatives(tsfuser.optimize(script(program)))
    assert counts.launches > 0 and counts.fallbacks == 0
    torch.testing.assert_close(got, derivatives(program))


def layer(a: Tensor, b: Tensor) -> Tensor:
    return (a.sin() @ b).tanh()


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((50, 8, 3, 3), (50, 8, 3, 3)),
        ((50, 1, 2, 4), (8, 4, 3)),
        ((3,), (50, 3, 2)),
        ((50, 3), (3, 40)),
        ((50, 40), (40,)),
        ((40,), (40,)),
        ((20, 1, 40), (20, 40, 24)),
    ],
)
def test_a_product_with_a_short_side_is_part_of_one_kernel(left, right):
    assert_fused(layer, normal(*left), normal(*right), kernels=1, optimize=True)
    assert_same_derivatives(layer, normal(*left), normal(*right))


@pytest.mark.parametrize(
    ("left", "right"), [((50, 8), (8, 40)), ((2, 40), (40, 40)), ((40,), (40, 40)), ((20, 12, 12), (20, 12, 12))]
)
def test_any_other_product_is_a_library_step_between_two_kernels(left, right):
    assert_fused(layer, normal(*left), normal(*right), kernels=2, optimize=True)


def readout(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(F.silu(x), weight, bias).tanh()


@pytest.mark.parametrize("autocast", [False, True])
def test_a_readout_fuses_with_its_neighbours(autocast):
    fused = tsfuser.optimize(script(readout))
    weights = normal(1, 64, dtype=torch.float32) / 8, normal(1, dtype=torch.float32)
    for atoms in (30, 31, 1):
        x = normal(atoms, 64, dtype=torch.float32)
        with torch.autocast(DEVICE, torch.bfloat16, autocast), counting() as counts:
            assert_same(fused(x, *weights), readout(x, *weights))
        assert (counts.launches, counts.fallbacks) == (1, 0)


@pytest.mark.parametrize("sizes", [(0, 20, 24), (30, 0, 24)])
def test_a_product_with_an_empty_factor_stays_in_its_group(sizes):
    a, b = normal(*sizes[:2]), normal(*sizes[1:])
    with counting() as counts:
        assert_same(tsfuser.optimize(script(layer))(a, b), layer(a, b))
    assert counts.fallbacks == 0


def invariants(x: Tensor) -> Tensor:
    x = x + 4 * torch.ones_like(x).triu().tril()
    return (x.inverse() + torch.matrix_power(x, 2) + torch.matrix_power(x, -2)) / x.det()[..., None, None]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_small_matrices_fuse_with_their_derivatives(size):
    assert_fused(invariants, normal(20, size, size) / 2, optimize=True)
    assert_same_derivatives(invariants, normal(20, size, size) / 2)


def test_the_inverse_of_a_larger_matrix_only_ends_a_group():
    x = normal(20, 4, 4).requires_grad_()
    with counting() as counts:
        got = tsfuser.optimize(script(invariants))(x)
    assert counts.launches > 0 and counts.fallbacks == 0
    torch.testing.assert_close(got, invariants(x))


def inverse_and_determinant(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.inverse(), x.det()


@pytest.mark.parametrize(("dtype", "small", "scale"), [(torch.float32, 1e-4, 1e13), (torch.float64, 1e-10, 1e50)])
def test_the_error_of_an_inverse_grows_only_with_the_condition_number(dtype, small, scale):
    left, right = torch.linalg.qr(normal(2, 100, 3, 3)).Q
    x = (left * torch.tensor([1, small, small], device=DEVICE, dtype=torch.float64) * scale @ right).to(dtype)
    with counting() as counts:
        got = tsfuser.optimize(script(inverse_and_determinant))(x)
    assert counts.launches > 0
    for ours, exact in zip(got, inverse_and_determinant(x.double()), strict=True):
        assert (ours - exact).abs().max() <= 10 * torch.finfo(dtype).eps / small * exact.abs().max()


def test_a_singular_matrix_has_no_finite_inverse_and_spoils_no_other():
    x = normal(2, 3, 3)
    x[0] = torch.arange(9).view(3, 3)
    inverses, determinants = tsfuser.optimize(script(inverse_and_determinant))(x)
    assert not inverses[0].isfinite().any() and determinants[0] == 0
    torch.testing.assert_close(inverses[1], x[1].inverse())


def test_large_leaves_do_not_send_a_small_product_to_the_library():
    """They exceed a bucket of DistributedDataParallel, at which a library step would end the group."""

    def corner(a: Tensor, b: Tensor) -> Tensor:
        return (a[:50] @ b[:50]).tanh()

    a, b = (normal(200_000, 3, 3).requires_grad_() for _ in range(2))
    told = tsfuser.explain(tsfuser.optimize(script(corner)), a, b)
    assert len(told.kernels) == 1 and not told.unfused
