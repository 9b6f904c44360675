"""Python's arithmetic on sizes and other numbers, in TorchScript's IR."""

import math
import operator
from typing import Any

import torch

from tsfuser._C import GraphWriter, Value

aten = torch.ops.aten

_KINDS: dict[Any, str] = {
    **{
        getattr(operator, name): f"aten::{name}"
        for name in ("add", "sub", "mul", "floordiv", "pow", "neg", "eq", "ne", "lt", "le", "gt", "ge")
    },
    **{
        function: f"aten::{name}"
        for name in ("sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")
        for function in (getattr(math, name), getattr(torch, f"_sym_{name}"))
    },
    operator.truediv: "aten::div",
    operator.mod: "aten::remainder",
    operator.and_: "aten::__and__",
    operator.or_: "aten::__or__",
    operator.xor: "aten::__xor__",
    operator.lshift: "aten::__lshift__",
    operator.rshift: "aten::__rshift__",
    operator.abs: "prim::abs",
    math.floor: "aten::floor",
    math.ceil: "aten::ceil",
    math.trunc: "aten::Int",
    round: "aten::round",
    torch.sym_int: "aten::Int",
    torch.sym_float: "aten::Float",
    torch.sym_not: "aten::__not__",
    torch.sym_min: "prim::min",
    torch.sym_max: "prim::max",
    aten.dim.default: "aten::dim",
    aten.sym_size.int: "aten::size",
    aten.sym_stride.int: "aten::stride",
    aten.sym_numel.default: "aten::numel",
    aten.sym_storage_offset.default: "aten::storage_offset",
    torch.ops.prim.dtype.default: "prim::dtype",
}
_TYPES = {bool: "bool", torch.SymBool: "bool", int: "int", torch.SymInt: "int", float: "float", torch.SymFloat: "float"}


def number_type(example: object) -> str | None:
    """TorchScript's type for a number, symbolic or not. None for anything else."""
    return _TYPES.get(type(example))


def converted(writer: GraphWriter, value: Value, type_: str | None) -> Value:
    """A number, or the one element of a tensor, as a bool, an int or a float."""
    return value if type_ in (None, value.type) else writer.op(f"aten::{str(type_).capitalize()}", [value], [])[0]


def is_arithmetic(function: object) -> bool:
    return function in _KINDS or function is torch.sym_sum


def write_arithmetic(writer: GraphWriter, function: object, operands: list[Value], example: object) -> Value:
    """The result has the type of `example`, as Python and TorchScript differ on that for `pow` and `round`."""
    if function is torch.sym_sum:
        result, *rest = operands
        for operand in rest:
            (result,) = writer.op("aten::add", [result, operand], [])
    else:
        (result,) = writer.op(_KINDS[function], operands, [])
    return converted(writer, result, number_type(example))
