"""The back end of torch.compile. It replaces each stretch of Dynamo's graph by one call of a carved graph."""

import operator
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import Graph, GraphModule, Interpreter, Node
from torch.fx.node import map_aggregate

from tsfuser import _C
from tsfuser.explanation import UnfusedOp
from tsfuser.fx.compiled import stretch_function, telling_unfused_ops
from tsfuser.fx.lowering import Lowered, lower
from tsfuser.fx.modes import without_idle_modes
from tsfuser.fx.obstacles import Untranslatable, unfused_op
from tsfuser.fx.stretches import calls_of, divide, find_obstacles, leaves_of
from tsfuser.fx.translation import Translator, type_of


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]


def _is_module_state(node: Node) -> bool:
    """Dynamo passes a module's parameters, buffers and other tensors as arguments, and marks them as static."""
    return node.op == "get_attr" or bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def _carve(lowered: Lowered, state: set[int]) -> tuple[_C.CarvedGraph, list[UnfusedOp]]:
    """The graph, and the ops that stay outside its groups. `state` has the ids of the examples that modules hold."""
    writer = _C.GraphWriter(is_method=False)

    def read_constant(path: str) -> _C.Value:
        if type(tensor := operator.attrgetter(path)(lowered.module)) is not torch.Tensor:
            raise ValueError("it uses a value that the trace cannot follow")
        return writer.constant(tensor, "Tensor")

    inputs = [writer.input("", type_of(example)) for example in lowered.examples]
    for value, example in zip(inputs, lowered.examples, strict=True):
        if id(example) in state:
            value.mark_as_module_state()
    results = Translator(writer, read_constant, is_saved=False).translate(lowered.module, inputs)
    carved = []
    left_out = _C.record_pass(lambda: carved.append(writer.finish_graph(results)))
    return carved[0], [UnfusedOp(op.where.file, op.where.line, op.op, op.reason) for op in left_out]


class _Rewriter:
    """Makes the new graph while it runs the old one on fake tensors, so that each stretch is traced in its modes."""

    def __init__(self, module: GraphModule, examples: Sequence[Any], fake_mode: FakeTensorMode) -> None:
        self.graph = Graph()
        self.unfused: list[UnfusedOp] = []
        self._fake_mode = fake_mode
        self._interpreter = Interpreter(module)
        self._copies: dict[Node, Any] = {}
        self._obstacles = find_obstacles(module.graph)

        given = dict(zip(module.graph.find_nodes(op="placeholder"), examples, strict=True))
        given |= {
            node: self._interpreter.fetch_attr(node.target) for node in module.graph.nodes if node.op == "get_attr"
        }
        for node, value in given.items():
            is_real = isinstance(value, torch.Tensor) and not isinstance(value, FakeTensor)
            self._interpreter.env[node] = fake_mode.from_tensor(value) if is_real else value
            self._copy(node)
        self._state = {id(self._interpreter.env[node]) for node in given if _is_module_state(node)}
        self._add(without_idle_modes(calls_of(module.graph), self._obstacles))
        self._copy(module.graph.output_node())

    def _copy(self, node: Node) -> None:
        self._copies[node] = self.graph.node_copy(node, self._copies.__getitem__)

    def _add(self, nodes: list[Node]) -> None:
        for part in divide(nodes, self._obstacles):
            if part[0] in self._obstacles:
                self._add_obstacle(part[0])
            elif reasons := self._try_to_add_stretch(part):
                self._obstacles |= reasons
                self._add(part)

    def _add_obstacle(self, node: Node) -> None:
        values = self._interpreter.env
        try:
            with self._fake_mode, enable_python_dispatcher():
                values[node] = self._interpreter.run_node(node)
        except Exception as error:
            reason = f"it does not run on fake tensors, so PyTorch runs its whole graph: {_summary(error)}"
            raise Untranslatable({node: reason}) from error
        self._copy(node)
        touched = leaves_of([values[one] for one in (node, *node.all_input_nodes)])
        if any(isinstance(value, torch.Tensor) for value in touched):
            self.unfused.append(unfused_op(node, self._obstacles[node]))

    def _try_to_add_stretch(self, stretch: list[Node]) -> dict[Node, str]:
        """Returns the nodes that are in the way, each with its reason."""
        try:
            with self._fake_mode, enable_python_dispatcher():
                lowered = lower(stretch, self._interpreter)
        except Exception as error:  # PyTorch's tracing raises errors of many kinds
            return dict.fromkeys(stretch, f"it could not be lowered to ATen ops: {_summary(error)}")
        try:
            carved, left_out = _carve(lowered, self._state)
        except Untranslatable as error:
            reasons = {lowered.origins[node]: why for node, why in error.reasons.items() if node in lowered.origins}
            return reasons or dict.fromkeys(stretch, str(error))
        self.unfused += left_out
        self._add_call(carved, lowered)
        return {}

    def _add_call(self, carved: _C.CarvedGraph, lowered: Lowered) -> None:
        def elements(copy: Any, example: Any) -> list[Any]:
            if not isinstance(example, list | tuple):
                return [copy]
            parts = [self.graph.call_function(operator.getitem, (copy, k)) for k in range(len(example))]
            return [leaf for pair in zip(parts, example, strict=True) for leaf in elements(*pair)]

        values = self._interpreter.env
        arguments = [leaf for node in lowered.inputs for leaf in elements(self._copies[node], values[node])]
        call = self.graph.call_function(stretch_function(carved), tuple(arguments))
        results = iter(elements(call, leaves_of([values[node] for node in lowered.outputs])))
        for node in lowered.outputs:
            self._copies[node] = map_aggregate(values[node], lambda _: next(results))


def compile_graph(module: GraphModule, examples: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    """What `torch.compile(..., backend="tsfuser")` calls for each graph that Dynamo captures."""
    if settings:
        warnings.warn(f"tsfuser ignores torch.compile's {' and '.join(settings)}", stacklevel=1)
    fake_mode = detect_fake_mode(examples) or FakeTensorMode()
    with (
        # Running `item()` again makes new symbols, which the graph has no use for.
        fake_mode.shape_env.ignore_fresh_unbacked_symbols() if fake_mode.shape_env else nullcontext(),
        _disable_saved_tensors_hooks_during_tracing(),  # a checkpoint around the call must not count fake tensors
    ):
        try:
            rewriter = _Rewriter(module, examples, fake_mode)
        except Untranslatable as error:
            return telling_unfused_ops(module.forward, error.unfused())
    return telling_unfused_ops(GraphModule(module, rewriter.graph).forward, rewriter.unfused)
