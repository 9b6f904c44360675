"""Gathers fuse with what follows them, and scatters with what precedes them."""

import pytest
import torch
from snippets import Snippet, check_fused, check_gradients, integers, normal
from support import DEVICE, counting, run_python

GATHERS = [
    "x.index_select(1, i)",
    "x.sin().index_select(-1, i[2])",
    "x.gather(1, j[:3, None, :].expand(3, 2, 3))",
    "F.embedding(j, x[0], padding_idx=1)",
    "x[i - 4]",
    "x[:, j]",
    "x[:, j, i[:3]]",
    "x[j, :, i[:3].int()]",
    "x.permute(2, 0, 1)[:, j.t()]",
    "x[i][i][:, 1]",
    "x.take_along_dim(j[None, :1] - 2, 2)",
]
SCATTERS = [
    "x.index_add(0, i, x[i].sin(), alpha=2)",
    "x.new_zeros([4, 4]).index_add(1, i, x[:, i, 0])",
    "x[0].scatter_add(0, j[:, :2], x[1, :, 1:3].repeat(2, 1)[:5])",
    "x.index_put([i - 4, i], x[0, 0], accumulate=True)",
    "x.clone().index_add_(2, i, x[:, :, i])",
]


def operands(**changed):
    return {"x": normal(4, 4, 6), "i": integers(4, (7,)), "j": integers(4, (5, 3))} | changed


@pytest.mark.parametrize("gather", GATHERS)
def test_a_gather_fuses_with_what_follows(gather):
    check_fused(f"{gather} * 2", **operands())


@pytest.mark.parametrize("scatter", SCATTERS)
def test_a_scatter_adds_every_value(scatter):
    assert 0 < Snippet(scatter, **operands()).check_fused(None).launches <= 2


@pytest.mark.parametrize("text", GATHERS + SCATTERS)
def test_gradients_pass_through_indexing(text):
    assert check_gradients(f"{text}.sin()", **operands()).fallbacks == 0


# No index names an element twice.
ASSIGNMENTS = {
    "h = x.sin(); h[p[:3] - 4] = x[1:].cos(); h": 2,
    "h = x.sin(); h[:, p[:2], p[2:]] = 0.5; h[p[:2]] = h[p[:2]] * 2; h": 4,
    "x[0].scatter(0, p[:3, None].expand(3, 5), x[1, :3, :5] * 2).index_add(0, i, x[i, 2])": 3,
    "x.index_add(0, i, x[i]).index_put([p[:2]], x[0] * 2)": 4,
    "x[0].scatter(1, p[:, None], x[1, :, :1] * 2).sin()": 1,
    "x[0].scatter(1, j[:4], -1.5).sin()": 1,
}


@pytest.mark.parametrize("text", ASSIGNMENTS)
def test_an_assignment_fuses_with_the_work_on_its_target_and_its_values(text):
    tensors = operands(p=torch.randperm(4, device=DEVICE))
    check_fused(text, ASSIGNMENTS[text], **tensors)
    assert check_gradients(text, **tensors).fallbacks == 0


def test_an_assignment_of_16_bit_values_needs_no_wider_copy():
    check_fused("(x * 2).index_put([p], x[:2] * 4)", 2, x=normal(4, 6).half(), p=torch.tensor([3, 1], device=DEVICE))


def test_later_reads_agree_on_which_of_several_updates_is_left():
    x, i = normal(4, 6), integers(2, (9,))
    snippet = Snippet("h = x.index_put([i], v * 2); h, h[i] + 0", x=x, i=i, v=normal(9, 6))
    with counting() as counts:
        stored, read = snippet.scripted(*snippet.arguments.values())
    assert counts.launches > 0 and torch.equal(stored[i], read)


def test_deterministic_algorithms_leave_the_last_of_several_updates():
    snippet = Snippet("x.sin().index_put([i], v * 2).cos()", x=normal(4, 6), i=integers(2, (900,)), v=normal(900, 6))
    torch.use_deterministic_algorithms(True)
    try:
        snippet.check_fused(None)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("reduction", ["mean", "amax"])
def test_a_scatter_reduction_shares_its_gradient_among_ties(reduction):
    text = f"x[0].round().scatter_reduce_(0, j, x.view(-1, 3)[:5].round(), '{reduction}', include_self=False).sin()"
    check_fused(text, kernels=None, **operands())
    assert check_gradients(text, **operands()).fallbacks == 0


def test_a_search_takes_rows_of_any_length_and_nans():
    values = torch.tensor([-torch.inf, -1, 0, 1, 2.5, 9, torch.inf, torch.nan], device=DEVICE)
    text = "torch.bucketize(x * 2, edges) + 1, torch.searchsorted(edges, x, right=True) * 2"
    snippet = Snippet(text, x=values, edges=values[:7].clone())
    for length in (0, 1, 17, 31, 32):
        snippet.check_fused(edges=torch.cat([normal(length).mul(3).round(), values[-1:]]).sort().values[1:])


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int32, torch.int64, torch.float16, torch.float64])
def test_scatters_take_every_dtype(dtype):
    x, values = integers(100, (3, 2)).to(dtype), integers(100, (9, 2)).to(dtype)
    check_fused("x.index_add(0, i, v)", kernels=None, x=x, i=integers(3, (9,)), v=values)


def test_a_scatter_ignores_the_part_of_its_source_that_the_index_lacks():
    check_fused("x[0].scatter_add(0, j[:3, :2], x[1] * 2)", kernels=None, **operands())


@pytest.mark.parametrize("index", [(0, 6), (3, 0)])
def test_a_scatter_with_an_empty_index_stays_fused(index):
    text, tensors = "x[0].scatter_add(0, j, x[1] * 2).sin()", operands(j=integers(4, index))
    check_fused(text, kernels=None, **tensors)


def test_an_edge_count_costs_no_new_kernel():
    snippet = Snippet("x.index_add(0, i, (x[i] - x[i.flip(0)]).tanh())", x=normal(5, 3), i=integers(5, (8,)))
    made = [snippet.check_fused(None, i=integers(5, (n,))) for n in range(9, 40)]
    assert sum(counts.compiled + counts.disk_hits for counts in made) <= 4
    snippet.check_fused(None, i=integers(5, (0,)))


def test_a_mask_cuts_the_group_and_the_rest_stays_fused():
    snippet = Snippet("h = x.sin() * 2; h[m].cos() + 1", x=normal(4, 6), m=normal(4) > -1)
    assert snippet.check().launches == 2


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("x.index_select(0, i) * 2", {"i": normal(7)}),
        ("x.gather(0, j[None]) * 2", {"j": integers(4, (5, 3))}),
        ("x.index_add(0, i, x) * 2", {"i": integers(4, (3,))}),
        ("x[i, j[0]] * 2", {"i": integers(4, (2,))}),
    ],
)
def test_an_index_of_the_wrong_shape_or_type_raises_eagers_error(text, changed):
    Snippet(text, **operands(i=integers(4, (4,)), j=integers(4, (4, 4)))).check_raises(**changed)


OUT_OF_RANGE = [
    ("x.index_select(0, i) * 2", -1),
    ("x.index_select(0, i) * 2", 1 << 32),
    ("x[i] * 2", 4),
    ("x[i] * 2", -5),
    ("x.index_add(0, i, x * 2)", 4),
    ("x.scatter_add(0, i[:, None], x * 2)", -1),
    ("x.scatter(1, i[:, None] - (i[:, None] == 3).long(), 2.0)", 4),
    ("x.index_put([i], x[0] * 2)", 4),
]


@pytest.mark.skipif(DEVICE == "cuda", reason="a failed assertion spoils the CUDA context")
@pytest.mark.parametrize(("text", "bad"), OUT_OF_RANGE)
def test_an_index_out_of_range_raises_in_the_emulator(text, bad):
    snippet = Snippet(text, x=normal(4, 3), i=integers(4, (4,)))
    with pytest.raises(RuntimeError, match="index"):
        snippet.scripted(normal(4, 3), torch.tensor([0, 1, bad, 2]))
    snippet.check_fused(None)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_an_index_out_of_range_asserts_on_the_device():
    code = """
import torch, snippets
snippet = snippets.Snippet("x[i] * 2", x=snippets.normal(4, 3), i=snippets.integers(4, (4,)))
snippet.check_fused()
snippet.scripted(snippets.normal(4, 3), torch.tensor([0, 1, 4, 2], device="cuda"))
torch.cuda.synchronize()
"""
    assert "device-side assert" in run_python("-c", code, check=False).stderr


def test_an_index_that_turns_out_to_be_a_constant_is_looked_up(assert_fused, device):
    def twice(x, i):
        once = x[(i % x.size(0)).unsqueeze(1), i % x.size(1)]
        again = once[(i % once.size(0)).unsqueeze(1), i % once.size(1)]
        both = torch.stack((once.permute(1, 0, 2), again), 2)
        return torch.cat([both, both])

    assert_fused(twice, torch.randn(1, 1, 16, device=device), torch.tensor([3, 0, 5, 2], device=device), exact=True)
