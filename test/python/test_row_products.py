"""Linear layers over a few rows share the launches of a kernel that reads each weight where it lies."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, counting, environment, normal, script
from test_builtin_kernels import launches
from torch import Tensor

import tsfuser


def projections(x: Tensor, wide: Tensor, narrow: Tensor, bias: Tensor) -> list[Tensor]:
    h = x.tanh()
    return [F.linear(h, wide, bias), F.linear(h, narrow), F.linear(h, wide[3:])]


def case(rows, depth, dtype=torch.float32):
    """One weight and the bias have gaps, and the columns do not fill their last block."""
    wide, narrow = (normal(columns, depth, dtype=dtype) / depth**0.5 for columns in (70, 65))
    return normal(rows, depth, dtype=dtype), F.pad(wide, (8, 0))[:, 8:], narrow, normal(140, dtype=dtype)[::2]


@pytest.mark.parametrize(
    ("rows", "depth", "dtype"),
    [(1, 264, torch.float16), (1, 1288, torch.bfloat16), (2, 1100, torch.float32), (7, 1100, torch.float32)],
)
def test_linears_with_a_common_input_take_one_launch(rows, depth, dtype):
    arguments = case(rows, depth, dtype)
    assert_same(tsfuser.optimize(script(projections))(*arguments), projections(*arguments))
    counts = launches(projections, *arguments)
    assert (counts["row_products"], counts["aten::mm"], counts["aten::addmm"]) == (1, 0, 0)


def test_a_replay_follows_writes_to_the_weights():
    fused, arguments = tsfuser.optimize(script(projections)), case(1, 264, torch.float16)
    with environment(TSFUSER_REPLAY_THREADS=1), counting() as counts:
        for _ in range(6):
            arguments[2].data.neg_()
            assert_same(fused(*arguments), projections(*arguments))
    assert counts.replays > 0


def test_a_product_waits_for_the_one_that_it_needs():
    def chain(x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(F.linear(x, weight), weight).tanh()

    x, weight = normal(2, 128), normal(128, 128) / 12
    weight[7, 127] = torch.inf
    assert_same(tsfuser.optimize(script(chain))(x, weight), chain(x, weight))
    weight[7, 127] = 0
    assert_same(tsfuser.optimize(script(chain))(x, weight), chain(x, weight))
    assert launches(chain, x, weight)["row_products"] == 2


def test_more_rows_and_unaligned_weights_are_left_to_the_library():
    def layer(x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x, weight).tanh()

    fused, weights = tsfuser.optimize(script(layer)), normal(64 * 400 + 1) / 20
    aligned, unaligned = weights[:-1].view(64, 400), weights[1:].view(64, 400)
    for rows, weight in (2, aligned), (1, aligned), (9, aligned), (2, unaligned):
        x = normal(rows, 400)
        assert_same(fused(x, weight), layer(x, weight))
    assert launches(layer, x, unaligned)["aten::mm"] == 1
