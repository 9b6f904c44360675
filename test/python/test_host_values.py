"""Sizes, dtypes, numbers, lists and branches on them live inside a group."""

import itertools

import pytest
import torch
from snippets import Snippet, check_fused, normal
from support import assert_fused, assert_same, counting, script
from torch import Tensor

import tsfuser


def kernels_made(counts):
    return counts.compiled + counts.disk_hits


@pytest.mark.parametrize(
    "text",
    [
        "h = x.sin(); h[:, : h.size(-1) // 2] / len(h)",
        "h = x.sin(); h * math.sqrt(2.0 / s) + h.numel() % n",
        "h = x.sin(); h.double().to(h.dtype) * h.dim()",
        "h = x.sin(); h.reshape(list(h.shape[:-1]) + [2, -1]) * max(n, h.shape[0])",
        "h = x.sin(); a, b = h.shape; h.reshape(b, a) - (a - b) ** 2",
        "h = x.sin(); h * 2 if h.size(0) > n and not h.is_contiguous() else h + 1",
        "h = x.sin(); h.sum(n - 3) if s > 0 else h.sum(0)",
        "h = x.sin(); torch._assert(h.dim() == 2, 'it has {}'.format(h.shape)); h * len('{}'.format([n, 20]))",
        "h = x.sin(); sizes = list(h.shape).copy(); sizes[0] = n; h * sum(sizes) + sum(h.shape)",
        "torch.norm(x.sin(), p=2, dim=-1) + 1",
    ],
)
def test_host_work_does_not_cut_a_group(text):
    snippet = Snippet(text, x=normal(4, 6), n=3, s=1.5)
    snippet.check_fused()
    snippet.check_fused(x=normal(8, 7).t(), n=2, s=0.25)


def test_numbers_are_kernel_arguments():
    snippet = Snippet("(x * (s / 2) + (n + 1) * 3).sin()", x=normal(5), n=0, s=0.0)
    assert sum(kernels_made(snippet.check_fused(n=n, s=n / 8)) for n in range(1, 20)) == 0


def test_a_list_of_sizes_stays_symbolic():
    snippet = Snippet("x.sin().view(shape) + 1", x=normal(24), shape=[4, 6])
    assert sum(kernels_made(snippet.check_fused(x=normal(6 * n), shape=[n, 6])) for n in range(5, 25)) <= 3


@pytest.mark.parametrize(
    "length", ["n + 2", "n - 2", "n * 2", "n // 2", "n + n % 2", "abs(-n)", "min(n, 2 * n - 3)", "max(n, 3)", "int(n)"]
)
@pytest.mark.parametrize("trace", [False, True])
def test_a_size_that_is_worked_out_from_sizes_stays_symbolic(length, trace):
    snippet = Snippet(f"n = x.size(0); y[: {length}].sin() + 1", x=normal(8), y=normal(200))
    if trace and not length.startswith(("min", "max", "int")):  # a trace would hold those as constants
        snippet.scripted = torch.jit.trace(
            lambda x, y: snippet.eager(x, y), tuple(snippet.arguments.values()), check_trace=False
        )
        snippet.check()
    assert sum(kernels_made(snippet.check_fused(x=normal(n))) for n in range(16, 96, 8)) <= 3


def test_an_error_in_scalar_arithmetic_is_raised():
    snippet = Snippet("x.sin() * (6 // n)", x=normal(5), n=2)
    with pytest.raises(RuntimeError, match=r"division by 0|ZeroDivision"):
        snippet.scripted(normal(5), 0)
    snippet.check_fused(n=-4)


def checked(x: Tensor, rate: float) -> Tensor:
    h = x.sin()
    if rate < 0.0 or h.size(0) > 6:
        raise ValueError(f"bad rate {rate} or size")
    return h * rate


def test_a_branch_that_only_raises_is_a_check():
    scripted = script(checked)
    for _ in range(3):
        scripted(normal(5), 0.5)
    for size, rate in ((5, -1.0), (7, 0.5)):
        with pytest.raises(torch.jit.Error, match="bad rate"):
            scripted(normal(size), rate)
    x = normal(5)
    with counting() as counts:
        assert_same(scripted(x, 2.0), checked(x, 2.0))
    assert (counts.launches, counts.fallbacks, kernels_made(counts)) == (1, 0, 0)


def heads(x: Tensor) -> Tensor:
    h = x.sin()
    batch, length, width = h.shape
    h = h.view(batch, length, 2, width // 2).transpose(1, 2)
    return torch.cat([-h[..., h.shape[-1] // 2 :], h[..., : h.shape[-1] // 2]], -1).reshape(batch * 2, -1) / length


@pytest.fixture
def no_autocast_pass():
    """TorchScript's own pass for autocast crashes on a program that asks whether autocast is on."""
    before = torch._C._jit_set_autocast_mode(False)
    yield
    torch._C._jit_set_autocast_mode(before)


@pytest.mark.usefixtures("no_autocast_pass")
@pytest.mark.parametrize("prepare", [script, lambda program: tsfuser.optimize(script(program))])
def test_a_branch_on_the_modes_joins_a_group_and_follows_them(prepare):
    def by_mode(x: Tensor, y: Tensor) -> Tensor:
        h = x.sin()
        why = "autocast" if torch.is_autocast_cpu_enabled() else ""
        if torch.is_grad_enabled():
            why += "leaf" if any([x.requires_grad, y.requires_grad]) else "on"
            why += "!" if h.requires_grad else ""
        return (h + y) * len(why)

    fused, x, y = prepare(by_mode), normal(4, 6), normal(6)
    for _ in range(2):
        for is_enabled, is_autocast, trains_x, trains_y in itertools.product([False, True], repeat=4):
            arguments = x.detach().requires_grad_(trains_x), y.detach().requires_grad_(trains_y)
            with torch.set_grad_enabled(is_enabled), torch.autocast("cpu", enabled=is_autocast):
                assert_same(fused(*arguments), by_mode(*arguments))
    assert_fused(by_mode, x, y, kernels=1)


def test_a_no_grad_block_that_asks_for_the_mode_hears_its_own():
    def inside(x: Tensor) -> Tensor:
        with torch.no_grad():
            h = x.sin() * 2 if torch.is_grad_enabled() else x.cos() * 3
        return h + x

    assert_fused(inside, normal(4, 6), optimize=True)


def test_a_branch_on_whether_two_tensors_are_one_follows_its_arguments():
    def compare(x: Tensor, y: Tensor) -> Tensor:
        h = x.sin()
        return h * (2 if x is y else 3) + (5 if h is h.contiguous() else 7) + (1 if h is not y else 0)

    fused, x = tsfuser.optimize(script(compare)), normal(4, 6)
    for y in normal(6), x.clone(), x, x.view(4, 6):
        with counting() as counts:
            assert_same(fused(x, y), compare(x, y))
        assert counts.launches > 0 and counts.fallbacks == 0
    assert_fused(compare, x, normal(6), kernels=1)


def test_the_size_arithmetic_of_a_traced_graph_stays_symbolic():
    traced = torch.jit.trace(heads, normal(2, 3, 8), check_trace=False)
    for _ in range(2):
        traced(normal(2, 3, 8))
    with counting() as counts:
        for batch in range(3, 20):
            x = normal(batch, 3, 8)
            assert_same(traced(x), heads(x))
    assert (counts.launches, counts.fallbacks) == (17, 0)
    assert kernels_made(counts) <= 1


def test_the_size_checks_of_functional_norms_join_the_group():
    check_fused("F.instance_norm(x.sin()).relu()", x=normal(2, 3, 4, 5))


def under_autocast(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    h = x * x
    return h.prod(0), h.softmax(1), h.square(), torch.addcmul(h, h, y)


@pytest.mark.parametrize("prepare", [lambda f: f, tsfuser.optimize])
def test_autocast_widens_the_ops_that_it_widens_in_eager(device, prepare):
    x, y = normal(3, 4, dtype=torch.bfloat16), normal(())
    scripted = prepare(script(under_autocast))
    before = torch._C._jit_set_autocast_mode(False)  # TorchScript's own casts are not quite eager's
    try:
        with torch.autocast(device, torch.bfloat16), counting() as counts:
            for _ in range(3):
                assert_same(scripted(x, y), under_autocast(x, y), rtol=3e-2, atol=3e-2)
    finally:
        torch._C._jit_set_autocast_mode(before)
    assert counts.launches > 0
