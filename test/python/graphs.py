"""Looks at carved graphs."""

import re

import torch

GROUP_KINDS = ("tsfuser::group", "tsfuser::impure_group")


def nodes_of(block):
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from nodes_of(inner)


def programs_of(graph):
    """The text of each group, in order."""
    return [node.inputsAt(0).toIValue() for node in nodes_of(graph) if node.kind() in GROUP_KINDS]


def outline(graph):
    """The graph's ATen ops in order, with each group as a tuple of its own."""
    steps = []
    for node in nodes_of(graph):
        if node.kind() in GROUP_KINDS:
            steps.append(tuple(re.findall(r"= aten::(\w+)", node.inputsAt(0).toIValue())))
        elif node.kind().startswith("aten::"):
            steps.append(node.kind().removeprefix("aten::"))
    return steps


def warm_graph(scripted, *arguments, calls=3):
    """The graph that the executor settles on."""
    for _ in range(calls):
        scripted(*arguments)
    return torch.jit.last_executed_optimized_graph()
