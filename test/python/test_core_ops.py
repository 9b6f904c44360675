"""How much of PyTorch's core ATen operator set, to which run_decompositions lowers a program, the op table has."""

import pytest
import torch

import tsfuser
from tsfuser.fx.numbers import is_arithmetic

# PyTorch runs these, between the groups.
MISSING = {
    "_adaptive_avg_pool2d_backward",
    "_cdist_forward",
    "_embedding_bag",
    "_fft_c2r",
    "_fft_r2c",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit.no_stats",
    "_pdist_forward",
    "as_strided",
    "atan2.out",
    "avg_pool2d_backward",
    "col2im",
    "convolution_backward",
    "embedding_dense_backward",
    "empty_strided",
    "masked_scatter",
    "max_pool2d_with_indices_backward",
    "native_group_norm_backward",
    "nonzero",
    "randperm",
    "reflection_pad1d",
    "reflection_pad3d",
    "replication_pad3d",
    "resize_",
    "sort",
    "sym_is_contiguous",
    "topk",
}


def overload_named(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


@pytest.mark.skipif(not torch.__version__.startswith("2.11."), reason="each release of torch has a set of its own")
def test_the_list_of_missing_core_ops_is_current():
    rows = {name for name, _ in tsfuser._C.op_table()}
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")} - rows
    ops = {name: overload_named(name) for name in (name.removeprefix("aten::") for name in names)}
    assert {name for name, op in ops.items() if torch.Tag.core in op.tags and not is_arithmetic(op)} == MISSING
