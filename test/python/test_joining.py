"""Cats, stacks, cross products and tensors that are made from nothing."""

import pytest
import torch
from snippets import Snippet, check_fused, check_gradients, integers, normal


@pytest.mark.parametrize(
    "text",
    [
        "torch.cat([a + 1, b * 2])",
        "torch.cat([a[:, :1], -b, a[:, 5:], a.exp()], -1) * 2",
        "torch.stack([a, b.sin(), a * b], 1)",
        "torch.stack([a[:, 0], b[:, 1] * 2], -1).sum(-1)",
        "torch.hstack([a[0], b[1] * 2, a[2, 1]])",
        "torch.column_stack([a[:, 0].sin(), b])",
        "torch.outer(a[0].sin(), b[:, 1]) + 1",
        "a.t().sin().diff(2, 0) * 2",
        "torch.diff(a > 0, 1, 1, b > 0, b[:, :1] < 0)",
        "torch.vstack([a[0], b * 2])",
        "torch.cat([torch.cat([a, b], 1), torch.cat([b, a], 1)]).softmax(1)",
        "torch.cross(a[:, 1:], b[:, :3], dim=-1)",
        "torch.linalg.cross(a, b[:, :1], dim=0)",
    ],
)
def test_joins_are_one_kernel(text):
    check_fused(text, a=normal(3, 4), b=normal(3, 4))


def test_cat_promotes_and_skips_empty_pieces():
    snippet = Snippet("torch.cat([a * 2, b], 1)", a=normal(3, 4), b=normal(3, 2))
    for b in (normal(0, dtype=torch.float64), normal(3, 0), integers(9, (3, 1)), normal(3, 2, dtype=torch.float16)):
        snippet.check_fused(b=b)
    snippet.check_raises(b=normal(1, 4))
    snippet.check_raises(b=normal(3))


def test_cat_and_stack_keep_channels_last_only_if_all_pieces_have_it():
    last = normal(2, 4, 5, 3).permute(0, 3, 1, 2)
    snippet = Snippet("torch.cat([a * 2, b], 1), torch.stack([a, b], 2)", a=last, b=last + 1)
    snippet.check_fused(None)
    snippet.check_fused(None, b=normal(2, 3, 4, 5))
    snippet.check_fused(None, a=last[:1], b=last[1:])


def test_a_cat_of_many_pieces():
    check_fused(f"torch.cat([{', '.join(f'x[{k % 7}] + {k}' for k in range(100))}])", x=normal(7, 3))


def test_a_piece_is_not_computed_outside_its_place():
    check_fused("torch.cat([a // b, a])", a=integers(1, 99, (5,)), b=integers(1, 9, (5,)))


def test_cross_needs_an_axis_of_three():
    Snippet("torch.cross(a, a * 2, dim=1)", a=normal(4, 3)).check_raises(a=normal(3, 4))


@pytest.mark.parametrize(
    "made",
    [
        "torch.zeros(n, 4, device=x.device)",
        "torch.ones([4], dtype=torch.float64, device=x.device)",
        "torch.full([n, 1], s, device=x.device)",
        "torch.full([n, 1], n, device=x.device)",
        "x.new_zeros([n, 4])",
        "x.new_ones([n, 4], dtype=torch.int8)",
        "x.new_full([n, 4], s)",
        "torch.eye(n, 4, device=x.device)",
        "torch.arange(x.size(0), device=x.device)",
        "torch.arange(n, n + 8, 2, device=x.device, dtype=torch.float16)",
        "torch.arange(n + 7, n, -2, device=x.device)",
        "torch.arange(s, s + 0.875, 0.25, device=x.device)",
        "torch.tensor(s, device=x.device)",
        "torch.tensor([[0.5, s, 1.0, 2.0], [s, 0.0, 0.0, -s]], device=x.device)",
    ],
)
def test_a_factory_joins_its_consumer(made):
    snippet = Snippet(f"{made} + x", x=normal(4), n=3, s=1.5)
    snippet.check_fused()
    snippet.check_fused(n=5, s=-0.25)


def test_a_factory_is_returned_fresh():
    check_fused("x.new_zeros([3, 2]), x.new_zeros([3, 2]), x + 1", kernels=None, x=normal(4))


def test_factories_raise_eagers_errors():
    snippet = Snippet("x.new_full([n], v) + x", x=integers(9, (1,), dtype=torch.int8), n=3, v=7)
    snippet.check_raises(n=-1)
    snippet.check_raises(v=300)
    Snippet("torch.arange(0, 4, k, device=x.device) + x", x=normal(1), k=1).check_raises(k=-1)


def test_group_norm_is_one_kernel():
    check_fused("F.silu(F.group_norm(x, 2, w, b))", x=normal(3, 6, 4, 5), w=normal(6), b=normal(6))


@pytest.mark.parametrize(
    "text", ["torch.cat([a.sin(), b[:, :2], a], 1).tanh()", "torch.stack([a * b, b], -1)", "torch.cross(a, b, dim=1)"]
)
def test_gradients_pass_through_joins(text):
    assert check_gradients(text, a=normal(4, 3), b=normal(4, 3)).fallbacks == 0
