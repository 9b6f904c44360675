"""Random programs: arithmetic, reductions, views, cats, gathers, library ops, masks, containers and writes.

A program is *exact* or *smooth*. An exact one works on small whole numbers in any dtype, so it may compare, cast and
take maxima, and must give eager's very values. A smooth one works on random reals, and has no jumps or kinks.
"""

import math
import random
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves

MOST_ELEMENTS = 20_000
REJECTIONS = RuntimeError, LookupError, ValueError, ZeroDivisionError  # with which eager refuses a line


@dataclass(frozen=True)
class Input:
    name: str
    axes: tuple[str | int, ...]  # a letter is a size that changes between rounds
    dtype: torch.dtype

    @property
    def role(self):
        """`x` for data, `i` for indices and `m` for a mask. Only data is ever written."""
        return self.name[0]


@dataclass(frozen=True)
class Round:
    sizes: dict[str, int]
    seed: int  # of the values, the layouts and the numbers
    aliases: bool = False  # whether inputs of one shape and dtype are one tensor
    draw: int = 0  # another one gives other values in the same layouts
    other_numbers: bool = False


@dataclass
class Program:
    smooth: bool
    mode: str  # "inference", "traced", "autodiff" (TorchScript's own) or "optimize"
    inputs: list[Input] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    repeats: bool = False  # whether the first round is called until it may be replayed
    kept: frozenset[str] = frozenset()  # the inputs that those calls reuse, with new values in them
    compiled: bool = False  # by torch.compile, in place of what the mode names

    def has_gradients(self):
        return self.mode in ("autodiff", "optimize")

    def source(self):
        parameters = ", ".join([*(f"{i.name}: Tensor" for i in self.inputs), "n: int", "s: float"])
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return {', '.join(self.outputs)},"])
        return f"def program({parameters}):\n{body}"

    def arguments(self, round_, device):
        """The same tensors each time, and new ones."""
        numbers = random.Random(0 if self.mode == "traced" else round_.seed + round_.other_numbers)
        tensors, first = {i.name: self.tensor(i, round_, device) for i in self.inputs}, {}
        if round_.aliases:
            tensors = {i.name: first.setdefault((i.axes, i.dtype, i.role), tensors[i.name]) for i in self.inputs}
        return tensors | {"n": numbers.randint(1, 3), "s": numbers.choice([-2.0, -1.0, 2.0, 3.0])}

    def tensor(self, input_, round_, device):
        r = random.Random(f"{round_.seed} {input_.name}")
        shape = [round_.sizes.get(axis, axis) for axis in input_.axes]
        strides, offset = random_layout(r, shape)
        count = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))
        generator = torch.Generator().manual_seed(r.getrandbits(31) + round_.draw)
        if input_.role != "x":
            values = torch.randint(1000 if input_.role == "i" else 3, (count,), generator=generator)
        elif self.smooth:
            values = torch.randn(count, generator=generator, dtype=torch.float64)
        else:
            values = torch.randint(-1 if input_.dtype == torch.bool else -3, 4, (count,), generator=generator)
        tensor = values.to(device, input_.dtype, non_blocking=True).as_strided(shape, strides, offset).detach()
        return tensor.requires_grad_(self.has_gradients() and tensor.is_floating_point() and input_.name != "x1")


def random_layout(r, shape):
    order = list(range(len(shape)))
    if r.random() < 0.3:
        r.shuffle(order)
    is_dense = r.random() < 0.65
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        if not is_dense and r.random() < 0.1:
            continue
        step = step if is_dense else r.choice([step, step, step + 1, 2 * step])
        strides[axis] = step
        step *= max(shape[axis], 1)
    return strides, r.choice([0, 0, 0, 1, 2, 4])


def evaluate(statements, variables):
    """Runs `statements` in eager. Returns the largest magnitude of each floating type among the variables."""
    largest = {}
    for statement in statements:
        exec(statement, {"torch": torch, "F": F}, variables)
        for value in tree_leaves(variables):
            if isinstance(value, Tensor) and value.numel() > MOST_ELEMENTS:
                raise RuntimeError("the program is too large")
            if isinstance(value, Tensor) and value.is_floating_point() and value.numel():
                top = value.detach().abs().max().nan_to_num(math.inf).item()
                largest[value.dtype] = max(largest.get(value.dtype, 0.0), top)
    return largest
