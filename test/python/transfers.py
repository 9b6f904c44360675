"""Processes that share a GPU take turns at it, so the campaigns wait for it once for each comparison."""

import torch
from torch.utils._pytree import tree_map_only


def on_host(values):
    """`values`, with each tensor in it detached and on the CPU."""
    copies = tree_map_only(torch.Tensor, lambda t: t.detach().to("cpu", non_blocking=True), values)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return copies
