"""Writes an FX graph of ATen ops as TorchScript IR."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node, map_arg

from tsfuser._C import GraphWriter, Value
from tsfuser.fx.numbers import converted, is_arithmetic, number_type, write_arithmetic
from tsfuser.fx.obstacles import Untranslatable, source_line

aten, higher_order = torch.ops.aten, torch.ops.higher_order

_LITERAL_TYPES = {
    type(None): "NoneType",
    bool: "bool",
    int: "int",
    float: "float",
    complex: "complex",
    str: "str",
    torch.device: "Device",
    torch.dtype: "int",
    torch.layout: "int",
    torch.memory_format: "int",
}
# These only inform PyTorch's own tracing.
_HINTS = {aten._assert_tensor_metadata.default, aten.sym_constrain_range.default}
_HINTS |= {aten.sym_constrain_range_for_size.default}


def is_plain_tensor(example: object) -> bool:
    """Whether it stands for a dense tensor, and not for a subclass or the wrapper of a torch.func transform."""
    return type(example) is FakeTensor and example.layout == torch.strided and not example.is_nested


def type_of(example: object) -> str:
    """TorchScript's type for a tensor, a number or a literal."""
    type_ = "Tensor" if is_plain_tensor(example) else number_type(example) or _LITERAL_TYPES.get(type(example))
    if type_ is None:
        raise ValueError(f"TorchScript has no type for a {type(example).__name__}")
    return type_


def _inside(type_: str, container: str) -> str | None:
    """The `int` of `List[int]`."""
    return type_[len(container) + 1 : -1] if type_.startswith(f"{container}[") else None


def _example_of(node: Node) -> Any:
    return node.meta.get("val")


def _attribute_of(node: Any) -> Any:
    """What a `get_attr` node reads. None for any other node."""
    return operator.attrgetter(node.target)(node.graph.owning_module) if node.op == "get_attr" else None


def _hints(sizes: tuple[Any, ...]) -> list[int]:
    """A size that depends on values has no hint, and is taken to be above 1."""
    return [size if isinstance(size, int) else size.node.hint or 2 for size in sizes]


def _named_arguments(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All the arguments of the schema, in its order."""
    return {
        formal.name: args[k] if k < len(args) else kwargs.get(formal.name, formal.default_value)
        for k, formal in enumerate(op._schema.arguments)
    }


def _without_bool_scalars(node: Node, op: OpOverload) -> dict[str, Any]:
    """The named arguments. TorchScript takes no bool as a Scalar, so it gets 0 or 1 if the result's dtype allows."""
    arguments = _named_arguments(op, node.args, node.kwargs)
    bools = {
        formal.name: int(arguments[formal.name])
        for formal in op._schema.arguments
        if type(arguments[formal.name]) is bool
        and formal.type.annotation_str in ("Tensor", "number", "Optional[number]")
    }
    if not bools or not isinstance(result := _example_of(node), FakeTensor):
        return arguments
    arguments |= bools | ({"dtype": result.dtype} if "dtype" in arguments else {})
    try:
        with result.fake_mode, torch.no_grad():
            if op(**map_arg(arguments, _example_of)).dtype == result.dtype:
                return arguments
    except RuntimeError:
        pass  # the op takes only a bool there
    raise ValueError("TorchScript cannot pass it a bool")


class Translator:
    """`read_attribute` gives the value of a tensor that the graph's module holds, by its path.

    Tensors get the devices, dtypes and sizes of their examples, which steer the carving, unless the graph `is_saved`
    and so may run anywhere. A device among `devices` is replaced by the value that stands for it.
    """

    def __init__(self, writer: GraphWriter, read_attribute: Callable[[str], Value], is_saved: bool) -> None:
        self.writer = writer
        self.devices: dict[torch.device, Value] = {}
        self._read_attribute = read_attribute
        self._is_saved = is_saved
        self._values: dict[Node, Any] = {}  # each a Value, or a list of these
        self._reasons: dict[Node, str] = {}

    def translate(self, module: GraphModule, inputs: list[Value]) -> Any:
        """The graph's results, nested as they are there. Raises Untranslatable, with all the nodes in the way."""
        results = self._inline(module, inputs)
        if self._reasons:
            raise Untranslatable(self._reasons)
        return results

    def _inline(self, module: GraphModule, inputs: list[Value]) -> Any:
        remaining = iter(inputs)
        for node in module.graph.nodes:
            self.writer.locate(*source_line(node))
            try:
                if node.op == "output":
                    return self._nested(node.args[0])
                if node.op == "placeholder":
                    self._values[node] = next(remaining)
                elif node.op == "call_function":
                    self._values[node] = self._call(node)
                elif node.op != "get_attr":
                    raise ValueError("it is not an ATen op")
                elif not isinstance(_attribute_of(node), GraphModule):  # which is the body of a higher-order op
                    self._values[node] = self._read_attribute(node.target)
                self._describe(self._values.get(node), _example_of(node))
            except ValueError as error:
                self._reasons[node] = str(error)
                self._values[node] = self._stand_in(_example_of(node))
        return None

    def _stand_in(self, example: Any) -> Any:
        """Lets the search for obstacles go on past one."""
        if isinstance(example, list | tuple):
            return [self._stand_in(element) for element in example]
        return self.writer.node("prim::Uninitialized", [], [number_type(example) or "Tensor"])[0]

    def _describe(self, value: Any, example: Any) -> None:
        if not self._is_saved and isinstance(value, Value) and is_plain_tensor(example):
            value.describe(example.dtype, example.device, _hints(example.shape), _hints(example.stride()))

    def _nested(self, given: Any) -> Any:
        return [self._nested(element) for element in given] if isinstance(given, list | tuple) else self._value(given)

    def _value(self, given: Any) -> Any:
        if isinstance(given, Node):
            return self._values[given]
        if type(given) not in _LITERAL_TYPES:
            raise ValueError(f"TorchScript cannot pass it a {type(given).__name__}")
        if isinstance(given, torch.device) and given in self.devices:
            return self.devices[given]
        return self.writer.constant(given, _LITERAL_TYPES[type(given)])

    def _argument(self, given: Any, type_: str, length: int | None = None) -> Value:
        """`length` is that of a list for which one number may stand."""
        type_ = _inside(type_, "Optional") or type_
        given = self._values[given] if isinstance(given, Node) else given
        if given is not None and (element := _inside(type_, "List")):
            elements = given if isinstance(given, list | tuple) else [given] * (length or 1)
            if element in ("int", "float", "bool") and all(isinstance(one, int | float) for one in elements):
                return self.writer.constant(list(elements), type_)
            return self.writer.node("prim::ListConstruct", [self._argument(e, element) for e in elements], [type_])[0]
        if isinstance(given, list | tuple):
            raise ValueError(f"TorchScript cannot pass it a list as a {type_}")
        if type_ in ("float", "bool") and isinstance(given, int | float):
            given = float(given) if type_ == "float" else bool(given)
        elif type_ == "Device" and isinstance(given, str):
            given = torch.device(given)
        value: Value = given if isinstance(given, Value) else self._value(given)
        return converted(self.writer, value, "float") if (type_, value.type) == ("float", "int") else value

    def _call(self, node: Node) -> Any:
        target, args = node.target, node.args
        if target in _HINTS:
            return None
        if target is operator.getitem:
            return self._value(args[0])[args[1]]
        if is_arithmetic(target):
            operands = args[0] if isinstance(args[0], list | tuple) else args
            return write_arithmetic(self.writer, target, self._nested(operands), _example_of(node))
        if target in (aten.item.default, aten._local_scalar_dense.default):
            return converted(self.writer, self._value(args[0]), type_of(_example_of(node)))
        if target is aten._assert_scalar.default:
            return self._assert(*args)
        if target in (aten.lift_fresh_copy.default, aten.lift_fresh.default):
            return self._new_tensor(args[0])
        if target is aten.detach_.default and getattr(args[0], "target", None) is aten.lift_fresh_copy.default:
            return self._value(args[0])
        if isinstance(target, HigherOrderOperator):
            return self._region(node)
        if isinstance(target, OpOverload):
            return self._op(node, target)
        raise ValueError("it is not an ATen op")

    def _op(self, node: Node, op: OpOverload) -> Any:
        if self._is_saved and op is aten.view.dtype:
            raise ValueError("a saved module would take its dtype for a size")
        formals: list[Any] = op._schema.arguments
        arguments = _without_bool_scalars(node, op)
        inputs = [self._argument(arguments[f.name], f.type.annotation_str, f.N) for f in formals]
        outputs = self.writer.op(op._schema.name, inputs, list(arguments))
        if len(outputs) == 1:
            return self._result(outputs[0], _example_of(node))
        return [self._result(*pair) for pair in zip(outputs, _example_of(node) or [], strict=True)]

    def _result(self, value: Value, example: Any) -> Any:
        if element := _inside(value.type, "List"):
            return self.writer.node("prim::ListUnpack", [value], [element] * len(example))
        return converted(self.writer, value, number_type(example))

    def _new_tensor(self, source: Any) -> Value:
        """`torch.tensor(...)`, which is also how `x[...] = number` gets its number."""
        tensor = _attribute_of(source)
        if type(tensor) is torch.Tensor and tensor.dim() == 0 and not tensor.is_complex():
            arguments = tensor.item(), tensor.dtype, tensor.device, False
            return self.writer.op("aten::tensor", self._nested(arguments), [])[0]
        return self.writer.op("aten::clone", self._nested((source, None)), [])[0]

    def _assert(self, condition: Any, message: Any) -> None:
        def fail() -> list[Value]:
            return self.writer.node("prim::RaiseException", self._nested((message, "builtins.ValueError")), [])

        self.writer.branch(self._value(condition), list, fail)

    def _region(self, node: Node) -> Any:
        def inline(body: Any, operands: Any) -> Any:
            return self._inline(_attribute_of(body), self._nested(operands))

        args: tuple[Any, ...] = node.args
        if node.target is higher_order.cond:
            predicate, if_true, if_false, operands = args
            condition = converted(self.writer, self._value(predicate), "bool")
            return self.writer.branch(condition, lambda: inline(if_true, operands), lambda: inline(if_false, operands))
        if node.target is higher_order.wrap_with_set_grad_enabled:
            results = []
            self.writer.with_grad_mode(args[0], lambda: results.append(inline(args[1], args[2:])))
            return results[0]
        if node.target is higher_order.wrap_with_autocast:
            _, _, enabled, _, body, *operands = args
            if enabled:
                raise ValueError("it turns autocast on, which run_decompositions() replaces by casts")
            return inline(body, operands)
        raise ValueError("it is a higher-order op")
