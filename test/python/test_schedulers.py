"""Each scheduler, on the shapes that reach it. In the emulator a tiny GPU brings small tensors to every rule."""

import re

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_same, environment, script, single_ops

import tsfuser

EMULATORS = ["tiny,nvrtc", "tiny,reverse,no_clusters"] if DEVICE == "cpu" else [""]


@pytest.fixture(params=EMULATORS)
def any_gpu(request):
    words = request.param if torch.version.cuda else request.param.replace(",nvrtc", "")
    with environment(TSFUSER_EMULATOR=words or None):
        yield


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, device=DEVICE).to(dtype)


def kernels_of(program, *arguments):
    """The kernels of `program`, after checking its results against a float64 run."""
    scripted = script(program)
    with single_ops():
        kernels = tsfuser.explain(scripted, *arguments).kernels
        got = [scripted(*arguments) for _ in range(3)][-1]
    wide = program(*(a.double() if a.is_floating_point() else a for a in arguments))
    pairs = zip(got, wide, strict=True) if isinstance(got, tuple) else [(got, wide)]
    for ours, exact in pairs:
        slack = 2e-4 if ours.dtype == torch.float32 else 2e-2
        assert_same(ours, exact.to(ours.dtype), rtol=slack, atol=slack)
    assert kernels
    return kernels


def scale_and_shift(x, scale, shift):
    return torch.relu(x * scale + shift)


def row_sum(x):
    return (x * x).sum(-1)


def column_sum(x):
    return (x * 0.5).sum(0)


def channel_sum(x):
    return (x * 0.5).sum([0, 2])


def row_softmax(x):
    return torch.softmax(x * 2, -1)


def column_norm(x):
    centred = x - x.mean(0, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(0, keepdim=True) + 0.1)


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("shape", [(3, 5), (70, 136), (33, 333), (4, 3000)])
def test_pointwise_with_broadcasts(shape):
    (kernel,) = kernels_of(scale_and_shift, normal(*shape), normal(shape[0], 1), normal(shape[1]))
    assert kernel.scheduler == "pointwise"


@pytest.mark.parametrize(("sizes", "dtype", "width"), [((4, 10, 3), torch.float32, 4), ((8, 10, 5), torch.float16, 8)])
def test_an_expanded_operand_leaves_the_vector_width_alone(sizes, dtype, width):
    expanded = normal(sizes[0], 1, sizes[2], dtype=dtype).expand(sizes)
    (kernel,) = kernels_of(scale_and_shift, expanded, normal(*sizes, dtype=dtype), normal(*sizes, dtype=dtype))
    assert kernel.vector_width == width
    assert f"storeVector<{width}>" in kernel.source


def test_contiguous_operands_are_indexed_without_division():
    (kernel,) = kernels_of(scale_and_shift, *(normal(5, 6, 7) for _ in range(3)))
    assert "divide" not in kernel.source


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize(("shape", "dtype"), [((2, 33, 70), torch.float32), ((1, 72, 136), torch.float16)])
def test_transposes_go_through_shared_memory(shape, dtype):
    def blend(a, b):
        return a.sigmoid() + b.transpose(1, 2), b * 2

    a = normal(*shape, dtype=dtype)
    kernels = kernels_of(blend, a, normal(shape[0], shape[2], shape[1], dtype=dtype))
    assert "transpose" in [kernel.scheduler for kernel in kernels]


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("program", [row_sum, column_sum])
@pytest.mark.parametrize("shape", [(37, 17), (5, 1000), (700, 24), (1, 40001)])
def test_a_reduction_is_one_kernel(program, shape):
    assert len(kernels_of(program, normal(*shape))) == 1


@pytest.mark.usefixtures("any_gpu")
def test_a_reduction_over_inner_and_outer_axes():
    (kernel,) = kernels_of(channel_sum, normal(30, 3, 200))
    assert kernel.scheduler == "inner_reduction"


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(9, 7), (9, 33), (3, 1024), (2, 12000), (3, 20001)])
def test_softmax_is_one_kernel_at_any_width(shape, dtype):
    assert len(kernels_of(row_softmax, normal(*shape, dtype=dtype))) == 1


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("shape", [(24, 40), (96, 37), (400, 64), (900, 100)])
def test_a_normalisation_over_an_outer_axis(shape):
    (kernel,) = kernels_of(column_norm, normal(*shape))
    assert kernel.scheduler.startswith("outer_")


def test_one_very_long_row_is_reduced_by_the_whole_device_first():
    def centre(x):
        return x - x.mean()

    assert [kernel.scheduler for kernel in kernels_of(centre, normal(300_000))] == ["inner_reduction", "pointwise"]


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("shape", [(1, 50, 40), (3, 70, 264)])
def test_sums_along_and_over_rows_share_one_pass(shape):
    def both(x, g):
        return g - x * (g * x).mean(-1, keepdim=True), (g * x).sum(1), g.sum(1)

    kernels = kernels_of(both, normal(*shape), normal(*shape))
    assert len(kernels) == 2
    assert kernels[0].scheduler == "inner_outer"


def test_reductions_of_different_lengths_share_their_rows():
    def cost(a, b):
        return (a * a).sum(1) + b.abs().amax(1)

    assert len(kernels_of(cost, normal(9, 23), normal(9, 48))) == 1


def test_a_deep_stencil_is_cut_instead_of_recomputed():
    def smooth(x):
        x = (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]).tanh()
        x = (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]).tanh()
        x = (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]).tanh()
        return (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]).tanh()

    assert len(kernels_of(smooth, normal(40, 50))) == 2


def test_results_of_unlike_shapes_share_a_launch():
    def three(a, b):
        return a.sin() + 1, F.normalize(b, dim=-1), b.cos().sum(-1)

    assert len(kernels_of(three, normal(50, 7), normal(11, 3))) == 1


def test_a_grid_reduction_gives_the_same_bits_on_every_run():
    scripted, x = script(column_sum), normal(5000, 24)
    results = [scripted(x) for _ in range(6)]
    assert "arrivesLast" in tsfuser.explain(scripted, x).kernels[0].source
    assert all(torch.equal(result, results[-1]) for result in results[2:])


@pytest.mark.parametrize("shape", [(1, 4, 16), (3, 5, 40)])
def test_a_store_that_needs_no_load_still_waits_for_the_loads(assert_fused, shape):
    def reset(x, y):
        ratio = x / (y.square() + 1)
        y.fill_(2.0)
        return ratio, ratio.var(-1), ratio.var([0, 1, 2])

    assert_fused(reset, normal(*shape), normal(*shape))


@pytest.mark.usefixtures("any_gpu")
def test_interleaved_elements_move_as_vectors():
    def turn(x, angle):
        even, odd = x[..., 0::2], x[..., 1::2]
        return torch.stack([even * angle - odd, odd * angle + even], -1).flatten(-2)

    (kernel,) = kernels_of(turn, normal(300, 128, dtype=torch.bfloat16), normal(64, dtype=torch.bfloat16))
    assert "loadVector<8>" in kernel.source
    assert "storeVector<8>" in kernel.source


# Enough points for the rules of kernels that fill the device.
MANY = 17_000 if DEVICE == "cpu" else 550_000


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize(
    ("width", "dtype", "offset", "is_staged"),
    [
        (3, torch.float16, 0, False),
        (7, torch.float32, 0, True),
        (12, torch.float32, 1, True),
        (15, torch.bfloat16, 1, True),
    ],
)
def test_short_rows_move_as_whole_words_or_through_shared_memory(width, dtype, offset, is_staged):
    x = normal((MANY + 1) * width + offset, dtype=dtype)[offset:].view(-1, width)
    (kernel,) = kernels_of(row_softmax, x)
    assert "storeVector" in kernel.source
    assert ("__syncthreads" in kernel.source) == is_staged


@pytest.mark.usefixtures("any_gpu")
def test_unrelated_columns_are_staged_together():
    def observe(x):
        return torch.stack([torch.ones_like(x[:, 0])] + [x[:, k].sin() for k in range(8)], -1)

    x = normal(MANY, 8)
    (kernel,) = tsfuser.explain(traced := torch.jit.trace(observe, x), x).kernels
    assert "__syncthreads" in kernel.source
    assert_same(traced(x), observe(x))


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("rows", [MANY + 1, MANY // 128 * 128])
def test_staged_rows_are_written_in_place_beside_others(assert_fused, rows):
    def advance(pose, order, weight):
        pose.div_(pose.square().sum(-1, keepdim=True) + 1)
        picked = weight[order]
        return torch.stack([picked[:, k % 9] * pose[:, k % 7] for k in range(10)], -1), pose.amax(-1) > 0

    order = torch.randperm(rows, device=DEVICE)
    assert_fused(advance, normal(rows, 7), order, normal(rows, 9), trace=True)


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize(("program", "width"), [(column_sum, 17), (column_sum, 333), (row_sum, 20001)])
def test_sums_of_rows_with_no_aligned_vector(program, width, dtype):
    assert len(kernels_of(program, normal(2 * MANY // width + 70, width, dtype=dtype) / 8)) == 1


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize(("program", "shape"), [(column_sum, (9000, 31)), (row_sum, (64, 65_536))])
def test_long_sums_are_within_two_roundings(assert_fused, program, shape):
    x = normal(*shape)
    got, exact = assert_fused(program, x, kernels=1, atol=1e-2, rtol=0), program(x.double())
    assert (got - exact).norm() <= 2 * torch.finfo(x.dtype).eps * exact.norm()


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("shape", [(70_001, 20), (333, 2 * MANY // 333), (2 * MANY // 64, 64)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])  # only the wider has its stores rotated
def test_a_large_transpose_is_exact(assert_fused, shape, dtype):
    def turn(x):
        return x.t().contiguous()

    assert_fused(turn, normal(*shape, dtype=dtype), kernels=1, exact=True)


@pytest.mark.usefixtures("any_gpu")
@pytest.mark.parametrize("channels", [3, 40])
def test_a_transpose_takes_operands_along_either_side(assert_fused, channels):
    def to_planes(pixels, mean, gain):
        return ((pixels.permute(0, 2, 1).float() - mean[:, None]) * gain).contiguous()

    pixels = (normal(2, MANY // channels, channels).abs() * 50).to(torch.uint8)
    assert_fused(to_planes, pixels, normal(channels), normal(MANY // channels), kernels=1)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.int64, torch.float64])
def test_a_cluster_shares_totals_of_every_size(dtype):
    def mark(x):
        return x == x.amax(-1, keepdim=True)

    x = (normal(3, 40_000) > 4).to(dtype)
    x[1, -1] = 2
    (kernel,) = kernels_of(mark, x)
    assert "receive(" in kernel.source


@pytest.mark.parametrize("finish", [lambda x: x.sum(1), lambda x: x.softmax(1)], ids=["sum", "softmax"])
def test_a_long_body_is_not_unrolled_along_its_row(finish):
    def program(x):
        for _ in range(300):
            x = x.atan()
        return finish(x)

    x = normal(2, 8000)
    fused = tsfuser.optimize(torch.jit.trace(program, x, check_trace=False))
    kernels = tsfuser.explain(fused, x).kernels
    assert kernels and all(int(size) <= 4 for k in kernels for size in re.findall(r"float t\d+\[(\d+)\]", k.source))
    assert_same(fused(x), program(x))


@pytest.mark.parametrize("offset", [0, 1])
def test_long_rows_of_odd_length_are_stored_in_aligned_words(offset):
    def program(x, weight):
        return F.layer_norm(x, [x.size(-1)], weight, weight), torch.softmax(x - 9, -1), x.amin(-1)

    x = (normal(5 * 9001 + offset, dtype=torch.float16) + 5)[offset:].view(5, 9001)
    (kernel,) = kernels_of(program, x, normal(9001, dtype=torch.float16))
    assert "storeVector<2>" in kernel.source
