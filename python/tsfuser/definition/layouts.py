"""The declared sizes and contiguity of an input tensor, in each way that they can be written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tsfuser.contiguity import compute_contiguity
from tsfuser.definition.values import require

Flags = Sequence[bool | None]


@dataclass(frozen=True)
class Layout:
    sizes: list[int]  # -1 where it is known only at run time
    contiguity: list[bool | None]  # None on an axis of size 1, and on an expanded one

    @staticmethod
    def from_flags(sizes: Sequence[int], given: Flags | bool | None) -> "Layout":
        sizes = list(sizes)
        require(all(size >= -1 for size in sizes), f"a size is -1 or not negative, but the sizes are {sizes}")
        real_axes = sum(size != 1 for size in sizes)
        flags = [bool(given)] * real_axes if given is None or isinstance(given, bool) else list(given)
        if len(flags) == len(sizes):
            stated = [flag for flag, size in zip(flags, sizes, strict=True) if size != 1]
        else:
            stated = [flag for flag in flags if flag is not None]
        # Where the list says nothing, False is the claim that is always true.
        rest = iter(stated)
        meant = [None if size == 1 else bool(next(rest, False)) for size in sizes]
        require(
            flags in (meant, [flag for flag in meant if flag is not None]),
            f"the contiguity {flags} does not fit the sizes {sizes}: it needs None on each axis of size 1, and True or "
            f"False on each other axis. Did you mean {meant}?",
        )
        return Layout(sizes, meant)

    @staticmethod
    def from_strides(sizes: Sequence[int], strides: Sequence[int], static_sizes: bool) -> "Layout":
        require(len(sizes) == len(strides), f"there are {len(sizes)} sizes but {len(strides)} strides")
        require(all(n >= 0 for n in (*sizes, *strides)), "with strides, give a real tensor's sizes: none is negative")
        declared = [size if static_sizes or size == 1 else -1 for size in sizes]
        return Layout(declared, compute_contiguity(sizes, strides))

    def arguments(self) -> dict[str, Any]:
        """The one way of writing this layout for define_tensor, so that equal layouts are written alike."""
        axes = list(zip(self.sizes, self.contiguity, strict=True))
        if all(size == 1 or flag is not None for size, flag in axes):
            return {"symbolic_sizes": self.sizes, "contiguous": self.contiguity}
        # Only strides can say that an axis is expanded.
        sizes, dense = [2 if size == -1 else size for size in self.sizes], 1
        strides = [0] * len(sizes)
        for axis, flag in reversed(list(enumerate(self.contiguity))):
            if flag is not None:
                strides[axis] = dense if flag else dense + 1
                dense = strides[axis] * sizes[axis]
        return {"sizes": sizes, "strides": strides, "static_sizes": -1 not in self.sizes}
