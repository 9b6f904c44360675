"""A seeded slice of the campaign over the op table, and the page that lists the table.

The campaign runs in a process of its own, as importing PyTorch's samples changes global settings.
"""

import re

import pytest
from op_campaign import page
from support import run_python

# An in-place op shares its row, and so its derivative, with the op that it is named after.
NOT_IN_PLACE = r"^[^.]*[^_.]($|\.)"


@pytest.mark.parametrize(
    "options", [["--dtypes", 1], ["--gradients", "--only", NOT_IN_PLACE]], ids=["values", "gradients"]
)
def test_rows_match_eager_on_a_slice_of_pytorchs_samples(options):
    # The other test files pass enough kernels through NVRTC.
    result = run_python("-m", "op_campaign", "--samples", 1, *options, TSFUSER_EMULATOR=None)
    assert int(re.search(r"(\d+) fused and right", result.stdout)[1]) > 150


@pytest.mark.parametrize(
    "options", [["--dtypes", 1, "--batches", 140], ["--gradients", "--batches", 25]], ids=["values", "gradients"]
)
def test_rows_match_eager_through_torch_compile(options):
    result = run_python("-m", "op_campaign", "--compile", "--samples", 1, *options, TSFUSER_EMULATOR=None)
    assert int(re.search(r"(\d+) fused and right", result.stdout)[1]) > options[-1] / 2


def test_the_page_of_ops_is_current():
    assert page.PATH.read_text() == page.text(), "run `python -m op_campaign.page` in test/python"
