"""Random TorchScript programs: arithmetic, reductions, views, cats, gathers, products, masks, containers and writes.

A program is *exact* or *smooth*. An exact one works on small whole numbers in any dtype, so it may compare, cast and
take maxima, and must give eager's very values. A smooth one works on random reals, and has no jumps or kinks.
"""

import math
import random
import re
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

FLOATS = [torch.float32, torch.float32, torch.float64]
DTYPES = [*FLOATS, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int8, torch.bool]
SIZES = [1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 6, 7, 8, 8, 12, 16, 33, 64, 130]
MOST_ELEMENTS = 20_000
AXES = "abcd"
REJECTIONS = RuntimeError, IndexError, ValueError, ZeroDivisionError  # with which eager refuses a line
MODES = ["inference"] * 3 + ["optimize"] * 3 + ["traced", "autodiff"]


@dataclass(frozen=True)
class Input:
    name: str
    axes: tuple[str | int, ...]  # a letter is a size that changes between rounds
    dtype: torch.dtype
    is_index: bool = False


@dataclass(frozen=True)
class Round:
    sizes: dict[str, int]
    seed: int  # of the values, the layouts and the numbers
    aliases: bool = False  # whether inputs of one shape and dtype are one tensor


@dataclass
class Program:
    smooth: bool
    mode: str  # "inference", "traced", "autodiff" (TorchScript's own) or "optimize"
    inputs: list[Input] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    compiled: bool = False  # by torch.compile, in place of what the mode names

    def has_gradients(self):
        return self.mode in ("autodiff", "optimize")

    def source(self):
        parameters = ", ".join([*(f"{i.name}: Tensor" for i in self.inputs), "n: int", "s: float"])
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return {', '.join(self.outputs)},"])
        return f"def program({parameters}):\n{body}"

    def arguments(self, round_, device):
        """The same tensors each time, and new ones."""
        numbers = random.Random(0 if self.mode == "traced" else round_.seed)
        tensors, first = {i.name: self.tensor(i, round_, device) for i in self.inputs}, {}
        if round_.aliases:
            tensors = {i.name: first.setdefault((i.axes, i.dtype, i.is_index), tensors[i.name]) for i in self.inputs}
        return tensors | {"n": numbers.randint(1, 3), "s": numbers.choice([-2.0, -1.0, 2.0, 3.0])}

    def tensor(self, input_, round_, device):
        r = random.Random(f"{round_.seed} {input_.name}")
        shape = [round_.sizes.get(axis, axis) for axis in input_.axes]
        strides, offset = random_layout(r, shape)
        count = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))
        generator = torch.Generator().manual_seed(r.getrandbits(31))
        if input_.is_index:
            values = torch.randint(1000, (count,), generator=generator)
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


def evaluate(lines, variables):
    """Runs `lines` in eager. Returns the largest magnitude of each floating type among the variables."""
    largest = {}
    for line in lines:
        exec(line, {"torch": torch, "F": F}, variables)
        for value in variables.values():
            if isinstance(value, Tensor) and value.numel() > MOST_ELEMENTS:
                raise RuntimeError("the program is too large")
            if isinstance(value, Tensor) and value.is_floating_point() and value.numel():
                top = value.detach().abs().max().nan_to_num(math.inf).item()
                largest[value.dtype] = max(largest.get(value.dtype, 0.0), top)
    return largest


class Writer:
    """Adds lines to a program. It proposes them blindly, and keeps those that eager accepts."""

    def __init__(self, r):
        self.r = r
        self.program = Program(r.random() < 0.35, r.choice(MODES))
        self.first = Round(self.sizes(), r.getrandbits(30))
        self.dtype = r.choice(FLOATS if self.program.smooth else DTYPES)
        self.aliases = self.program.mode == "inference" and r.random() < 0.3
        self.variables = self.program.arguments(self.first, "cpu")
        self.roots = {}  # the variable whose memory each may share
        self.new_input([r.choice([*AXES, *AXES, 1, 2, 3, 4]) for _ in range(r.choice([1, 2, 2, 2, 3, 3, 4]))])

    def sizes(self):
        while True:
            sizes = {axis: 0 if self.r.random() < 0.005 else self.r.choice(SIZES) for axis in AXES}
            if sorted(sizes.values())[-2] <= 16 or self.r.random() < 0.2:
                return sizes

    def new_input(self, axes, dtype=None, is_index=False):
        if dtype is None:
            dtype = self.dtype if self.r.random() < 0.8 else self.r.choice(FLOATS if self.program.smooth else DTYPES)
        axes = list(axes)
        while math.prod(self.first.sizes.get(axis, axis) for axis in axes) > MOST_ELEMENTS // 4:
            axes.pop(0)
        input_ = Input(f"{'i' if is_index else 'x'}{len(self.program.inputs)}", tuple(axes), dtype, is_index)
        self.program.inputs.append(input_)
        self.variables[input_.name] = self.program.tensor(input_, self.first, "cpu")
        if not is_index:
            self.roots[input_.name] = input_.name
        return input_.name

    def pick(self):
        names = list(self.roots)
        return names[-1] if self.r.random() < 0.6 else self.r.choice(names)

    def partner(self, shape, broadcasts=True, dtype=None):
        """A variable, old or new, that has `shape` or broadcasts to it."""

        def fits(other):
            tail = shape[len(shape) - other.dim() :]
            same = other.dim() <= len(shape) and all(a in (1, b) for a, b in zip(other.shape, tail))
            return (same if broadcasts else other.shape == tuple(shape)) and dtype in (None, other.dtype)

        old = [name for name in self.roots if fits(self.variables[name])]
        if old and self.r.random() < 0.65:
            return self.r.choice([old[-1], self.r.choice(old)])
        letters = {size: axis for axis, size in self.first.sizes.items()}
        axes = [letters.get(size, size) for size in shape]
        if broadcasts and self.r.random() < 0.5:
            axes = [self.r.choice([axis, axis, 1]) for axis in axes[self.r.randint(0, len(axes)) :]]
        return self.new_input(axes, dtype)

    def index(self):
        old = [i.name for i in self.program.inputs if i.is_index]
        return old[0] if old else self.new_input([self.r.choice(AXES)], torch.int64, is_index=True)

    def fill_in(self, template, v):
        """`template` with a random choice for each name in braces."""
        r, tensor = self.r, self.variables[v]
        rank = max(tensor.dim(), 1)
        axes = r.sample(range(rank), r.randint(1, rank))
        d = r.randrange(-rank, rank)
        bounds = ["", "", "1", "2", "-1", "-2", "n", f"{v}.size({d}) // 2"]
        choices = {
            "v": lambda: v,
            "w": lambda: self.partner(tensor.shape),
            "same": lambda: self.partner(tensor.shape, broadcasts=False),
            "twin": lambda: self.partner(tensor.shape, broadcasts=False, dtype=tensor.dtype),
            "any": self.pick,
            "i": self.index,
            "d": lambda: d,
            "e": lambda: r.randrange(-rank, rank),
            "axes": lambda: axes,
            "order": lambda: r.sample(range(tensor.dim()), tensor.dim()),
            "keep": lambda: r.random() < 0.5,
            "k": lambda: r.choice([0, 1, 1, 2, -1, -2]),
            "m": lambda: r.choice([1, 2, 2, 3, "n"]),
            "c": lambda: r.choice([2, 3, -1, 2.0, -3.0, "s", "n", f"{v}.size({d})"]),
            "dtype": lambda: r.choice(FLOATS if self.program.smooth else DTYPES),
            "before": lambda: ":, " * (d % rank),
            "range": lambda: f"{r.choice(bounds)}:{r.choice(bounds)}{r.choice(['', '', '', ':2', ':3'])}",
            "counts": lambda: [r.choice([1, 1, 2, 3]) for _ in range(rank + r.randint(0, 1))],
            "widths": lambda: [r.choice([0, 1, 1, 2, -1]) for _ in range(2 * r.randint(1, rank))],
            "scattered": lambda: f"(torch.arange({v}.numel(), device={v}.device) * 7 % {v}.size({d})).view({v}.shape)",
        }
        return template.format(**{name: choose() for name, choose in choices.items() if f"{{{name}}}" in template})

    def attempt(self, line):
        try:
            with torch.no_grad():
                evaluate([line], self.variables)
        except REJECTIONS:
            return False
        self.program.lines.append(line)
        return True

    def define(self, templates, is_view=False, is_floating=False):
        v, name = self.pick(), f"v{len(self.program.lines)}"
        if is_floating and not self.variables[v].is_floating_point():  # CUDA has no product of integers
            return
        if self.attempt(f"{name} = {self.fill_in(self.r.choice(templates), v)}"):
            self.roots[name] = self.roots[v] if is_view else name
        else:
            self.variables.pop(name, None)

    def write(self):
        v = self.r.choice([self.pick(), self.r.choice(list(self.roots))])
        # A leaf that needs gradients cannot be written.
        if self.program.has_gradients() and self.roots[v].startswith("x") and self.roots[v] != "x1":
            return
        part = self.fill_in(self.r.choice(["{v}", "{v}", "{v}[{before}{range}]", "{v}[{before}{k}]"]), v)
        try:
            target = eval(part, {}, self.variables)
        except (RuntimeError, IndexError):
            return
        source = self.partner(target.shape, dtype=self.r.choice([None, target.dtype]))
        # What eager gives for operands that overlap depends on the order of its loop.
        roots = self.roots[source], self.roots[v]
        source += ".clone()" if roots[0] == roots[1] or (self.aliases and roots[0][0] == roots[1][0] == "x") else ""
        template = self.r.choice(WRITES + ([] if self.program.smooth else EXACT_WRITES))
        self.attempt(self.fill_in(template.replace("PART", part).replace("SOURCE", source), v))

    def finish(self):
        r, program = self.r, self.program
        made = [name for name in self.roots if name.startswith("v")] or list(self.roots)
        mentions = re.findall(r"\w+", " ".join(program.lines))
        program.outputs = [name for name in made if name == made[-1] or mentions.count(name) == 1 or r.random() < 0.1]
        program.rounds = [self.first]
        for _ in range(8):
            other = self.sizes()
            changed = {axis: other[axis] for axis in r.sample(AXES, r.randint(1, len(AXES)))}
            round_ = Round(self.first.sizes | changed, r.choice([self.first.seed, r.getrandbits(30)]), self.aliases)
            if len(program.rounds) < 3 and self.is_worth_running(round_):
                program.rounds.append(round_)
        return program

    def is_worth_running(self, round_):
        if any(math.prod(round_.sizes.get(a, a) for a in i.axes) > MOST_ELEMENTS for i in self.program.inputs):
            return False
        try:
            with torch.no_grad():
                evaluate(self.program.lines, self.program.arguments(round_, "cpu"))
        except REJECTIONS as error:
            # On CUDA, an index out of range would end the process.
            has_index = any("%" in line for line in self.program.lines)
            return "too large" not in str(error) and not has_index and self.r.random() < 0.1
        return True


ARITHMETIC = ["{v} + {w}", "{v} * {w}", "{w} - {v}", "{v} * {c}", "{v} + {c}", "-{v}", "{v} + {any}", "{v} * {any}"]
ARITHMETIC += ["torch.addcmul({v}, {w}, {same})", "{v}.unsqueeze({d}) * {any}.unsqueeze({e})"]
SMOOTH = ["{v}.tanh()", "{v}.sigmoid() * {w}", "{v}.sin()", "F.silu({v})", "{v} / ({w}.square() + 1)"]
EXACT = ["torch.where({v} > {w}, {v}, {same})", "{v}.abs()", "{v}.relu()", "torch.maximum({v}, {w})", "{v} <= {w}"]
EXACT += ["{v}.clamp(-2, 3)", "{v}.masked_fill({w} == 1, {c})", "torch.remainder({v}, 3)"]
REDUCTIONS = ["{v}.sum({axes}, {keep})", "{v}.sum({d})", "{v} - {v}.sum({axes}, True)", "{v}.sum()"]
SMOOTH_REDUCTIONS = ["{v}.mean({axes}, {keep})", "{v}.softmax({d})", "{v}.log_softmax({d})", "{v}.logsumexp({axes})"]
SMOOTH_REDUCTIONS += ["{v}.var({axes}, False, {keep})", "F.layer_norm({v}, [{v}.size(-1)], None, None, 0.5)"]
EXACT_REDUCTIONS = ["{v}.amax({axes}, {keep})", "{v} - {v}.amin({d}, True)", "{v}.argmax({d})", "({v} > 0).any({d})"]
EXACT_REDUCTIONS += ["{v}.max({d}, {keep})[0]"]
VIEWS = ["{v}[{before}{range}]"] * 4 + ["{v}[{before}{k}]", "{v}.select({d}, n)", "{v}.narrow({d}, {k}, {m})"]
VIEWS += ["{v}.transpose({d}, {e})", "{v}.permute({order})", "{v}.unsqueeze({d})", "{v}.squeeze({d})"]
VIEWS += ["{v}.flatten({d})", "{v}.flatten(0, {d})", "{v}.unflatten({d}, [{m}, -1])", "{v}.unflatten({d}, [-1, 2])"]
VIEWS += ["{v}.reshape({v}.size({d}), -1)", "{v}.reshape(-1, {v}.size({d}))", "{v}.view(-1)", "{v}.contiguous()"]
VIEWS += ["{v}.chunk(2, {d})[{k}]", "{v}.split({m}, {d})[-1]", "{v}.diagonal({k}, {d}, {e})", "{v}.expand_as({any})"]
VIEWS += ["{v}.unsqueeze(0).expand([{m}] + list({v}.shape))"]
VIEWS += ["{v}.to({dtype})", "{v}.detach()"]
MOVES = ["torch.cat([{v}, {same}], {d})", "torch.cat([{v}[{before}{range}], {v}, {same}[{before}{range}]], {d})"] * 2
MOVES += ["torch.stack([{v}, {same}], {d})", "torch.stack([{same}, {v}, -{v}], -1)", "torch.cat([{v}, {any}], {d})"]
MOVES += ["{v}.flip({axes})", "{v}.roll({k}, {d})", "{v}.roll(n)", "{v}.repeat({counts})", "F.pad({v}, {widths})"]
MOVES += ["F.pad({v}, {widths}, value=s)", "{v}.tril({k})", "{v}.triu(n)", "{v}.clone()", "{v}.new_zeros({v}.shape)"]
MOVES += ["{v}.repeat_interleave({m}, {d})", "torch.cross({v}, {twin}, {d})"]
INDEXING = ["{v}.index_select({d}, {i} % {v}.size({d}))", "{v}[{before}{i} % (2 * {v}.size({d})) - {v}.size({d})]"]
INDEXING += ["{v}.gather({d}, {scattered})", "{v}[{i} % {v}.size(0), :, {i}.flip(0) % {v}.size(2)]"]
INDEXING += ["{v}[({i} % {v}.size(0)).unsqueeze(1), {i} % {v}.size(1)]"]
INDEXING += ["{v}.index_add({d}, {i} % {v}.size({d}), {twin}.index_select({d}, ({i} + 1) % {v}.size({d})))"]
INDEXING += ["{v}.scatter_add({d}, {scattered}, {twin})"]
INDEXING += ["{v}.index_put([{i} % {v}.size(0)], {twin}[0], accumulate=True)"]
LIBRARY = ["{v} @ {twin}.transpose(-1, -2)", "{v}.transpose(-1, -2) @ {twin}", "{v} @ {any}", "{v}.cumsum({d})"]
LIBRARY += ["F.linear({v}, {twin}.flatten(0, -2)[:3])", "{v} @ {twin}.reshape(-1, {v}.size(-1))[0]"]
LIBRARY += [
    "F.linear({v}, {v}.flatten(0, -2), {twin}.flatten(0, -2)[:, 0])",
    "torch.tensordot({v}, {twin}, [[{d}], [{d}]])",
]
LIBRARY += [
    f"torch.einsum('{each}', [{{v}}, {{twin}}])" for each in ("...i,...j->...ji", "i...,j...->ij", "...ij,...kj")
]
LIBRARY += [
    "torch.einsum('ab...,cb...,a...->c...', [{v}, {twin}, {v}[:, 0]])",
    "torch.bmm({v}, {twin}.permute(0, 2, 1))",
]
MASKS = ["{v}[{same} > 0]", "{v}[{v}.reshape({v}.size(0), -1).sum(1) > 0]", "{v}.masked_select({w} != 1)"]
CONTAINERS = ["[{same}.clone(), {v}][-1]", "{{'a': {v}, 'b': {same}}}['a']", "({same}, {v})[1]"]
WRITES = ["PART.add_(SOURCE)", "PART.mul_(SOURCE)", "PART.copy_(SOURCE)", "PART.mul_({c})", "PART.fill_({c})"]
WRITES += ["PART.zero_()", "PART.sub_(SOURCE, alpha=2)", "{v}[{before}{range}] = s"]
WRITES += ["{v}.index_add_({d}, {i} % {v}.size({d}), {v}.index_select({d}, ({i} + 1) % {v}.size({d})))"]
EXACT_WRITES = ["{v}[{same} > 1] = 2", "PART.clamp_(min=0)", "PART.masked_fill_(SOURCE > 0, 1)"]


def generate(r):
    """A program made with the choices of `r`, a `random.Random`."""
    writer = Writer(r)
    smooth = writer.program.smooth
    steps = [
        lambda: writer.define(ARITHMETIC + (SMOOTH if smooth else EXACT)),
        lambda: writer.define(REDUCTIONS + (SMOOTH_REDUCTIONS if smooth else EXACT_REDUCTIONS)),
        lambda: writer.define(VIEWS, is_view=True),
        lambda: writer.define(MOVES),
        lambda: writer.define(INDEXING),
        lambda: writer.define(LIBRARY, is_floating=True),
        lambda: writer.define(ARITHMETIC if smooth else MASKS),
        lambda: writer.define(CONTAINERS, is_view=True),
        writer.write,
    ]
    weights = [r.choice([1, 2]) * weight for weight in (7, 2, 5, 3, 1, 3, 0.4, 0.4, 3)]
    length = r.randint(2, 12)
    for _ in range(4 * length):
        if len(writer.program.lines) < length:
            r.choices(steps, weights)[0]()
    return writer.finish()
