"""An exported graph is right only for the inputs that it was exported for, so it gets ops that refuse all others."""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._pytree import keystr, tree_leaves, tree_leaves_with_path, tree_map

from tsfuser.fx.obstacles import Untranslatable

aten = torch.ops.aten

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": operator.abs,
    "float": torch.sym_float,
    "int": torch.sym_int,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "math.sqrt": math.sqrt,
    "math.trunc": math.trunc,
    "max": torch.sym_max,
    "min": torch.sym_min,
    "torch.sym_float": torch.sym_float,
}


class _Checks:
    def __init__(self, graph: Graph, program: ExportedProgram, arguments: dict[str, Any]) -> None:
        self._tracer = GraphAppendingTracer(graph)
        self._ranges = {str(size): bounds for size, bounds in program.range_constraints.items()}
        arguments = tree_map(lambda node: Proxy(node, self._tracer), arguments)
        # What a guard may name: PyTorch calls the arguments `L`. The symbols of sizes are added as they are met.
        self._names: dict[str, Any] = {"L": {"flat_args": tree_leaves(arguments), **arguments}}
        for name, argument in arguments.items():
            if starred := re.fullmatch(r"(.+)_(\d+)", name):  # an element of *args
                elements = self._names["L"].setdefault(starred[1], {})
                if starred[1] not in arguments:
                    elements[int(starred[2])] = argument
        self._derived: list[tuple[Any, Any, str]] = []

    def _call(self, function: Any, *operands: Any) -> Any:
        return self._tracer.create_proxy("call_function", function, operands, {})

    def _require(self, condition: Any, demand: str) -> None:
        self._call(aten._assert_scalar.default, condition, f"the program was exported for inputs where {demand}")

    def add_input(self, name: str, node: Node) -> None:
        example, value = node.meta.get("val"), Proxy(node, self._tracer)
        if isinstance(example, torch.Tensor):
            dtype = self._call(torch.ops.prim.dtype.default, value)
            self._require(self._call(operator.eq, dtype, example.dtype), f"{name} is a {example.dtype} tensor")
            self._require(self._call(aten.dim.default, value) == example.dim(), f"{name}.dim() == {example.dim()}")
            for axis, size in enumerate(example.shape):
                self._add_number(f"{name}.size({axis})", self._call(aten.sym_size.int, value, axis), size)
        elif example is not None:
            self._add_number(name, value, example)

    def _add_number(self, name: str, value: Any, example: Any) -> None:
        if not isinstance(example, torch.SymInt):
            self._require(value == example, f"{name} == {example!r}")
            return
        size = example.node.expr
        if size.is_Symbol and str(size) not in self._names:
            self._names[str(size)] = value
        else:
            self._derived.append((value, size, name))
        if bounds := self._ranges.get(str(size)):
            if bounds.lower > 2:  # as in PyTorch, a size that is traced as 2 or more may also be 0 or 1
                self._require(value >= int(bounds.lower), f"{name} >= {bounds.lower}")
            if bounds.upper.is_Integer:
                self._require(value <= int(bounds.upper), f"{name} <= {bounds.upper}")

    def add_relations(self) -> None:
        """The sizes that equal another, or follow from a symbol as `2 * n + 1` does."""
        for value, size, name in self._derived:
            for symbol in size.free_symbols:
                if str(symbol) not in self._names:
                    offset, slope = size.subs(symbol, 0), size.coeff(symbol)
                    self._names[str(symbol)] = (value - int(offset)) // int(slope)
            self._require(
                value == self._evaluate(ast.parse(str(size), mode="eval").body), f"{name} fits the other sizes"
            )

    def add_guard(self, guard: str) -> None:
        self._require(self._evaluate(ast.parse(guard, mode="eval").body), guard)

    def _evaluate(self, expression: ast.expr) -> Any:
        match expression:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._names[name]
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size" | "stride" as method), []), ast.Constant(axis)):
                op = aten.sym_size.int if method == "size" else aten.sym_stride.int
                return self._call(op, self._evaluate(tensor), axis)
            case ast.Call(ast.Attribute(tensor, "storage_offset"), []):
                return self._call(aten.sym_storage_offset.default, self._evaluate(tensor))
            case ast.Subscript(container, ast.Constant(key)):
                return self._evaluate(container)[key]
            case ast.UnaryOp(op, operand):
                return self._call(_OPERATORS[type(op)], self._evaluate(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._fold(_OPERATORS[type(op)], [left, right])
            case ast.BoolOp(op, operands):
                return self._fold(_OPERATORS[type(op)], operands)
            case ast.Call(function, [operand]):
                return self._call(_FUNCTIONS[ast.unparse(function)], self._evaluate(operand))
            case ast.Call(function, operands):
                return self._fold(_FUNCTIONS[ast.unparse(function)], operands)
        raise KeyError(ast.unparse(expression))

    def _fold(self, function: Callable[..., Any], operands: list[ast.expr]) -> Any:
        return functools.reduce(functools.partial(self._call, function), map(self._evaluate, operands))


def add_input_checks(graph: Graph, program: ExportedProgram, arguments: dict[str, Any]) -> None:
    """`arguments` has the graph's placeholders, nested as the caller passes them."""
    if not (placeholders := graph.find_nodes(op="placeholder")):
        return
    with graph.inserting_before(placeholders[-1].next):
        checks = _Checks(graph, program, arguments)
        try:
            for name, argument in arguments.items():
                for path, node in tree_leaves_with_path(argument):
                    checks.add_input(name + keystr(path), node)
            checks.add_relations()
            for guard in program._guards_code:
                checks.add_guard(guard)
        except (LookupError, TypeError) as error:
            raise Untranslatable({placeholders[0]: f"a condition on the inputs cannot be checked: {error}"}) from error
