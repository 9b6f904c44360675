"""A scan along a short axis is generated code, and any other is a library step."""

import pytest
import torch
from snippets import Snippet, check_fused, check_gradients, integers, normal

import tsfuser


@pytest.mark.parametrize("scan", ["cumsum(1)", "cumprod(-1)", "logcumsumexp(1)"])
def test_a_short_scan_fuses_with_the_work_before_and_after_it(scan: str) -> None:
    x = normal(20, 7, 3).round()  # a product meets zeros
    check_fused(f"(x * 2).{scan}.sin()", x=x)
    assert check_gradients(f"(x * 0.5).{scan}.sin()", x=x).fallbacks == 0


def test_a_scan_of_bools_counts_them() -> None:
    check_fused("(i > 0).cumsum(1) - 1", i=integers(2, (20, 16)))


def test_a_scan_becomes_a_step_once_its_length_changes() -> None:
    snippet = Snippet("x.exp().cumsum(1) + 1", optimize=True, x=normal(20, 4))
    snippet.check_fused(1)
    snippet.check_fused(2, x=normal(20, 40))
    assert [step.name for step in tsfuser.explain(snippet.scripted, normal(20, 40)).library_steps] == ["cumsum"]


def test_a_log_scan_passes_infinities_and_nans_on() -> None:
    x = normal(4, 4)
    x[0, :2], x[1, 1:3], x[2, 1] = -torch.inf, torch.inf, torch.nan
    check_fused("x.logcumsumexp(1) + 1", x=x)
