"""Makes an optimized TorchScript module of an ExportedProgram."""

import inspect
import operator
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.jit._recursive import wrap_cpp_module
from torch.utils._pytree import TreeSpec

from tsfuser._C import GraphWriter, Value
from tsfuser.fx.input_checks import add_input_checks
from tsfuser.fx.obstacles import Untranslatable, mark_as_not_taken
from tsfuser.fx.translation import Translator, is_plain_tensor, type_of


def _nested(spec: TreeSpec, leaves: Iterator[Any]) -> Any:
    """As `spec` nests the leaves, but in the only containers that TorchScript has: tuples, lists and dicts."""
    if spec.is_leaf():
        return next(leaves)
    children = [_nested(child, leaves) for child in spec.children()]
    if issubclass(spec.type, Mapping) and isinstance(spec.context, list) and len(spec.context) == len(children):
        return dict(zip(spec.context, children, strict=True))
    return children if spec.type is list else tuple(children)


def _container_type(container: Any, element_types: list[str]) -> str:
    if isinstance(container, tuple):
        return f"Tuple[{', '.join(element_types) or '()'}]"
    element = "Any" if len(set(element_types)) > 1 else next(iter(element_types), "Tensor")
    if isinstance(container, list):
        return f"List[{element}]"
    if len(keys := {type_of(key) for key in container}) > 1 or keys - {"str", "int"}:
        raise ValueError("the keys of a dict are neither all strings nor all ints")
    return f"Dict[{next(iter(keys), 'str')}, {element}]"


def _elements(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _argument_type(argument: Any) -> str:
    if isinstance(argument, Node):
        return type_of(argument.meta.get("val"))
    return _container_type(argument, [_argument_type(element) for element in _elements(argument)])


def _unpack(writer: GraphWriter, value: Value, argument: Any) -> list[Value]:
    """The leaves of an argument."""
    if isinstance(argument, Node):
        return [value]
    types = [_argument_type(element) for element in _elements(argument)]
    if isinstance(argument, tuple):
        parts = writer.node("prim::TupleUnpack", [value], types)
    elif len(set(types)) > 1:
        raise ValueError("a list or a dict among the inputs holds values of several types")
    elif isinstance(argument, list):
        parts = writer.node("prim::ListUnpack", [value], types)
    else:
        keys = [writer.constant(key, type_of(key)) for key in argument]
        parts = [writer.node("aten::__getitem__", [value, key], types[:1])[0] for key in keys]
    return [leaf for pair in zip(parts, _elements(argument), strict=True) for leaf in _unpack(writer, *pair)]


def _pack(writer: GraphWriter, result: Any) -> Value:
    if isinstance(result, Value):
        return result
    parts = [_pack(writer, element) for element in _elements(result)]
    type_ = _container_type(result, [part.type for part in parts])
    if isinstance(result, dict):
        parts = [
            one for key, part in zip(result, parts, strict=True) for one in (writer.constant(key, type_of(key)), part)
        ]
    return writer.node(f"prim::{type(result).__name__.capitalize()}Construct", parts, [type_])[0]


def _add_state(writer: GraphWriter, module: GraphModule) -> None:
    """Parameters and buffers keep their names. Constant tensors become buffers, so that they move with the module."""
    attributes = {
        node.target: operator.attrgetter(node.target)(module) for node in module.graph.nodes if node.op == "get_attr"
    }
    parameters = dict(module.named_parameters(remove_duplicate=False))
    for path, value in (parameters | dict(module.named_buffers(remove_duplicate=False)) | attributes).items():
        if type(value) in (torch.Tensor, torch.nn.Parameter):
            writer.add_state(path.split("."), value, path in parameters)
        elif not isinstance(value, GraphModule):
            raise ValueError(f"{path} is a {type(value).__name__}, and not a plain tensor")


def _arguments_of(module: GraphModule, program: ExportedProgram) -> dict[str, Any]:
    """The placeholders, nested as the caller passes them, by the names of the arguments."""
    args, kwargs = _nested(program.call_spec.in_spec, iter(module.graph.find_nodes(op="placeholder")))
    return dict(zip(inspect.signature(module.forward).parameters, args, strict=False)) | dict(kwargs)


def _script(program: ExportedProgram) -> torch._C.ScriptModule:
    module = program.module(check_guards=False)
    arguments = _arguments_of(module, program)
    add_input_checks(module.graph, program, arguments)

    writer = GraphWriter(is_method=True)
    _add_state(writer, module)
    given = [writer.input(name, _argument_type(argument)) for name, argument in arguments.items()]
    inputs = [leaf for pair in zip(given, arguments.values(), strict=True) for leaf in _unpack(writer, *pair)]
    translator = Translator(writer, lambda path: writer.read_state(path.split(".")), is_saved=True)
    # The module may be loaded to any device, so the ops that name the device of an input ask that input for it.
    for node, value in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
        if is_plain_tensor(example := node.meta.get("val")) and example.device not in translator.devices:
            (translator.devices[example.device],) = writer.op("prim::device", [value], [])
    results = translator.translate(module, inputs)
    return writer.finish_module(_pack(writer, _nested(program.call_spec.out_spec, iter(results))))


def optimize_exported(program: ExportedProgram) -> torch.nn.Module:
    """A ScriptModule or, with a warning, PyTorch's own module for a program that cannot become one."""
    try:
        script: torch.nn.Module = wrap_cpp_module(_script(program))
    except ValueError as error:
        if not isinstance(error, Untranslatable):
            error = Untranslatable({program.graph.output_node(): str(error)})
        warnings.warn(f"tsfuser cannot take this exported program, so it runs unfused: {error}", stacklevel=3)
        return mark_as_not_taken(program.module(), error.unfused())
    return script
