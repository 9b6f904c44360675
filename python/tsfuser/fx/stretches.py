"""Divides Dynamo's graph into stretches of ops that can be lowered to ATen, and the nodes between them."""

import operator
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from tsfuser.fx.numbers import number_type
from tsfuser.fx.translation import is_plain_tensor

# What the functions of these modules do shows in the ATen ops that they call. Any other function may also set a mode,
# or give autograd a hook or a derivative of its own, and a trace would lose that.
_TRANSPARENT_MODULES = {
    "_operator",
    "math",
    "torch",
    "torch._C._fft",
    "torch._C._linalg",
    "torch._C._nn",
    "torch._C._special",
    "torch._tensor",
    "torch.functional",
    "torch.nn.functional",
}
_VIEW_ATTRIBUTES = {"T", "mT", "H", "mH", "real", "imag"}
_AUTOGRAD_METHODS = {"backward", "register_hook", "register_post_accumulate_grad_hook", "requires_grad_", "retain_grad"}


def leaves_of(nested: Any) -> list[Any]:
    leaves: list[Any] = []
    map_aggregate(nested, leaves.append)
    return leaves


def _example_of(node: Node) -> Any:
    return node.meta.get("example_value")


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _changes_metadata(node: Node) -> bool:
    """Whether it gives an existing tensor other sizes, strides or memory, as `unsqueeze_` does."""
    packet = getattr(torch.ops.aten, name_of(node), None) if name_of(node).endswith("_") else None
    return isinstance(packet, OpOverloadPacket) and any(
        torch.Tag.inplace_view in getattr(packet, overload).tags for overload in packet.overloads()
    )


def _is_transparent(node: Node) -> bool:
    if node.op == "call_method" or isinstance(node.target, OpOverload | OpOverloadPacket):
        return True
    if node.target is getattr:
        return node.args[1] in _VIEW_ATTRIBUTES
    # The methods of Tensor that are written in C++ have no module.
    is_method = getattr(node.target, "__objclass__", None) is torch._C.TensorBase
    return is_method or getattr(node.target, "__module__", None) in _TRANSPARENT_MODULES


def _obstacle(node: Node) -> str | None:
    """Why the node must run as it is, if it must."""
    target = node.target
    if isinstance(target, HigherOrderOperator):
        is_function = target.name() == "autograd_function_apply"
        return "it is an autograd.Function, with a backward of its own" if is_function else "it is a higher-order op"
    if isinstance(target, OpOverload | OpOverloadPacket) and not str(target).startswith("aten."):
        return "it is a custom op"
    if name_of(node) in _AUTOGRAD_METHODS or node.kwargs.get("requires_grad"):
        return "it changes what autograd records"
    if not _is_transparent(node) or (_example_of(node) is None and target is not operator.setitem):
        return "it may do more than call ATen ops"
    if _changes_metadata(node):
        return "it changes the shape, the strides or the history of a tensor in place"
    examples = [_example_of(one) for one in node.all_input_nodes] + [_example_of(node)] * (
        target is not operator.setitem
    )
    if not all(is_plain_tensor(leaf) or number_type(leaf) for leaf in leaves_of(examples)):
        return "it takes or gives something other than numbers and dense tensors, such as a tensor subclass"
    return None


def calls_of(graph: Graph) -> list[Node]:
    """The calls that must run. Making a module logs that once in a process, which Dynamo's own run has done by now."""
    return [
        node for node in graph.nodes if node.op.startswith("call_") and node.target is not torch._C._log_api_usage_once
    ]


def find_obstacles(graph: Graph) -> dict[Node, str]:
    """The calls that belong to no stretch, each with its reason."""
    return {node: reason for node in calls_of(graph) if (reason := _obstacle(node))}


def needs_gradients(node: Node) -> bool:
    return any(getattr(leaf, "requires_grad", False) for leaf in leaves_of(_example_of(node)))


def divide(nodes: list[Node], obstacles: dict[Node, str]) -> list[list[Node]]:
    """Stretches, and each obstacle by itself, in the order of `nodes`.

    Python may ask for the gradient of any tensor that it gets hold of, and autograd does not see the uses of a tensor
    inside the group that makes it. So a stretch also ends before it differentiably uses such a tensor of its own.
    """
    parts: list[list[Node]] = [[]]
    exposed: set[Node] = set()
    for node in nodes:
        if node in obstacles or (needs_gradients(node) and not exposed.isdisjoint(node.all_input_nodes)):
            parts.append([])
            exposed.clear()
        parts[-1].append(node)
        if node in obstacles:
            parts.append([])
        elif needs_gradients(node) and any(user.op == "output" or user in obstacles for user in node.users):
            exposed.add(node)
    return [part for part in parts if part]
