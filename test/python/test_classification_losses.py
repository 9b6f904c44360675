"""cross_entropy and nll_loss, beyond what the op campaign checks."""

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_fused, assert_same, counting, script
from torch import Tensor

import tsfuser


def per_token(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits * 0.5, labels, reduction="none")


@pytest.fixture
def batch():
    labels = torch.randint(1000, (40,), device=DEVICE)
    labels[::7] = -100
    return torch.randn(40, 1000, device=DEVICE), labels


def test_one_kernel_reads_the_logits_and_one_gives_their_gradient(batch):
    logits, labels = batch
    assert_fused(per_token, logits, labels, kernels=1)
    logits.requires_grad_()
    with counting() as counts:
        got = torch.autograd.grad(tsfuser.optimize(script(per_token))(logits, labels).sum(), logits)
    assert (counts.launches, counts.fallbacks) == (2, 0)
    assert_same(got, torch.autograd.grad(per_token(logits, labels).sum(), logits))


def test_masked_and_large_logits_keep_their_digits(batch):
    logits, labels = batch
    logits[:, 0] = -torch.inf
    assert_fused(per_token, logits + 1e4, labels.clamp(min=1), kernels=1)


def test_the_mean_of_no_labels_is_nan(batch):
    def mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, label_smoothing=0.1)

    assert assert_fused(mean_loss, batch[0], torch.full_like(batch[1], -100)).isnan()


def test_under_autocast_the_loss_is_float32(batch):
    logits, labels = batch
    fused = tsfuser.optimize(script(per_token))
    with torch.autocast(DEVICE, torch.bfloat16), counting() as counts:
        assert_same(fused(logits.bfloat16(), labels), per_token(logits.bfloat16(), labels), rtol=1e-2, atol=1e-2)
    assert (counts.launches, counts.fallbacks) == (1, 0)


@pytest.mark.skipif(DEVICE != "cpu", reason="a device-side assertion would end the CUDA context of all later tests")
@pytest.mark.parametrize("label", [-1, 1000])
def test_a_label_out_of_range_is_reported(batch, label):
    logits, labels = batch
    labels[3] = label
    with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)"):
        tsfuser.optimize(script(per_token))(logits, labels)
