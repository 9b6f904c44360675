"""The tests' random inputs are the same in every run, in whatever order the tests are taken."""

import pytest
import torch

AT_IMPORT = torch.rand(4)


@pytest.fixture(scope="module")
def earlier():
    return torch.rand(4)


@pytest.fixture(scope="module")
def later(earlier):
    return torch.rand(4)


def test_no_draw_depends_on_those_before_it(earlier, later):
    first = torch.rand(4, generator=torch.Generator().manual_seed(0))
    for drawn in (AT_IMPORT, earlier, later, torch.rand(4)):
        assert torch.equal(drawn, first)
