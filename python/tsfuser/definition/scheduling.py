"""`fd.sched`: the scheduling primitives. A definition that uses any runs as one kernel, exactly as it is scheduled."""

from collections.abc import Sequence
from typing import Any

from tsfuser.definition.arguments import accepts_numpy
from tsfuser.definition.handles import Tensor
from tsfuser.definition.operators import rank_of
from tsfuser.definition.steps import Recorder
from tsfuser.definition.values import MemoryType, ParallelType


@accepts_numpy
class SchedOperators:
    """Axes are numbered as the tensor's loops stand at that point. An illegal schedule is refused by `execute`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def _change(self, name: str, tensor: Tensor, *operands: Any) -> None:
        rank_of(tensor)
        self._recorder.record(f"sched.{name}", [], tensor, *operands)

    def _add(self, name: str, tensor: Tensor, *operands: Any) -> Any:
        return self._recorder.record(f"sched.{name}", [rank_of(tensor)], tensor, *operands).results[0]

    def split(self, arg: Tensor, dim: int, factor: int, inner_split: bool = True) -> None:
        """Makes two loops of one. The inner, or else the outer, has the extent `factor`."""
        self._change("split", arg, dim, factor, inner_split)

    def merge(self, arg: Tensor, dim: int) -> None:
        """Makes one loop of loop `dim` and the next."""
        self._change("merge", arg, dim)

    def reorder(self, arg: Tensor, old2new: dict[int, int]) -> None:
        self._change("reorder", arg, old2new)

    def parallelize(self, tensor: Tensor, axis: int, parallel_type: ParallelType) -> None:
        self._change("parallelize", tensor, axis, ParallelType(parallel_type))

    def compute_at(self, tensor: Tensor, consumer: Tensor, position: int) -> None:
        """Computes `tensor`, and those between it and `consumer`, in the first `position` loops of `consumer`."""
        rank_of(consumer)
        self._change("compute_at", tensor, consumer, position)

    def transform_like(self, tensor: Tensor) -> None:
        """Gives every other computed tensor the loops of `tensor`."""
        self._change("transform_like", tensor)

    def set_memory_type(self, tensor: Tensor, memory_type: MemoryType) -> None:
        self._change("set_memory_type", tensor, MemoryType(memory_type))

    def rfactor(self, arg: Tensor, dims: Sequence[int]) -> Any:
        """Moves the reduction over `dims` into a new producer, which is returned."""
        return self._add("rfactor", arg, dims)

    reduction_factor = rfactor

    def cache_before(self, tensor: Tensor) -> Any:
        """A copy in registers that takes over the definition of `tensor`."""
        return self._add("cache_before", tensor)

    def cache_after(self, tensor: Tensor) -> Any:
        """A copy in registers between `tensor` and its consumers."""
        return self._add("cache_after", tensor)
