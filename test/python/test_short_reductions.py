"""A reduction that is unrolled into arithmetic gives what a long one gives."""

import pytest
import torch
from support import DEVICE, assert_fused
from torch import Tensor


@pytest.mark.parametrize("width", [1, 3, 100])
def test_a_sum_of_negative_zeros_is_positive(width):
    def reciprocals(x: Tensor) -> tuple[Tensor, Tensor]:
        return 1 / x.sum(1), 1 / x.mean(1)

    assert_fused(reciprocals, torch.full((4, width), -0.0, device=DEVICE), optimize=True, exact=True)
