"""In-place ops become values, and one final store of what was written."""

import pytest
import torch
from snippets import Snippet, check_fused, check_gradients, compile_snippet, integers, normal
from support import assert_same, copy_of, counting

import tsfuser

WRITES = [
    "h.mul_(2).add_(y, alpha=3).relu_()",
    "h[1].add_(y[0])",
    "h[:, 1::2] = y[:, :3]",
    "h[:, 0] = 1.5",
    "h[h > 0] = -1.0",
    "h[y[:, 0] > 0] = y[1]",
    "h.t()[2:4].copy_(y[0, :4].double())",
    "h.view(-1)[5:17].zero_()",
    "h.diagonal().fill_(7)",
    "h[:2].mul_(2); h[1:, :3].sub_(1)",
    "h[:, 0] = h[:, 1] * 2; h[:, 1] = h[:, 0] + h[:, 2]",
    "h.copy_(h.flip(1))",
    "h[1:] = h[:-1] * 2",
    "h.sub_(h.mean(0))",
    "h.add_(h)",
    "h.tril_().gt_(0)",
    "h[:0].add_(1)",
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_an_intermediate(write):
    check_fused(f"h = x.sin(); v = h[1:]; {write}; h + v[0]", kernels=None, x=normal(4, 6), y=normal(4, 6))


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_an_input(write):
    snippet = Snippet(f"before = h * 2; {write}; before, h + 1, h[1]", h=normal(4, 6), y=normal(4, 6))
    snippet.check_fused(None)
    if "view" not in write:
        snippet.check_fused(None, h=normal(7, 9).t()[1::2, 1:])


def test_several_inputs_are_written_by_one_kernel():
    text = "m.mul_(0.9).add_(g, alpha=0.1); p.sub_(rate * m)"
    check_fused(text, p=normal(40), g=normal(40), m=normal(40), rate=0.5)


def test_only_the_region_that_was_written_is_stored():
    x = normal(64, 64)
    snippet = Snippet("x[3].mul_(2).add_(1)", x=x)
    snippet.check_fused()
    (kernel,) = tsfuser.explain(snippet.scripted, x).kernels
    assert kernel.bytes_moved < x.nbytes / 8


NESTED_WRITES = [
    "a = h[1:]; b = a[:, 1:]; c = b[1:]; c.add_(1); b.mul_(2); c.sub_(3); r = a * 1; c.neg_(); r, b + 1",
    "a = h[1:]; b = a[0]; c = a[1]; b.add_(c); c.sub_(b); h[0].add_(b); b.add_(1); a.t()[2].zero_(); c * 2, h + 1",
    "a = h[1:]; b = a.view(a.shape); b.add_(1); a.mul_(2); b.add_(3); b * 2",
    "a = h[:, 1:]; b = a[2:]; b.add_(1); h.mul_(2); b.add_(a[:2]); b * 2",
]


@pytest.mark.parametrize("writes", NESTED_WRITES)
def test_every_alias_sees_writes_to_views_of_views(writes):
    check_fused(writes, kernels=None, h=normal(4, 6))
    assert check_gradients(f"h = x.sin(); {writes}", x=normal(4, 6)).fallbacks == 0


def test_a_write_inside_a_written_view_is_not_stored_again():
    x = normal(64, 64)
    snippet = Snippet("v = x[:32]; " + "v.add_(1); v = v[1:]; " * 8 + "v", x=x)
    snippet.check_fused()
    (kernel,) = tsfuser.explain(snippet.scripted, x).kernels
    assert kernel.bytes_moved < 2 * x.nbytes


def test_a_result_is_rounded_to_the_type_that_it_is_written_to():
    x, y = normal(9, dtype=torch.float16), 1000 * normal(9)
    check_fused("x.add_(y); i.copy_(y); x.float() - y, i * 2", kernels=None, x=x, y=y, i=integers(9, (9,)))


@pytest.mark.parametrize("other", [lambda x: x, lambda x: x.t(), lambda x: x[2], lambda x: x[:, 1:2]])
def test_arguments_that_overlap_stay_fused(other):
    snippet = Snippet("a = y.cos() * 2; x.mul_(0.5); a + y.sin() * x", x=normal(4, 4), y=normal(4, 4))
    x = normal(4, 4)
    snippet.check_fused(None, x=x, y=other(x))


def test_a_partial_overlap_raises_eagers_error():
    snippet = Snippet("x.add_(y).mul_(2)", x=normal(5), y=normal(5))
    x = normal(6)
    snippet.check_raises(x=x[1:], y=x[:-1])
    Snippet("h = x * 2; h[k:].add_(h[: 6 - k])", x=x, k=0).check_raises(k=1)


@pytest.mark.parametrize(
    "changed",
    [
        {"x": normal(1, 6).expand(4, 6)},
        {"x": normal(1, 6)},
        {"x": integers(9, (4, 6))},
        {"y": normal(4, 5)},
    ],
)
def test_a_refused_call_leaves_its_inputs_unchanged(changed):
    snippet = Snippet("x.add_(y * 2).mul_(2)", x=normal(4, 6), y=normal(4, 6))
    snippet.check_raises(**changed)
    snippet.check_fused()


def test_writes_before_an_error_happen_once():
    Snippet("x.add_(1); x * y", x=normal(4, 6), y=normal(4, 6)).check_raises(y=normal(5))


def test_an_expanded_tensor_may_be_filled():
    snippet = Snippet("x.fill_(2); x + 1", x=normal(4, 6))
    snippet.check(x=normal(1, 6).expand(4, 6))


def test_a_write_invalidates_a_tensor_that_autograd_saved():
    x, w = normal(5), normal(5, requires_grad=True)
    snippet = Snippet("x.mul_(2).add_(1)", x=x)
    product = (x * w).sum()
    with counting() as counts:
        snippet.scripted(x)
    assert counts.launches == 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_parameters_are_stepped_without_gradients():
    with torch.no_grad():
        check_fused("p.mul_(0.9).sub_(g)", p=normal(5, requires_grad=True), g=normal(5))


def test_a_leaf_that_needs_gradients_is_not_written():
    Snippet("x.mul_(2).add_(1)", optimize=True, x=normal(5)).check_raises(x=normal(5, requires_grad=True))


@pytest.mark.parametrize("write", ["h[:, 1::2] = y[:, :3]", "h[h > 0] = -1.0", "h[1].add_(y[0]).neg_()"])
def test_gradients_pass_through_writes_to_intermediates(write):
    assert check_gradients(f"h = x * 2; {write}; h.sin() * y", x=normal(4, 6), y=normal(4, 6)).fallbacks == 0


def test_gradients_pass_through_a_write_to_an_input():
    x, y = normal(4, 6, requires_grad=True), normal(6, requires_grad=True)
    eager, scripted = compile_snippet("h[1].add_(y.sin() * 2); h.cos() * y", {"h": x, "y": y})

    def gradients(function):
        leaves = copy_of((x, y))
        h = leaves[0] * 2
        (result,) = function(h, leaves[1])
        return torch.autograd.grad((result * h).sum(), leaves)

    with counting() as counts:
        got = gradients(tsfuser.optimize(scripted))
    assert counts.launches > 0
    assert_same(got, gradients(eager))


def test_a_write_does_not_spoil_what_backward_needs():
    x, y = normal(5, requires_grad=True), normal(5)
    _, scripted = compile_snippet("h = (x - y).sin(); y[1:].mul_(2); (h * y).cos()", {"x": x, "y": y})
    before = y.clone()
    (result,) = tsfuser.optimize(scripted)(x, y)
    assert_same(torch.autograd.grad(result.sum(), x), torch.autograd.grad(((x - before).sin() * y).cos().sum(), x))


@pytest.mark.parametrize("write", ["clamp_(low, high)", "clamp_(max=high)", "clamp_min_(low)", "clamp_max_(high)"])
def test_an_integer_clamp_by_wider_bounds_is_left_to_eager(write):
    x = integers(-100, 100, (4,), dtype=torch.int8)
    low, high = x.new_tensor([[-200, -5, 200, 0], [200, 5, 300, 256]], dtype=torch.int64)
    snippet = Snippet(f"x.{write}; x * 2 + 1", x=x, low=low, high=high)
    counts = snippet.check()
    assert counts.fallbacks == 1 and counts.launches == 1  # what follows the clamp stays fused
    snippet.check_fused(low=low.to(x), high=high.to(x))
