"""Says which op of an FX graph tsfuser cannot take, where it comes from and why."""

import re

from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node

from tsfuser.explanation import UnfusedOp

_NOT_TAKEN = "tsfuser_not_taken"
_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in .*(?:\n {4}(.*))?', re.MULTILINE)


class Untranslatable(ValueError):
    """Nodes that keep a graph from becoming TorchScript IR, each with its reason."""

    def __init__(self, reasons: dict[Node, str]) -> None:
        super().__init__("; ".join(f"{name_of(node)}: {reason}" for node, reason in reasons.items()))
        self.reasons = reasons

    def unfused(self) -> list[UnfusedOp]:
        return [unfused_op(node, reason) for node, reason in self.reasons.items()]


def source_line(node: Node) -> tuple[str, int, str]:
    """The file, number and text of the innermost line of the user's own code that led to `node`."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    file, line, text = ([("", 0, ""), *frames] + [frame for frame in frames if "/torch/" not in frame[0]])[-1]
    return file, int(line), text.strip()


def name_of(node: Node) -> str:
    if isinstance(node.target, OpOverload):
        return node.target._schema.name
    if isinstance(node.target, HigherOrderOperator):
        return f"higher_order::{node.target.name()}"
    return str(getattr(node.target, "_qualified_op_name", None) or getattr(node.target, "__name__", node.target))


def unfused_op(node: Node, reason: str) -> UnfusedOp:
    file, line, _ = source_line(node)
    return UnfusedOp(file, line, name_of(node), reason)


def mark_as_not_taken(module: GraphModule, reasons: list[UnfusedOp]) -> GraphModule:
    module.meta[_NOT_TAKEN] = reasons
    return module


def reasons_not_taken(program: object) -> list[UnfusedOp]:
    """If `optimize` gave PyTorch's own module for an exported program, the ops that were in the way."""
    reasons: list[UnfusedOp] = program.meta.get(_NOT_TAKEN, []) if isinstance(program, GraphModule) else []
    return reasons
