"""Generated code prepares attention's mask, once for all the layers that have the same one."""

import pytest
import torch
import torch.nn.functional as F
from library_checks import assert_one_group
from support import DEVICE, assert_same, counting, normal, script
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import tsfuser

DTYPE = torch.float32 if DEVICE == "cpu" else torch.bfloat16  # in which cuDNN has a kernel too
CLOSE = {"rtol": 1e-4, "atol": 1e-4} if DEVICE == "cpu" else {"rtol": 0.05, "atol": 0.05}


def layers(x: Tensor, mask: Tensor) -> Tensor:
    for _ in range(3):
        x = F.scaled_dot_product_attention(x, x, x, mask[:, :, :, : x.size(2)].expand(-1, -1, x.size(2), -1))
    return x


def case(batch, length, dtype=torch.bool):
    """The last sentence is all padding."""
    present = torch.arange(length + 3, device=DEVICE) < torch.linspace(length, 0, batch, device=DEVICE)[:, None]
    mask = present if dtype == torch.bool else torch.where(present, 0.5, -1e4).to(dtype)
    return normal(batch, 2, length, 16, dtype=DTYPE), mask[:, None, None, :]


def test_layers_share_one_prepared_mask():
    told = assert_one_group(layers, *case(3, 11))
    assert len(told.kernels) == 1 and len(told.library_steps) == 3
    assert told.kernels[0].bytes_moved < 3 * 16 * 8  # and not a row for each query


@pytest.mark.parametrize("dtype", [torch.bool, DTYPE])
def test_a_prepared_mask_follows_sizes_values_and_settings(dtype):
    fused = tsfuser.optimize(script(layers))
    with counting() as counts:
        for size in (3, 11), (3, 13), (4, 16), (3, 13):
            arguments = case(*size, dtype)
            assert_same(fused(*arguments), layers(*arguments), **CLOSE)
        arguments[1].data.copy_(arguments[1].flip(0))
        with sdpa_kernel(SDPBackend.MATH):
            torch.testing.assert_close(fused(*arguments), layers(*arguments), **CLOSE)
    assert counts.fallbacks == 0 and (counts.launches > 0 or (DEVICE == "cuda" and dtype != torch.bool))


def test_masks_that_differ_are_not_shared():
    def two(x: Tensor, mask: Tensor) -> Tensor:
        x = F.scaled_dot_product_attention(x, x, x, mask[:, :, :, :9])
        x = F.scaled_dot_product_attention(x, x, x, mask[:, :, :, 3:])
        mask[0, :, :, 2] = False
        return F.scaled_dot_product_attention(x, x, x, mask[:, :, :, :9])

    assert_one_group(two, *case(3, 9))


def test_a_mask_that_does_not_fit_raises():
    def attend(x: Tensor, mask: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(x * 2, x, x, mask.expand(-1, -1, 5, -1))

    x, mask = case(3, 9)
    with pytest.raises(RuntimeError, match="size"):
        tsfuser.optimize(script(attend))(x, mask[..., :9])
