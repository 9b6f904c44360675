"""Leaves out the changes of mode that make no difference to the calls under them, as each would end a stretch."""

from collections.abc import Container, Iterator

import torch
from torch.amp.autocast_mode import _enter_autocast
from torch.fx import Node

from tsfuser.fx.stretches import name_of, needs_gradients


def _without_idle_autocast(calls: list[Node]) -> list[Node]:
    """Blocks that turn autocast off do nothing in a graph in which it is never on."""
    entries = [node for node in calls if node.target is _enter_autocast]
    if any(node.args[2] or torch.is_autocast_enabled(str(node.args[0])) or not node.users for node in entries):
        return calls
    idle = {*entries, *(leaving for node in entries for leaving in node.users)}
    return [node for node in calls if node not in idle]


def _with_late_no_grad(calls: list[Node], obstacles: Container[Node]) -> Iterator[Node]:
    """Starts each `no_grad` block at the first call that autograd could record. A block that has none is left out."""
    is_enabled = torch.is_grad_enabled()
    waiting: list[Node] = []
    for node in calls:
        is_switch = node.target is torch._C._set_grad_enabled
        if is_switch and is_enabled and not node.args[0]:
            waiting.append(node)
        elif is_switch and waiting and node.args[0]:
            waiting.clear()
        else:
            if node in obstacles or any(map(needs_gradients, node.all_input_nodes)):
                yield from waiting
                waiting.clear()
            yield node
        is_enabled = bool(node.args[0]) if is_switch else is_enabled
    yield from waiting


def without_idle_modes(calls: list[Node], obstacles: Container[Node]) -> list[Node]:
    """The calls to run instead. Dynamo's guards keep the modes, and each input's `requires_grad`, as they are now."""
    calls = _without_idle_autocast(calls)
    # Dynamo's examples tell whether a tensor needs gradients at the end of the graph, which these calls can turn off.
    if any(name_of(node) in ("detach_", "requires_grad_") for node in calls):
        return calls
    return list(_with_late_no_grad(calls, obstacles))
