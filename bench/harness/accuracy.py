"""How far a result is from eager's."""

import math
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def distance(got: Any, wanted: Any) -> float:
    """The largest relative difference of any two matching tensors, in the Euclidean norm or the maximum norm.

    It is infinite if their shapes or dtypes differ, or if they are not finite in the same places.
    """
    worst = 0.0
    for a, b in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
        if a.shape != b.shape or a.dtype != b.dtype or not torch.equal(a.isfinite(), b.isfinite()):
            return math.inf
        a, b = (t.detach().double().nan_to_num(0.0, 0.0, 0.0) for t in (a, b))
        for order in (2, math.inf) if a.numel() else ():
            apart, size = (torch.linalg.vector_norm(t, order).item() for t in (a - b, b))
            worst = max(worst, apart / max(size, 1e-300))
    return worst
