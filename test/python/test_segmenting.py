"""The segmenter's choices give eager's results, and explain says why a kernel stands alone."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_fused, assert_same, counting, environment, normal, script
from torch import Tensor

import tsfuser


def costly(x: Tensor) -> Tensor:
    """About 1,000 instructions, so that tensors of a size that the emulator can run are worth a launch."""
    for _ in range(3):
        x = torch.lgamma(x.abs().atan() + 3).digamma()
    return x


def kernels_of(program, *arguments):
    assert_fused(program, *arguments, optimize=True, rtol=1e-4, atol=1e-4)
    return tsfuser.explain(tsfuser.optimize(script(program)), *arguments).kernels


def test_costly_work_is_stored_before_a_large_gather_and_not_before_a_small_one():
    def per_edge(atoms: Tensor, edges: Tensor) -> Tensor:
        return costly(atoms)[edges] * 2

    fused = tsfuser.optimize(script(per_edge))
    for count, launches in ((50, 1), (20_000, 2), (60, 1)):
        arguments = normal(40, 8), torch.randint(40, (count,), device=DEVICE)
        with counting() as counts:
            assert_same(fused(*arguments), per_edge(*arguments), rtol=1e-4, atol=1e-4)
        assert counts.launches == launches


@pytest.mark.parametrize("axis", [0, 1])
def test_a_cheap_part_of_a_cat_does_not_pay_for_a_costly_one(axis):
    def join(x: Tensor, tail: Tensor, axis: int) -> Tensor:
        return torch.cat([x, costly(tail), x.narrow(axis, 1, 5)], axis).sin()

    shapes = [(400, 410), (3, 410)] if axis == 0 else [(400, 410), (400, 3)]
    (kernel,) = kernels_of(join, *(normal(*shape) for shape in shapes), axis)
    assert kernel.bytes_moved < 10 * 400 * 410 * 4
    assert kernel.grid[0] * kernel.block[0] * kernel.vector_width < 403 * 410


def test_a_part_of_a_cat_that_has_no_reduction_loses_its_rows():
    def join(x: Tensor, rest: Tensor) -> Tensor:
        return torch.cat([costly(x).sum(1), rest])

    assert kernels_of(join, normal(900, 200), normal(700))


def test_a_scatter_into_few_elements_gives_eagers_sums():
    def histogram(bins: Tensor, weights: Tensor) -> Tensor:
        return weights.new_ones([3]).index_add(0, bins, weights * 2)

    bins = torch.randint(3, (5000,), device=DEVICE)
    assert len(kernels_of(histogram, bins, bins + 1)) == 3


def test_a_longer_reduction_after_a_shorter_one_shares_its_kernel():
    def totals(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        return torch.stack([a.amax(1), b.var([1, 2]), c.amin(1)], 1)

    for lengths in ((20, 6, 90), (90, 6, 20), (20, 30, 40)):
        assert (
            len(kernels_of(totals, normal(9, lengths[0]) - 9, normal(9, lengths[1], 5), normal(9, lengths[2]) + 9)) == 1
        )


def test_a_stored_tensor_reaches_a_reader_in_its_own_kernel():
    def standardise(x: Tensor) -> tuple[Tensor, Tensor]:
        centred = x - x.mean(1, keepdim=True)
        return centred, centred.square().sum(0)

    assert [kernel.scheduler for kernel in kernels_of(standardise, normal(70, 40))][:1] == ["inner_outer"]


def test_a_reduction_may_be_needed_both_along_an_axis_and_at_one_place_of_it():
    def relative(x: Tensor) -> tuple[Tensor, Tensor]:
        totals, largest = x.sum(-1), x.amax(-1)
        return totals - totals[..., :1], largest[..., :1] - largest

    for shape in ((40, 40), (3, 40, 40), (40, 30)):
        assert kernels_of(relative, normal(*shape))


def test_column_sums_keep_their_schedule_when_an_unread_store_goes():
    def columns(x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        y = costly(x.softmax(1))
        return y.sum(0) * weights, y.amax(0)

    # With gaps in `x`, the store of `y` is row-major, and so lies across the loads.
    x, weights = normal(200, 1800, dtype=torch.float64)[:, ::2].t(), normal(30, 200, dtype=torch.float64)
    assert kernels_of(columns, x, weights)[0].scheduler == "inner_outer"


def test_explain_says_why_each_kernel_stands_alone():
    def sweep(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return x.softmax(0).softmax(1), y.sum(1)

    told = tsfuser.explain(tsfuser.optimize(script(sweep)), x := normal(30, 40), x[:7, :20])
    reasons = [kernel.reason for kernel in told.kernels]
    assert reasons[0] == "" and all(reasons[1:])
    assert any("a reduction along other axes" in reason for reason in reasons)
    assert any("its rows are not those of an earlier kernel" in reason for reason in reasons)
    assert all(reason in repr(told) for reason in reasons)


def test_the_kernel_graph_can_be_dumped(capfd):
    def shift(x: Tensor) -> Tensor:
        return x[1:].exp() + 0.375

    with environment(TSFUSER_DUMP="Kernel_Graph"):
        assert_fused(shift, normal(9), optimize=True)
    assert "kernel over [" in capfd.readouterr().out


def sinkhorn(x, steps):
    for step in range(steps):
        x = x - x.logsumexp(step % 2, keepdim=True)
    return x


def layer_norms(x, steps):
    for _ in range(steps):
        x = F.layer_norm(x, [x.size(1)]) + x
    return x


def short_products(x, steps):
    x = start = x[:, :9].reshape(-1, 3, 3)
    for _ in range(steps):
        x = (x.unsqueeze(3) * start.unsqueeze(1)).sum(2).tanh()
    return x


@pytest.mark.parametrize("chain", [sinkhorn, layer_norms, short_products])
def test_the_source_of_a_training_step_grows_with_the_program_and_no_faster(chain):
    x = normal(20, 24, dtype=torch.float64, requires_grad=True)

    def source_bytes(steps):
        fused = tsfuser.optimize(torch.jit.trace(lambda x: chain(x, steps), x, check_trace=False))
        gradients = []
        launches = tsfuser._C.record_launches(lambda: gradients.extend(torch.autograd.grad(fused(x).sin().sum(), x)))
        assert_same(gradients, torch.autograd.grad(chain(x, steps).sin().sum(), x), rtol=1e-6, atol=1e-6)
        return sum(len(launch.source) for launch in launches)

    assert 0 < source_bytes(24) <= 6 * source_bytes(6)


@pytest.mark.parametrize("gpu", ["t4"] if DEVICE == "cpu" else [""])
def test_the_gradients_of_many_column_weights_fit_in_shared_memory(gpu):
    def layers(x, *weights):
        for gain, shift in zip(weights[::2], weights[1::2]):
            x = torch.tanh(x * gain + shift)
        return x

    x = normal(96 if DEVICE == "cpu" else 4096, 256, dtype=torch.float64)
    weights = [normal(256, dtype=torch.float64, requires_grad=True) for _ in range(40)]
    with environment(TSFUSER_EMULATOR=gpu or None), counting() as counts:
        fused = tsfuser.optimize(torch.jit.trace(layers, (x, *weights), check_trace=False))
        got, want = (torch.autograd.grad(f(x, *weights).sum(), weights) for f in (fused, layers))
    assert counts.launches > 1 and counts.fallbacks == 0
    assert_same(got, want, rtol=1e-9, atol=1e-9)


def test_nested_short_sums_do_not_make_a_kernel_of_hundreds_of_loads():
    def quadratic_form(matrices: Tensor, shifts: Tensor, vectors: Tensor) -> Tensor:
        return (((matrices + shifts) * vectors.unsqueeze(1)).sum(2) * vectors).sum(1)

    kernels = kernels_of(quadratic_form, normal(50, 16, 16), normal(50, 16, 16), normal(50, 16))
    assert max(kernel.source.count("\n") for kernel in kernels) < 600
