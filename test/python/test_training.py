"""Groups as autograd nodes, through tsfuser.optimize."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_same, counting, leaf, optimized
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import tsfuser


def derivatives(program, arguments, order):
    """The results, and their gradients of each order along seeded directions."""
    leaves = [a for a in arguments if isinstance(a, Tensor) and a.requires_grad]
    ends = tree_leaves(program(*arguments))
    found = list(ends)
    for n in range(order):
        live = [t for t in ends if t.requires_grad]
        if not live:
            break
        seeds = [torch.randn(t.shape, generator=torch.Generator().manual_seed(n)).to(t) for t in live]
        ends = torch.autograd.grad(live, leaves, seeds, create_graph=n + 1 < order, materialize_grads=True)
        found += ends
    return found


def assert_gradients(program, *arguments, order=1, fused=None, **tolerances):
    with counting() as counts:
        got = derivatives(fused or optimized(program), arguments, order)
    assert counts.launches > 0 and counts.fallbacks == 0, tsfuser._C.last_refusal()
    torch.testing.assert_close(got, derivatives(program, arguments, order), equal_nan=True, **tolerances)


def gated(x: Tensor, gain: Tensor) -> Tensor:
    return torch.tanh(x * gain) * x


def normalised(x: Tensor, gain: Tensor) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 0.1) * gain


def rearranged(x: Tensor, gain: Tensor) -> Tensor:
    low, high = (x * gain).chunk(2, -1)
    return torch.cat([high.sin(), low[:, ::2].flip(0)], -1).t() * x[1, 2]


def pair_energies(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    apart = x.index_select(0, second) - x[first]
    density = torch.zeros_like(x).index_add(0, first, apart * torch.exp(-apart.square().sum(-1, keepdim=True)))
    return (density * density).sum(-1)


def two_results(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return x.sin() * 2, y.exp() * x


@pytest.mark.parametrize("program", [gated, normalised, rearranged])
def test_derivatives_of_the_first_three_orders_are_eagers(program):
    assert_gradients(program, leaf(3, 20), leaf(20), order=3)


def test_derivatives_pass_gathers_and_scatters():
    first, second = torch.randint(7, (2, 30), device=DEVICE)
    assert_gradients(pair_energies, leaf(7, 3), first, second, order=2)


def test_gradcheck_and_gradgradcheck_pass():
    fused, arguments = optimized(normalised), (leaf(2, 18), leaf(18))
    assert torch.autograd.gradcheck(fused, arguments, fast_mode=True)
    assert torch.autograd.gradgradcheck(fused, arguments, fast_mode=True)


def test_a_group_is_one_node():
    x, gain = leaf(3, 20), leaf(20)
    node = optimized(normalised)(x, gain).grad_fn
    assert node.name() == "tsfuser::FusedBackward"
    assert {id(edge.variable) for edge, _ in node.next_functions} == {id(x), id(gain)}


def test_ties_kinks_and_zeros_follow_eager():
    def awkward(x: Tensor) -> list[Tensor]:
        h = x * 1.0
        return [h.amax(1), h.prod(1), torch.maximum(h, h.flip(1)), h.abs() + h.relu(), h.norm(2, 1), h.floor()]

    rows = [[2.0, 2.0, -1.0], [0.0, 0.0, 0.0], [0.0, 3.0, 4.0], [0.0, 5.0, 0.0]]
    assert_gradients(awkward, torch.tensor(rows, device=DEVICE, dtype=torch.float64, requires_grad=True))


def test_the_second_derivative_of_a_product_is_right_at_zeros():
    def product(x: Tensor) -> Tensor:
        return (x * 2).prod(1)

    rows = [[1.0, 2.0, 3.0], [0.0, 3.0, 4.0], [0.0, 5.0, 0.0], [0.0, 0.0, 0.0]]
    x = torch.tensor(rows, device=DEVICE, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(optimized(product), (x,))


class Codebook(torch.nn.Module):
    """Reads three buffers, and then changes each in a way that autograd does not see."""

    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(4)
        self.register_buffer("codes", torch.ones(4))
        self.register_buffer("usage", torch.ones(4))

    def forward(self, x: Tensor) -> Tensor:
        h = ((x - self.codes[None]).tanh() + (x - self.usage.data).sin() + (x - self.norm.running_mean).cos()).msort()
        self.codes.data.copy_(h.detach().sum(0))
        self.usage.add_(h.detach().mean(0))
        return self.norm(h)


def test_backward_is_not_misled_by_writes_that_autograd_does_not_see():
    eager, fused = (Codebook().to(DEVICE, torch.float64) for _ in range(2))
    assert_gradients(eager, leaf(5, 4), fused=optimized(fused))


def test_a_gradient_that_is_zero_everywhere_is_still_a_tensor():
    def stepped(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return x.floor() * y, (y.detach() + 1) * 2

    x, y = leaf(5), leaf(5)
    product, constant = optimized(stepped)(x, y)
    assert not constant.requires_grad
    assert torch.equal(torch.autograd.grad(product.sum(), x)[0], torch.zeros_like(x))


def test_requires_grad_and_grad_mode_may_change_between_calls():
    fused = optimized(gated)
    for needs in [(True, False), (False, False), (False, True), (True, True)]:
        x, gain = leaf(3, 4).requires_grad_(needs[0]), leaf(4).requires_grad_(needs[1])
        assert_gradients(gated, x, gain, fused=fused)
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert not fused(x, gain).requires_grad


def test_an_unused_output_leaves_a_gradient_undefined():
    x, y = leaf(5), leaf(5)
    optimized(two_results)(x, y)[0].sum().backward()
    assert y.grad is None
    assert_same(x.grad, 2 * x.detach().cos())


def test_only_the_gradients_that_are_asked_for_are_computed():
    x, gain = leaf(30, 20), leaf(20)
    result = optimized(gated)(x, gain)
    seed = torch.ones_like(result)
    with counting() as counts:
        torch.autograd.grad(result, x, seed)
    assert counts.launches == 1


def test_the_graph_is_freed_unless_it_is_retained():
    x, gain = leaf(3, 20), leaf(20)
    total = optimized(normalised)(x, gain).square().sum()
    first = torch.autograd.grad(total, x, retain_graph=True)
    assert_same(torch.autograd.grad(total, x), first, exact=True)
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        total.backward()


def test_a_node_holds_no_cycle():
    x = leaf(3, 20) * 2
    watched = weakref.ref(x)
    result = optimized(normalised)(x, leaf(20))
    del x, result
    gc.collect()
    assert watched() is None


def test_changing_a_saved_tensor_raises_and_changing_another_does_not():
    def shifted(x: Tensor, shift: Tensor) -> Tensor:
        return x.sin() + shift

    fused, x, shift = optimized(shifted), leaf(5) * 1, leaf(5) * 1
    result = fused(x, shift)
    shift.add_(1)
    result.mul_(2).sum().backward(retain_graph=True)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_forward_saves_only_inputs_and_statistics():
    x, gain = leaf(3, 20), leaf(20)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t.detach(), lambda t: t):
        optimized(normalised)(x, gain)
    assert sorted(saved) == [3, 3, 20, 60]


def test_saved_tensors_may_come_back_with_other_strides():
    x, gain = leaf(20, 3).t(), leaf(1).expand(20)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().contiguous(), lambda t: t):
        assert_gradients(normalised, x, gain)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_mask(reentrant):
    def dropped(x: Tensor) -> Tensor:
        return F.dropout(x, 0.5, True) * x

    x = leaf(200)
    result = checkpoint(optimized(dropped), x, use_reentrant=reentrant)
    result.sum().backward()
    assert 50 < result.count_nonzero() < 150
    assert_same(x.grad, 2 * result.detach() / x.detach())


def test_backward_sees_the_numbers_and_the_mask_of_its_own_call():
    def dropped(x: Tensor, gain: float) -> Tensor:
        return F.dropout(x * gain, 0.5, True)

    fused, x = optimized(dropped), leaf(100)
    for result in [fused(x, gain) for gain in (0.5, -3.0)]:
        assert_same(torch.autograd.grad(result.sum(), x)[0], (result / x).detach())


def test_a_new_batch_size_compiles_no_new_backward():
    fused, gain = optimized(gated), leaf(8)
    assert_gradients(gated, leaf(20, 8), gain, fused=fused)
    with counting() as counts:
        assert_gradients(gated, leaf(22, 8), gain, fused=fused)
    assert counts.compiled == 0


@pytest.mark.parametrize("shape", [(0, 4), (1, 4), (1, 1), ()])
def test_empty_and_single_elements(shape):
    x, gain = leaf(*shape), leaf(*shape[1:])
    assert_gradients(gated, x, gain)


def test_gradients_have_the_dtype_and_strides_of_their_inputs():
    x = leaf(2, 4, 5, 3, dtype=torch.bfloat16).detach().permute(0, 3, 1, 2).requires_grad_()
    gain = leaf(3, 1, 1, dtype=torch.float32)
    gradients = torch.autograd.grad(optimized(gated)(x, gain).sum(), (x, gain))
    assert_same(gradients, torch.autograd.grad(gated(x, gain).sum(), (x, gain)), rtol=3e-2, atol=3e-2)
    assert gradients[0].stride() == x.stride()


def test_returned_views_carry_gradients():
    def views(x: Tensor) -> list[Tensor]:
        h = x.sin() * 2
        return [h, h.t(), h.view(2, 2, 6).permute(2, 0, 1), h[1:, ::2], x[2], h.detach()]

    x = leaf(4, 6)
    assert_gradients(views, x, order=2)
    assert not optimized(views)(x)[-1].requires_grad


def test_a_write_that_autograd_must_see_gives_eagers_gradients():
    def bump(x: Tensor, gain: Tensor) -> Tensor:
        x.mul_(gain.sin() + 2)
        return x.tanh() * 2

    def through(program):
        return derivatives(lambda x, gain: program(x * 1, gain), arguments, 1)

    arguments = leaf(5), leaf(5)
    with counting() as counts:
        assert_same(through(optimized(bump)), through(bump))
    assert counts.launches == 4  # what comes before the write and what follows it, forward and backward


def test_running_statistics_are_updated_beside_the_node():
    def normalise(x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return F.batch_norm(x, mean, variance, None, None, True).relu()

    x = leaf(20, 3)
    states = [[torch.full((3,), v, device=DEVICE, dtype=x.dtype) for v in (0.0, 1.0)] for _ in range(2)]
    results = [f(x, *state) for f, state in zip((optimized(normalise), normalise), states, strict=True)]
    assert results[0].grad_fn.name() == "tsfuser::FusedBackward"
    assert_same(*states)
    assert_same(*(torch.autograd.grad(result.square().sum(), x) for result in results))


def test_gradients_may_be_taken_inside_the_script():
    def forces(x: Tensor, gain: Tensor) -> Tensor:
        gradient = torch.autograd.grad([gated(x, gain).sum()], [x], create_graph=True)[0]
        assert gradient is not None
        return -gradient

    assert_gradients(forces, leaf(5, 3), leaf(3))


def edge_forces(x: Tensor) -> Tensor | None:
    edges = (x[1:] - x[:-1]) * 0.5
    energy = edges.square().sum(-1).exp().sum()
    return torch.autograd.grad([energy], [edges], create_graph=True)[0]


def partial_edge_forces(x: Tensor) -> Tensor | None:
    edges = (x[1:] - x[:-1]) * 0.5
    bent = edges.sin() * 2
    energy = bent.msort().sum() + edges.msort().sum()
    return torch.autograd.grad([energy], [edges.contiguous()], create_graph=True)[0]


def stored_edge_forces(x: Tensor) -> Tensor | None:
    edges = (x[1:] - x[:-1]) * 0.5
    energy = edges.square().sum(-1).exp().sum()
    data = {"positions": x}
    for k in range(x.size(1)):
        data[str(k)] = edges
    return torch.autograd.grad([energy], [data["0"]], create_graph=True)[0]


def chosen_edge_forces(x: Tensor) -> Tensor | None:
    edges = (x[1:] - x[:-1]) * 0.5
    energy = edges.square().sum(-1).exp().sum()
    return torch.autograd.grad([energy], [edges if x.dim() == 2 else x], create_graph=True)[0]


@pytest.mark.parametrize("program", [edge_forces, partial_edge_forces, stored_edge_forces, chosen_edge_forces])
def test_the_script_may_differentiate_with_respect_to_an_intermediate(program):
    assert_gradients(program, leaf(5, 3))


def test_a_gradient_that_the_script_retains_is_whole():
    def retaining(x: Tensor) -> tuple[Tensor, Tensor]:
        h = x * 2 + 1
        result = h.sin() * h
        h.retain_grad()
        return h, result

    def retained(program):
        h, result = program(x)
        (h + result).sum().backward()
        return h.grad

    x = leaf(5)
    with counting() as counts:
        assert_same(retained(optimized(retaining)), retained(retaining))
    assert counts.launches > 0


def test_a_sparse_gradient_may_arrive():
    rows = torch.tensor([0, 2, 2], device=DEVICE)

    def through(program):
        return lambda x, gain: F.embedding(rows, program(x, gain), sparse=True)

    x, gain = leaf(4, 3), leaf(3)
    got = torch.autograd.grad(through(optimized(gated))(x, gain).sum(), x)
    assert_same(got, torch.autograd.grad(gated(x, gain)[rows].sum(), x))


def test_hessians_may_be_vectorised():
    def hessians(program):
        def total(x):
            return program(x, gain).square().sum()

        (gradient,) = torch.autograd.grad(total(x), x, create_graph=True)
        row = torch.vmap(lambda seed: torch.autograd.grad(gradient, x, seed, retain_graph=True)[0])
        nested = torch.vmap(row)(torch.eye(18).to(x).view(3, 6, 18))
        return torch.autograd.functional.hessian(total, x, vectorize=True), nested

    x, gain = leaf(18), leaf(18)
    with counting() as counts:
        torch.testing.assert_close(hessians(optimized(normalised)), hessians(normalised))
    assert counts.launches > 2 * 18 and counts.fallbacks == 0


def test_forward_mode_runs_unfused():
    x, gain, tangent = (leaf(4).detach() for _ in range(3))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, tangent)
        assert_same(*(forward_ad.unpack_dual(f(dual, gain)).tangent for f in (optimized(gated), gated)))


def test_deterministic_algorithms_leave_a_gather_in_the_node():
    def picked(x: Tensor, rows: Tensor) -> Tensor:
        return x.index_select(0, rows).sin()

    x, rows = leaf(4, 3), torch.tensor([0, 2, 2], device=DEVICE)
    torch.use_deterministic_algorithms(True)
    try:
        with counting() as counts:
            assert_same(*(derivatives(f, (x, rows), 2) for f in (optimized(picked), picked)))
    finally:
        torch.use_deterministic_algorithms(False)
    assert counts.launches > 0 and counts.fallbacks == 0
