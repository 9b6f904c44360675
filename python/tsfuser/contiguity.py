"""How kernels see a tensor's layout."""

from collections.abc import Sequence

from tsfuser import _C


def compute_contiguity(sizes: Sequence[int], strides: Sequence[int]) -> list[bool | None]:
    """One flag for each axis, in the order given.

    The flag is None on an axis of size 1 or stride 0. Any other axis is True when it is dense with the next such axis,
    and the last when its stride is 1.
    """
    if len(sizes) != len(strides):
        raise ValueError(f"there are {len(sizes)} sizes but {len(strides)} strides")
    return _C.compute_contiguity(list(sizes), list(strides))
