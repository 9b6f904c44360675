"""Lowers a stretch of Dynamo's graph, whose nodes are Python calls, to ATen ops.

The trace is taken above autograd and autocast. So composite ops stay whole, as they are in TorchScript, and the
derivatives and casts are left to the groups.
"""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from unittest import mock

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

from tsfuser.fx.stretches import leaves_of


@dataclass(frozen=True)
class Lowered:
    """A flat graph: a node among `inputs` or `outputs` whose value is a tuple has a place for each element."""

    module: GraphModule
    inputs: list[Node]
    outputs: list[Node]
    examples: list[Any]  # of the graph's inputs
    origins: dict[Node, Node]  # for each ATen op, the node of the stretch that called it


def lower(stretch: list[Node], interpreter: Interpreter) -> Lowered:
    """Runs the stretch in `interpreter`, whose values are fake tensors and symbolic numbers."""
    inside = set(stretch)
    inputs = list(dict.fromkeys(used for node in stretch for used in node.all_input_nodes if used not in inside))
    outputs = [node for node in stretch if not inside.issuperset(node.users)]
    origins: dict[Node, Node] = {}

    def run(*_: Any) -> list[Any]:  # its arguments are the interpreter's own values
        mode = get_proxy_mode()
        assert mode is not None
        for node in stretch:
            interpreter.env[node] = interpreter.run_node(node)
            for made in takewhile(lambda made: made not in origins, reversed(mode.tracer.graph.nodes)):
                origins[made] = node
                made.meta["stack_trace"] = node.meta.get("stack_trace")
        return leaves_of([interpreter.env[node] for node in outputs])

    examples = leaves_of([interpreter.env[node] for node in inputs])
    # FX marks the whole process as tracing. Compiled functions on other threads then raise, unless it is compiling too.
    # The newest torch marks only this thread, and has no such flag.
    with mock.patch.object(torch.compiler, "_is_compiling_flag", True, create=True):
        module = make_fx(run, pre_dispatch=True)(*examples)
    return Lowered(module, inputs, outputs, examples, origins)
