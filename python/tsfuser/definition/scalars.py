"""What a Scalar stands for while a definition is built: a Python number if it is a constant, or else a HostScalar."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from tsfuser._C import ir
from tsfuser.definition.values import DataType, require

_INDEX_OPS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


@dataclass(frozen=True)
class HostScalar:
    """A number that is known at each call. It promotes as a Python number does."""

    term: ir.TensorView
    # For an integer that may be a size. It is asked for only when it is one, since a new size needs a new plan.
    index: Callable[[], ir.Index] | None = None


def ir_type(dtype: DataType) -> ir.DataType:
    return ir.DataType.__members__[dtype.name]


def term_of(value: Any) -> Any:
    return value.term if isinstance(value, HostScalar) else value


def _index_maker(value: Any) -> Callable[[], ir.Index] | None:
    if isinstance(value, HostScalar):
        return value.index
    return (lambda: ir.Index(value)) if isinstance(value, int) else None


def index_of(value: Any) -> ir.Index:
    make = _index_maker(value)
    require(make, "a size must be an integer, an integer input, one of tensor_sizes, or a sum or product of those")
    assert make is not None
    return make()


def size_of(value: Any) -> ir.Index:
    size = index_of(value)
    require(not size.is_negative(), f"a size cannot be {size.hint}")
    return size


def arguments_of(operands: Sequence[Any]) -> list[ir.Argument]:
    return [ir.Argument(term_of(operand), not isinstance(operand, ir.TensorView)) for operand in operands]


def scalar_result(name: str, term: ir.TensorView, operands: Sequence[Any]) -> HostScalar:
    """The result of an op over scalars."""
    makers = [make for make in map(_index_maker, operands) if make]
    if name not in _INDEX_OPS or len(makers) < len(operands):
        return HostScalar(term)
    return HostScalar(term, cache(lambda: _INDEX_OPS[name](*(make() for make in makers))))
