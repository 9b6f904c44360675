"""Linear layers with a common input become one product, whose weights are copied side by side at each call."""

import pytest
import torch
import torch.nn.functional as F
from library_checks import assert_one_group, assert_same_gradients
from support import assert_same, counting, environment, normal, script
from torch import Tensor

import tsfuser

DEPTH = 400  # too deep for the kernel of small products
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def products_of(told):
    return sum(step.name in ("mm", "addmm") for step in told.groups[0].steps)


def weights(*widths, dtype=torch.float32):
    return [normal(width, DEPTH, dtype=dtype) / DEPTH**0.5 for width in widths]


def gated(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    h = x.tanh()
    return F.linear(h, gate).sigmoid().sum(-1, keepdim=True) * F.linear(h, up) / 16


def attention(x: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    queries = F.linear(x, q, bias[:32]).view(2, -1, 4, 8).transpose(1, 2)
    keys = F.linear(x, k, bias[32:64]).view(2, -1, 4, 8).transpose(1, 2)
    values = F.linear(x, v, bias[64:]).view(2, -1, 4, 8).transpose(1, 2)
    return F.scaled_dot_product_attention(queries, keys, values).tanh()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_layers_of_different_widths_are_one_product(dtype, is_transposed):
    factors = [w.t().contiguous().t() if is_transposed else w for w in weights(24, 40, dtype=dtype)]
    assert products_of(assert_one_group(gated, normal(2, 5, DEPTH, dtype=dtype), *factors)) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_reads_the_parts_where_they_lie(dtype):
    arguments = normal(2, 7, DEPTH, dtype=dtype), *weights(32, 32, 32, dtype=dtype), normal(96, dtype=dtype)
    names = [step.name for step in assert_one_group(attention, *arguments).groups[0].steps]
    assert names[-3:-1] == ["addmm", "scaled_dot_product_attention"] and names.count("addmm") == 1


def test_attention_gets_a_copy_of_rows_that_are_not_aligned():
    def heads(x: Tensor) -> Tensor:
        part = x[:, :, :, 1:9].contiguous()
        return F.scaled_dot_product_attention(part, part, part).tanh()

    names = [step.name for step in assert_one_group(heads, normal(2, 3, 5, 16)).groups[0].steps]
    assert names.index("scaled_dot_product_attention") > 0


def test_writes_to_the_weights_and_new_sizes_are_seen():
    fused, arguments = tsfuser.optimize(script(attention)), [*weights(32, 32, 32), normal(96)]
    with environment(TSFUSER_REPLAY_THREADS=1), counting() as counts:
        for call, length in enumerate([7] * 8 + [9, 1, 12]):
            arguments[call % 4].data.neg_()
            x = normal(2, length, DEPTH)
            assert_same(fused(x, *arguments), attention(x, *arguments), **CLOSE)
    assert counts.launches > 0 and counts.fallbacks == 0


def test_a_joined_product_runs_before_the_steps_that_read_it():
    def chain(x: Tensor, a: Tensor, b: Tensor, last: Tensor) -> Tensor:
        first, second = F.linear(x, a), F.linear(x, b)
        return F.linear(first, last).tanh() + F.linear(second.tanh(), last)

    assert products_of(assert_one_group(chain, normal(9, DEPTH), *weights(DEPTH, DEPTH, 24))) == 3


def test_gradients_are_eagers():
    assert_same_gradients(gated, normal(5, DEPTH, dtype=torch.float64), *weights(24, 40, dtype=torch.float64))


def test_layers_stay_apart_where_joining_would_be_slower():
    def both(x: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return F.linear(x.tanh(), a), F.linear(x.tanh(), b)

    x = normal(9, DEPTH)
    assert products_of(assert_one_group(both, x, *weights(24, 40))) == 2  # returned results would be copied
    assert products_of(assert_one_group(gated, x, *weights(23, 40))) == 2  # the second part would not be aligned
    assert products_of(assert_one_group(gated, x, *weights(24, 2048))) == 2  # the copy would take longer than it saves
