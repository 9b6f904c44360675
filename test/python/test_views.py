"""Views cost no kernel, and those that are returned alias what they would in eager."""

import pytest
import torch
from snippets import Snippet, check_fused, check_gradients, normal
from support import DEVICE, assert_same, counting

VIEWS = [
    "h[1:, ::2, -3:]",
    "h[:, 7:, :]",
    "h[-9:9, :-9]",
    "h[:, :, 1:9223372036854775807:99]",
    "h[1, :, -1]",
    "h.narrow(1, -3, 2)",
    "h.chunk(4, 2)[2]",
    "h.split(4, 2)[1]",
    "h.split([1, 0, 3], 1)[2]",
    "h.tensor_split(4, 2)[2]",
    "h.unbind(1)[3]",
    "h.unsqueeze(1).squeeze()",
    "h[:1].squeeze(0).squeeze(1)",
    "h.permute(2, 0, 1)",
    "h.transpose(0, -1)",
    "h.movedim([0, 1], [2, 0])",
    "h[0].t()",
    "h.mT",
    "h.view(-1, 8)",
    "h.reshape(4, 1, 9, 2)",
    "h.transpose(1, 2).reshape(9, 8)",
    "h[:, :, :4].reshape(12, 2, 2)",
    "h.flatten(1)",
    "h.unflatten(2, [-1, 2])",
    "h[:, :1].expand(2, -1, 5, -1)",
    "h.transpose(0, 1).contiguous()",
    "h.contiguous()",
    "h.diagonal(1, 2, 0)",
    "h.diagonal(-2, 1, 2)",
    "h.unfold(2, 3, 2)",
    "h.detach()",
]


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_of_an_intermediate_is_returned_and_computed_with(view):
    check_fused(f"h = x * 2; v = {view}; h, v, v + 1", kernels=None, x=normal(3, 4, 6))


@pytest.mark.parametrize("view", [view for view in VIEWS if "7:" not in view and ":-9" not in view])
def test_a_view_of_a_strided_input_costs_no_kernel(view):
    h = normal(73)[1:].view(3, 4, 6) if "view(" in view else normal(6, 3, 9).permute(1, 2, 0)[:, 1::2]
    check_fused(f"({view}).sin() + 1", h=h)


def test_views_alone_launch_nothing():
    check_fused("v = x.t()[1:, ::2]; v.unsqueeze(0), x[1].expand(3, -1)", kernels=0, x=normal(4, 6))


@pytest.mark.parametrize(
    "copy",
    [
        "x.clone()",
        "x.clone(memory_format=torch.contiguous_format)",
        "x.flip([0, -1])",
        "x.roll(2, 1)",
        "x.roll([-7, 1], [3, 0])",
        "x.roll(5)",
        "x.repeat(2, 1, 3, 1, 2)",
        "x.tile([2])",
        "x.repeat_interleave(2, 1)",
        "F.pad(x, [1, 2])",
        "F.pad(x, [0, 3, -1, 2], value=-1.5)",
        "F.pad(x, [-1, 0, 0, -1])",
        "x.tril()",
        "x.triu(-1)",
    ],
)
def test_a_copy_has_eagers_strides(copy):
    snippet = Snippet(f"{copy} * 2", x=normal(2, 3, 4, 5))
    snippet.check_fused()
    snippet.check_fused(x=normal(2, 4, 5, 3).permute(0, 3, 1, 2))


def test_a_border_is_not_collapsed_with_its_neighbour():
    stencil = "p = F.pad(x, [1, 1, 1, 1]); p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * x"
    check_fused(stencil, x=normal(8, 8))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_from_the_edges(mode):
    text = f"F.pad(x.sin(), [2, 3, 0, 1], mode='{mode}') * 2"
    snippet = Snippet(text, x=normal(2, 3, 4))
    for shape in ((2, 3, 4), (3, 2, 5), (2, 2, 7, 9)):
        snippet.check_fused(x=normal(shape))
    snippet.check_raises(x=normal(3, 4))
    assert check_gradients(text, x=normal(2, 3, 4)).fallbacks == 0


def test_padding_is_not_passed_through_the_arithmetic_before_it():
    check_fused("F.pad(1 / x.exp(), [2, 1]) + 1", x=normal(3, 5))


def test_a_reshape_between_reductions():
    check_fused("h = x.view(2, 3, -1); (h - h.mean(2, keepdim=True)).view_as(x) * w", x=normal(2, 6, 4), w=normal(6, 1))


def test_new_sizes_cost_no_new_kernel():
    text = "a, b = x[1:].chunk(2, 1); torch.cat([a * b, x[:-1, :3]], 1).reshape(-1, x.size(1) + 1).flip(0)"
    snippet = Snippet(text, x=normal(5, 12)[:, :4])
    made = [snippet.check_fused(x=normal(n, 12)[:, :4]) for n in range(6, 30)]
    assert sum(counts.compiled + counts.disk_hits for counts in made) <= 1


def test_a_changing_position_costs_few_kernels():
    snippet = Snippet("x[k] * x[:, k : k + 2].sum()", x=normal(20, 20), k=0)
    made = [snippet.check_fused(None, k=k) for k in range(-19, 19) if k not in (-1, -2)]
    assert sum(counts.compiled + counts.disk_hits for counts in made) <= 12


@pytest.mark.parametrize(
    ("text", "bad"),
    [
        ("x.select(0, 3) * 2", (3, 6)),
        ("x.view(-1, 4) * 2", (3, 6)),
        ("x.narrow(0, 2, 2) * 2", (3, 6)),
        ("x.split([1, 3])[0] * 2", (5, 6)),
        ("x.expand(4, 6) * 2", (2, 6)),
        ("x.permute(1, 0) * 2", (4, 6, 2)),
    ],
)
def test_a_shape_that_does_not_fit_raises_eagers_error(text, bad):
    snippet = Snippet(text, x=normal(4, 6))
    snippet.check_raises(x=normal(bad))
    snippet.check_fused()


def test_view_refuses_strides_that_reshape_copies():
    Snippet("x.view(-1) * 2", x=normal(4, 6)).check_raises(x=normal(6, 4).t())


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64, torch.bfloat16, torch.float64])
def test_moves_keep_every_dtype(dtype):
    check_fused("F.pad(x.t().flip(0), [1, 0]).roll(1, 0).tril()", x=(3 * normal(4, 5)).to(dtype))


@pytest.mark.parametrize(
    "text",
    [
        "x[1:, ::2].sin() * x[:-1, 1::2]",
        "h = x.sin(); h, h.t()[1], h.diagonal()",
        "F.pad(x.sin(), [1, -1], value=2.0).roll(1, 0).flip(1)",
        "x.sin().repeat(2, 2).triu(1)",
        "x.detach().sin() * x.t().reshape(4, 6)",
    ],
)
def test_gradients_pass_through_views(text):
    assert check_gradients(text, x=normal(4, 6)).fallbacks == 0


SLICES_OF_ONE_AXIS = [
    "h.chunk(4, 1)[0], h.chunk(4, 1)[1], h.chunk(4, 1)[3]",
    "h[0], h[2]",
    "h[..., 5], h[..., :2], h[..., 3:5]",
    "h[..., ::2], h[..., 1::2]",
    "h[..., :2].transpose(0, 2), h[..., 2:].unflatten(2, [2, 2]).unsqueeze(1)",
    "h.unflatten(2, [2, 3])[..., :1], h.unflatten(2, [2, 3])[..., 1:]",
]
OTHER_SLICES = [
    "h[:2], h[1:]",
    "h[:1], h[:, 1:], h[..., 2:]",
    "h[:1, :2], h[1:, 2:]",
    "h[:, :0], h[:, 1:]",
    "h[..., 1::4], h[..., ::4]",
    "h[:1].expand(3, -1, -1), h[1:].diagonal()",
    "h[:, :2].unfold(2, 2, 1), h[:, 2:].detach()",
]
BASES = {
    "an intermediate": ("x.sin()", lambda: normal(3, 4, 6)),
    "a permuted intermediate": ("x.sin()", lambda: normal(4, 3, 6).transpose(0, 1)),
    "an argument with gaps": ("x", lambda: normal(4, 5, 7)[1:, 1:, 1:]),
}


def returning(slices, base):
    """A program that returns the slices. It computes with them too, so that those of an argument join a group."""
    text, make = BASES[base]
    return (
        f"h = {text}; v = ({slices}); v[0], v[1], v[-1], v[0].cos(), v[1].cos(), v[-1].cos()",
        make().requires_grad_(),
    )


def names_of_nodes(tensors):
    nodes, pending = set(), [t.grad_fn for t in tensors]
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [following for following, _ in node.next_functions]
    return [node.name() for node in nodes]


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("slices", SLICES_OF_ONE_AXIS + OTHER_SLICES)
def test_several_views_are_returned_with_gradients(base, slices):
    text, x = returning(slices, base)
    Snippet(text, optimize=True, x=x).check_fused(None)
    assert check_gradients(text, x=x).fallbacks == 0


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("slices", SLICES_OF_ONE_AXIS)
def test_the_gradients_of_slices_of_one_axis_are_joined_in_one_pass(base, slices):
    text, x = returning(slices, base)
    snippet = Snippet(text, optimize=True, x=x)
    with counting() as counts:
        names = names_of_nodes(snippet.scripted(x))
    assert counts.launches > 0
    assert names.count("SplitWithSizesBackward0") == 1 and "AsStridedBackward0" not in names


def test_returned_slices_and_their_base_may_be_written():
    x = normal(3, 4, requires_grad=True)
    snippet = Snippet("h = x.sin(); h, h[:, :1], h[:, 1:]", optimize=True, x=x)

    def gradient(function):
        h, left, right = function(x)
        left.mul_(3)
        h.mul_(2)
        return torch.autograd.grad(left.sum() + right.square().sum(), x)

    with counting() as counts:
        assert_same(gradient(snippet.scripted), gradient(snippet.eager))
    assert counts.launches == 2


def test_the_stride_of_an_axis_of_size_one_orders_results_as_in_eager():
    snippet = Snippet("torch.cat([x * 2, x], 1)", x=normal(2, 1, 4, 5))
    snippet.check_fused()
    snippet.check_fused(x=normal(2, 4, 5, 1).permute(0, 3, 1, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_moving_16_bit_values_keeps_every_bit(assert_fused, dtype):
    def move(x):
        return x.t().contiguous(), x.flip(0)

    x = torch.arange(-(2**15), 2**15, device=DEVICE).to(torch.int16).view(dtype).view(256, 256)
    for got, want in zip(assert_fused(move, x), move(x), strict=True):
        assert torch.equal(got.view(torch.int16), want.view(torch.int16))
