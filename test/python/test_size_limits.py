"""Large tensors, high ranks and large groups."""

import pytest
import torch
from support import DEVICE, assert_fused, assert_same, counting, script
from torch import Tensor

import tsfuser

needs_large_gpu = pytest.mark.skipif(
    DEVICE != "cuda" or torch.cuda.mem_get_info()[0] < 12 << 30, reason="needs a GPU with 12 GB free"
)


def shift(x: Tensor, y: Tensor) -> Tensor:
    return x * 3 + y


def totals(x: Tensor) -> tuple[Tensor, Tensor]:
    h = x ^ 1
    return h.amax(0), h.amin(1)


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, device=DEVICE)


@needs_large_gpu
def test_inputs_past_two_billion_elements_after_small_ones():
    fused = tsfuser.optimize(script(shift))
    for count in (1024, (1 << 31) + 1025):
        x = random_bytes(count)
        with counting() as counts:
            assert torch.equal(fused(x, x), x * 4)
        assert counts.launches == 1


@needs_large_gpu
def test_a_reduction_past_two_billion_elements():
    x = torch.full((46_400, 46_400), 7, dtype=torch.uint8, device=DEVICE)
    x[-1, -3], x[-2, 5] = 200, 0
    with counting() as counts:
        assert_same(tsfuser.optimize(script(totals))(x), totals(x))
    assert counts.launches > 0


def test_a_small_view_whose_offsets_pass_two_billion():
    fused = tsfuser.optimize(script(shift))
    buffer = torch.empty((1 << 31) + 64, dtype=torch.uint8, device=DEVICE)  # on the CPU, untouched pages cost nothing
    for stride in (64, 1 << 30):
        x = buffer.as_strided((3, 8), (stride, 1)).copy_(random_bytes(3, 8))
        with counting() as counts:
            assert_same(fused(x, x), shift(x, x))
        assert counts.launches == 1


def test_rank_twelve():
    def fold(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        h = x * y + 1
        return h, h.sum([1, 4, 11])

    x = torch.randn([2] * 12, device=DEVICE).permute(*torch.randperm(12).tolist())
    assert_fused(fold, x, torch.randn([2, 1] * 6, device=DEVICE), optimize=True)


def test_five_hundred_inputs_with_their_gradients():
    def total(*terms):
        return sum(a * b for a, b in zip(terms[::2], terms[1::2], strict=True))

    terms = [torch.randn(5, device=DEVICE, dtype=torch.float64, requires_grad=True) for _ in range(500)]
    fused = tsfuser.optimize(torch.jit.trace(total, terms, check_trace=False))
    with counting() as counts:
        result = fused(*terms)
        gradients = torch.autograd.grad(result.sum(), terms)
    assert counts.launches > 0 and counts.fallbacks == 0
    assert_same((result, gradients), (total(*terms), torch.autograd.grad(total(*terms).sum(), terms)))


def test_a_chain_of_ten_thousand_ops():
    def chain(x):
        for _ in range(5000):
            x = x * 3 + 1
        return x

    assert_fused(chain, torch.arange(6, device=DEVICE, dtype=torch.int32), trace=True, optimize=True, exact=True)


def test_a_hundred_nested_diamonds_with_their_gradients():
    def ladder(x):
        for _ in range(100):
            x = x * 0.5 + x.sin()
        return x

    x = torch.randn(6, device=DEVICE, dtype=torch.float64, requires_grad=True)
    fused = tsfuser.optimize(torch.jit.trace(ladder, x, check_trace=False))
    with counting() as counts:
        assert_same(*(torch.autograd.grad(f(x).sum(), x) for f in (fused, ladder)))
    assert counts.launches >= 2 and counts.fallbacks == 0


def assert_lines_fuse(lines, x):
    """Returns how many kernels the program launches."""
    source = "\n    ".join(["def program(x):", *lines, "return x * 2\n"])
    scope = {}
    exec(source, scope)
    fused, written = tsfuser.optimize(torch.jit.CompilationUnit(source).program), x.clone()
    with counting() as counts:
        result = fused(written)
    assert counts.launches > 0 and counts.fallbacks == 0
    assert_same((result, written), (scope["program"](x), x))
    return counts.launches


def test_a_long_scan_in_place_is_cut_into_a_few_kernels():
    lines = [f"x[:, {k + 1}].add_(x[:, {k}] * 0.5)" for k in range(99)]
    assert 1 < assert_lines_fuse(lines, torch.randn(5, 100, device=DEVICE)) <= 8


def test_a_scan_of_twice_the_length_takes_twice_the_kernels():
    lines = [f"x[:, {k + 1}].add_(x[:, {k}] * 0.5)" for k in range(199)]
    assert assert_lines_fuse(lines, torch.randn(5, 200, device=DEVICE)) <= 16


def test_a_deep_stencil_in_place_shares_kernels_between_its_steps():
    lines = ["x[1:-1] = 0.25 * (x[2:] + x[:-2]) + 0.5 * x[1:-1]"] * 30
    assert assert_lines_fuse(lines, torch.randn(64, device=DEVICE)) <= 22


def test_sixty_shuffles_are_cut_into_a_few_kernels():
    """In one kernel, the address would have 2^60 paths through its parts."""
    assert 1 < assert_lines_fuse(["x = x.t().reshape(4, 6)"] * 60, torch.randn(4, 6, device=DEVICE)) <= 8
