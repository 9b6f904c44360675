"""What a fused forward pass saves: nothing that is overwritten, and hardly more bytes than eager."""

import copy
import hashlib
import io

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, counting, leaf, optimized, script, single_ops
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

import tsfuser


def plainly(program, *arguments):
    return program(*arguments)


def under_hooks(program, *arguments):
    """Hooks switch off autograd's check of version counters."""
    with saved_tensors_hooks(lambda t: t.detach(), lambda t: t):
        return program(*arguments)


def checkpointed(program, *arguments):
    with set_checkpoint_early_stop(False):
        return checkpoint(program, *arguments, use_reentrant=False)


def gradients(way, program, leaves, order=1):
    """Calls `program` twice before backward, on tensors that are no leaves."""
    ends = tree_leaves([way(program, *(t * 1 for t in leaves)) for _ in range(2)])
    for n in range(order):
        total = sum(end.square().sum() for end in ends)
        ends = torch.autograd.grad(total, leaves, create_graph=n + 1 < order, materialize_grads=True)
    return ends


def assert_eagers_gradients(way, program, leaves, order=1, fused=None):
    fused = fused or optimized(copy.deepcopy(program))
    with single_ops(), counting() as counts:
        got = gradients(way, fused, leaves, order)
    assert counts.launches > 0
    torch.testing.assert_close(got, gradients(plainly, program, leaves, order))


# Tensors that are overwritten


def residual(x: Tensor, w: Tensor) -> Tensor:
    h = x @ w
    h += F.gelu(h + 1.0) @ w
    return h


def through_a_view(x: Tensor, w: Tensor) -> Tensor:
    h = x @ w
    y = (h + 1).sin() @ w
    h.t()[0].zero_()
    return y + h


def through_a_list(x: Tensor, w: Tensor) -> Tensor:
    states = [x @ w]
    for _ in range(x.size(0)):
        states.append((states[-1] + 1).sin() @ w)
    states[x.size(0) - 2].mul_(3)
    return states[-1]


def recurrence(x: Tensor, w: Tensor) -> Tensor:
    out = torch.zeros_like(x)
    for t in range(1, x.size(0)):
        out[t] = torch.tanh(out[t - 1] + x[t]) @ w
    return out


def in_the_next_trip(x: Tensor, w: Tensor) -> Tensor:
    h, y = x @ w, x
    for _ in range(x.size(0)):
        h.addmm_(y, w, alpha=0.1)
        y = (h + 1).sin()
    return y


def in_a_branch(x: Tensor, w: Tensor) -> Tensor:
    h = x @ w
    y = (h * 2).cos() @ w
    if bool(y.sum() < 1e9):
        h.add_(y)
    return h


def result_overwritten(x: Tensor, w: Tensor) -> Tensor:
    h = x + x.flip(0) * 2
    y = (h * 3).sin()
    return h.addmm_(y, w)


OVERWRITING = [residual, through_a_view, through_a_list, recurrence, in_the_next_trip, in_a_branch, result_overwritten]


@pytest.mark.parametrize("way", [plainly, under_hooks])
@pytest.mark.parametrize("program", OVERWRITING)
def test_a_tensor_that_the_script_overwrites_is_not_saved(program, way):
    assert_eagers_gradients(way, program, (leaf(4, 5), leaf(5, 5)))


def test_an_in_place_residual_may_be_checkpointed():
    assert_eagers_gradients(checkpointed, residual, (leaf(4, 5), leaf(5, 5)))


def test_second_derivatives_pass_what_is_saved_in_place_of_an_overwritten_tensor():
    assert_eagers_gradients(under_hooks, residual, (leaf(4, 5), leaf(5, 5)), order=2)


def test_two_arguments_may_be_one_tensor():
    def twice(x: Tensor, same: Tensor, w: Tensor) -> Tensor:
        return same.addmm_((x + 1).sin(), w)

    def aliasing(program):
        return lambda x, w: program(x, x, w)

    assert_eagers_gradients(under_hooks, aliasing(twice), (leaf(4, 5), leaf(5, 5)), fused=aliasing(optimized(twice)))


class RunningMean(nn.Module):
    def __init__(self, updates_first):
        super().__init__()
        self.updates_first = updates_first
        self.register_buffer("mean", torch.zeros(5, device=DEVICE, dtype=torch.float64))

    def update(self, x: Tensor):
        with torch.no_grad():
            self.mean.mul_(0.9).add_(x.mean(0) * 0.1)

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        if self.updates_first:
            self.update(x)
        y = (x @ w - self.mean).sin()
        if not self.updates_first:
            self.update(x)
        return y


@pytest.mark.parametrize("way", [plainly, under_hooks])
@pytest.mark.parametrize("updates_first", [False, True])
def test_a_buffer_that_this_call_or_the_next_updates_is_not_saved(updates_first, way):
    assert_eagers_gradients(way, RunningMean(updates_first), (leaf(4, 5), leaf(5, 5)))


def test_a_group_may_overwrite_an_argument_that_its_backward_needs():
    def decayed(x: Tensor, state: Tensor) -> Tensor:
        y = (x + state).sin()
        state.mul_(0.5)
        return y

    x, state = leaf(20), leaf(20).detach()
    want = (x + state).cos()
    with counting() as counts:
        torch.testing.assert_close(torch.autograd.grad(optimized(decayed)(x, state).sum(), x)[0], want)
    assert counts.launches == 2 and counts.fallbacks == 0


def test_an_inference_tensor_is_not_saved():
    def rotated(x: Tensor, angles: Tensor) -> Tensor:
        return x * angles.cos() + 1

    with torch.inference_mode():
        angles = torch.arange(5.0, device=DEVICE, dtype=torch.float64)
    fused = optimized(rotated)
    assert_eagers_gradients(plainly, lambda x: rotated(x, angles), (leaf(4, 5),), fused=lambda x: fused(x, angles))


def test_the_caller_may_overwrite_a_result_that_eager_does_not_save():
    def quotient(x: Tensor, y: Tensor) -> Tensor:
        return (x + y) / (y.flip(0) * x + 9)

    def doubling(program):
        return lambda x, y: program(x, y).mul_(2)

    assert_eagers_gradients(under_hooks, doubling(quotient), (leaf(9), leaf(9)), fused=doubling(optimized(quotient)))


def test_a_saved_module_still_knows_what_it_overwrites():
    file = io.BytesIO()
    torch.jit.save(optimized(residual), file)
    file.seek(0)
    assert_eagers_gradients(under_hooks, residual, (leaf(4, 5), leaf(5, 5)), fused=torch.jit.load(file))


def test_a_group_from_an_older_file_saves_no_input_until_it_is_optimized_again():
    def residual(x: Tensor, w: Tensor) -> Tensor:
        h = x.kron(w[:1, :1])
        h += F.gelu(h + 1.0).kron(w[:1, :1])
        return h

    older = tsfuser.optimize(script(residual))
    text = older.graph.findNode("tsfuser::group").inputsAt(0).node()
    body = text.s("value").partition("\n")[2].partition("# inputs:")[0]
    text.s_("value", f"tsfuser-group 1 {hashlib.sha1(body.encode()).hexdigest()}\n{body}")
    assert_eagers_gradients(under_hooks, residual, (leaf(4, 5), leaf(5, 5)), fused=older)
    assert "# inputs:" not in str(older.graph)
    assert "# inputs: changes" in str(tsfuser.optimize(older).graph)


def test_a_group_learns_what_an_optimized_caller_overwrites():
    def activation(h: Tensor) -> Tensor:
        return F.gelu(h + 1.0)

    unit, inner = torch.jit.CompilationUnit(), optimized(activation)
    source = "def caller(x, w):\n    h = x @ w\n    h += inner(h) @ w\n    return h\n"
    unit.define(source, {"inner": inner}.get)
    assert_eagers_gradients(under_hooks, residual, (leaf(4, 5), leaf(5, 5)), fused=tsfuser.optimize(unit.caller))


# Bytes


def saved_by(program, *arguments):
    """The results, and the size in bytes of each piece of memory that is held for backward."""
    storages = {}

    def pack(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with saved_tensors_hooks(pack, lambda t: t):
        return program(*arguments), list(storages.values())


def conv_relu(x: Tensor, w: Tensor) -> Tensor:
    h = x.view(4, 4, 32, 8)
    for _ in range(3):
        h = F.conv2d(h, w[:4, :4, None, None], w[0, :4]).relu()
    return h


def last_token(x: Tensor, w: Tensor) -> Tensor:
    return (x @ w)[-1].log_softmax(-1)


def summed(x: Tensor, w: Tensor) -> Tensor:
    return F.gelu(x @ w + x @ w.t() + x)


def attention(x: Tensor, w: Tensor) -> Tensor:
    return torch.softmax((x @ x.t()) * 0.125, -1) @ x @ w


def residual_stream(x: Tensor, w: Tensor) -> Tensor:
    for _ in range(3):
        x = x + F.layer_norm(x, [32]) @ w
    return x


def sinkhorn(x: Tensor, w: Tensor) -> Tensor:
    x = x @ w
    for _ in range(5):
        x = x - x.logsumexp(0, keepdim=True)
        x = x - x.logsumexp(1, keepdim=True)
    return x


@pytest.mark.parametrize(
    ("program", "dtype"),
    [(program, torch.float64) for program in (conv_relu, last_token, summed, attention, residual_stream, sinkhorn)]
    + [(program, torch.bfloat16) for program in (conv_relu, summed, attention, residual_stream)],
)
def test_backward_holds_at_most_a_quarter_more_than_eagers(program, dtype):
    leaves = leaf(128, 32, dtype=dtype), (leaf(32, 32, dtype=dtype) / 6).detach().requires_grad_()
    with single_ops(), counting() as counts:
        result, sizes = saved_by(optimized(program), *leaves)
    eager_result, eager_sizes = saved_by(program, *leaves)
    assert sum(sizes) <= 1.25 * sum(eager_sizes)
    assert counts.launches > 0 and counts.fallbacks == 0

    seed = torch.randn_like(result)
    for got, want in zip(*(torch.autograd.grad(r, leaves, seed) for r in (result, eager_result)), strict=True):
        assert (got - want).norm() <= (1e-10 if dtype == torch.float64 else 5e-2) * want.norm()


@pytest.mark.parametrize("program", [conv_relu, summed, attention])
def test_second_derivatives_pass_saved_results_and_intermediates(program):
    assert_eagers_gradients(plainly, program, (leaf(128, 32), leaf(32, 32)), order=2)


def test_leaves_are_saved_as_they_are_held_anyway():
    def added(x: Tensor, y: Tensor) -> Tensor:
        return F.gelu(x + y)

    leaves = leaf(30, 20), leaf(30, 20)
    saved = []
    with saved_tensors_hooks(lambda t: saved.append(t.data_ptr()) or t.detach(), lambda t: t):
        optimized(added)(*leaves)
    assert saved == [t.data_ptr() for t in leaves]


def test_a_saved_intermediate_has_the_layout_of_the_result():
    def added(x: Tensor, y: Tensor) -> Tensor:
        return F.gelu(x + y)

    x, y = (leaf(30, 20).t() * 1 for _ in range(2))
    strides = []
    with saved_tensors_hooks(lambda t: strides.append(t.stride()) or t.detach(), lambda t: t):
        result = optimized(added)(x, y)
    assert strides == [result.stride()]


def test_a_value_that_is_saved_in_16_bits_is_the_one_that_forward_used():
    def masked(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        return (x + y + mask).log_softmax(-1)

    x, y = leaf(8, 40, dtype=torch.bfloat16), leaf(8, 40, dtype=torch.bfloat16)
    mask = torch.full_like(x, -10000.0)
    result, sizes = saved_by(optimized(masked), x * 9, y * 9, mask)
    assert max(sizes) == x.nbytes and sum(sizes) < 2 * x.nbytes
    # A row of a softmax's gradient sums to 0 only if backward finds the weights that forward summed.
    (gradient,) = torch.autograd.grad(result, x, torch.ones_like(result))
    assert gradient.float().sum(-1).abs().max() < 0.02 * gradient.float().abs().sum(-1).max()


def test_a_part_of_a_tensor_that_a_fallback_overwrites_is_not_saved():
    def program(x: Tensor) -> tuple[Tensor, Tensor]:
        whole = x.sin() * 2
        parts = whole.split(2)
        stacked = torch.stack(parts).msort()
        result = (parts[0] * 3 + stacked[0]).cos()
        whole.mul_(5.0)
        return result, whole

    x = torch.randn(4, 3, device=DEVICE, requires_grad=True)
    with counting() as counts:
        got = torch.autograd.grad(tsfuser.optimize(script(program))(x)[0].sum(), x)
    assert counts.launches > 0
    torch.testing.assert_close(got, torch.autograd.grad(program(x)[0].sum(), x))
