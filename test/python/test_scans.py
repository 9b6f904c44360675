"""A scan is generated code, unless it runs along one very long row."""

import pytest
import torch
from snippets import Snippet, check_fused, check_gradients, compile_snippet, integers, normal
from support import assert_same, counting, environment

import tsfuser

SCANS = ["cumsum", "cumprod", "logcumsumexp"]


def near_one(*sizes, **options):
    """Their long products neither overflow nor vanish."""
    return 1 + normal(*sizes, **options) / 64


def schedulers(snippet):
    return [kernel.scheduler for kernel in tsfuser.explain(snippet.scripted, *snippet.arguments.values()).kernels]


@pytest.mark.parametrize("scan", ["cumsum(1)", "cumprod(-1)", "logcumsumexp(1)"])
def test_a_short_scan_fuses_with_the_work_before_and_after_it(scan: str) -> None:
    x = normal(20, 7, 3).round()  # a product meets zeros
    check_fused(f"(x * 2).{scan}.sin()", x=x)
    assert check_gradients(f"(x * 0.5).{scan}.sin()", x=x).fallbacks == 0


@pytest.mark.parametrize(
    ("sizes", "axis", "scheduler"),
    [
        ((37, 17), 1, "inner_scan"),  # a warp takes several rows
        ((2, 9001), 1, "inner_scan"),  # a block takes several steps
        ((300,), 0, "inner_scan"),
        ((2, 301, 5), 1, "outer_scan"),
    ],
)
def test_a_long_scan_fuses_with_the_work_before_and_after_it(sizes, axis, scheduler) -> None:
    x = near_one(sizes, dtype=torch.float64)
    snippet = Snippet(", ".join(f"x.abs().{scan}({axis}) * x" for scan in SCANS), x=x)
    snippet.check_fused(1)
    assert schedulers(snippet) == [scheduler]


@pytest.mark.parametrize(("sizes", "axis"), [((5, 37), 1), ((2, 8300), 1), ((2, 301, 5), 1)])
def test_the_gradients_of_long_scans_are_generated(sizes, axis) -> None:
    x, y, z = (near_one(sizes, dtype=torch.float64) for _ in range(3))
    y[0, 20:30:5] = 0
    z[0, 9] = -torch.inf
    text = f"(x * x).cumsum({axis}), y.cumprod({axis}).sin(), z.logcumsumexp({axis}) * x"
    assert check_gradients(text, x=x, y=y, z=z).fallbacks == 0


@pytest.mark.parametrize("scan", SCANS)
def test_a_long_scan_has_second_derivatives(scan: str) -> None:
    x = near_one(2, 19, dtype=torch.float64)
    x[0, 7] = 0
    eager, scripted = compile_snippet(f"(x * x).{scan}(1).sin()", {"x": x.requires_grad_()})

    def second(function):
        (first,) = torch.autograd.grad(function(x)[0].sum(), x, create_graph=True)
        return torch.autograd.grad(first.exp().sum(), x)

    with counting() as counts:
        assert_same(second(tsfuser.optimize(scripted)), second(eager), rtol=1e-9, atol=1e-9)
    assert counts.launches > 0 and counts.fallbacks == 0


def test_many_outer_rows_go_by_vectors_and_a_thread_walks_each() -> None:
    snippet = Snippet("(x + 1).cumsum(0, dtype=torch.int8)", x=integers(9, (19, 280_000), dtype=torch.int8))
    snippet.check_fused(1)
    (kernel,) = tsfuser.explain(snippet.scripted, snippet.arguments["x"]).kernels
    assert kernel.vector_width == 4 and "__syncthreads" not in kernel.source


def test_the_order_of_the_threads_changes_no_bit() -> None:
    arguments = {"x": normal(2, 17000), "y": normal(600, 3)}
    first = Snippet("x.exp().cumsum(1), y.exp().cumsum(0)", **arguments)
    first.check_fused(2)
    with environment(TSFUSER_EMULATOR="reverse"):
        second = Snippet("x.exp().cumsum(1), y.exp().cumsum(0)", **arguments).scripted(*arguments.values())
    assert_same(second, first.scripted(*arguments.values()), exact=True)


@pytest.mark.parametrize(
    ("text", "kernels"),
    [
        ("x.T.cumsum(0) + 1", 1),
        ("x[:, :1].expand(6, 40).cumsum(1) - x", 1),
        ("(x > 0).cumsum(1) - 1, (x[:, :16] > 0).cumsum(1)", 2),
        ("x.half().cumsum(1)", 1),
        ("x.cumsum(1).tanh().cumsum(1)", 1),
        ("x.repeat(4, 1).cumsum(0).cumsum(1)", 2),
        ("x.softmax(1).cumsum(1) < 0.9", 2),
        ("x.cumsum(1).softmax(1)", 2),
        ("x.flip(1).cumsum(1).flip(1)", 2),
        ("x.copy_(x.cumsum(1))", 1),
        ("x.copy_(x.flip(1).cumsum(1))", 2),
    ],
)
def test_a_long_scan_beside_views_reductions_and_writes(text: str, kernels: int) -> None:
    check_fused(text, kernels, x=(normal(6, 40) * 2).round() / 2)


def test_a_scan_stays_one_kernel_as_its_length_changes() -> None:
    snippet = Snippet("x.exp().cumsum(1) + 1", optimize=True, x=normal(20, 4))
    for sizes in ((20, 4), (20, 40), (3, 41), (3, 700), (3, 1)):
        snippet.check_fused(1, x=normal(sizes))


def test_one_very_long_row_is_a_step_that_ends_no_group() -> None:
    x = near_one(40_000, dtype=torch.float64)
    snippet = Snippet("x.log().cumsum(0) + 1", optimize=True, x=x)
    snippet.check_fused(2)
    assert [step.name for step in tsfuser.explain(snippet.scripted, x).library_steps] == ["cumsum"]
    assert check_gradients("x.log().cumsum(0).sin(), x.cumprod(0) * 2", x=x).fallbacks == 0
    assert len(tsfuser.explain(snippet.scripted, x).groups) == 1


@pytest.mark.parametrize("length", [4, 40])
def test_a_log_scan_passes_infinities_and_nans_on(length: int) -> None:
    x = normal(4, length)
    x[0, : length // 2], x[1, 1:3], x[2, 1] = -torch.inf, torch.inf, torch.nan
    check_fused("x.logcumsumexp(1) + 1", x=x)
