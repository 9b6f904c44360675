"""Writes random programs."""

import math
import re

import random_lines as lines
import torch
from random_programs import MOST_ELEMENTS, REJECTIONS, Input, Program, Round, evaluate

FLOATS = [torch.float32, torch.float32, torch.float64]
DTYPES = [*FLOATS, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int8, torch.bool]
SIZES = [1, 2, 2, 3, 3, 4, 4, 4, 5, 6, 6, 7, 8, 8, 12, 16, 33, 64, 130]
AXES = "abcd"
MODES = ["inference"] * 3 + ["optimize"] * 3 + ["traced", "autodiff"]


class Writer:
    """Adds lines to a program. It proposes them blindly, and keeps those that eager accepts."""

    def __init__(self, r):
        self.r = r
        self.program = Program(r.random() < 0.4, r.choice(MODES), repeats=r.random() < 0.3)
        self.first = Round(self.sizes(), r.getrandbits(30))
        dtypes = [dtype for dtype in DTYPES if dtype.is_floating_point or not self.program.repeats]
        self.dtype = r.choice(FLOATS if self.program.smooth else dtypes)
        self.aliases = self.program.mode == "inference" and r.random() < 0.3
        self.variables = self.program.arguments(self.first, "cpu")
        self.roots = {}  # the variable whose memory each may share
        self.containers = {}  # the kind of each, and the root of those tensors in it that are no variables
        self.new_input([r.choice([*AXES, *AXES, 1, 2, 3, 4]) for _ in range(r.choice([1, 2, 2, 2, 3, 3, 4]))])

    def sizes(self):
        while True:
            sizes = {axis: 0 if self.r.random() < 0.005 else self.r.choice(SIZES) for axis in AXES}
            if sorted(sizes.values())[-2] <= 16 or self.r.random() < 0.2:
                return sizes

    def new_input(self, axes, dtype=None, role="x"):
        if dtype is None:
            dtype = self.dtype if self.r.random() < 0.8 else self.r.choice(FLOATS if self.program.smooth else DTYPES)
        axes = list(axes)
        while math.prod(self.first.sizes.get(axis, axis) for axis in axes) > MOST_ELEMENTS // 4:
            axes.pop(0)
        input_ = Input(f"{role}{len(self.program.inputs)}", tuple(axes), dtype)
        self.program.inputs.append(input_)
        self.variables[input_.name] = self.program.tensor(input_, self.first, "cpu")
        if role == "x":
            self.roots[input_.name] = input_.name
        return input_.name

    def axes_of(self, shape):
        letters = {size: axis for axis, size in self.first.sizes.items()}
        return [letters.get(size, size) for size in shape]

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
        axes = self.axes_of(shape)
        if broadcasts and self.r.random() < 0.5:
            axes = [self.r.choice([axis, axis, 1]) for axis in axes[self.r.randint(0, len(axes)) :]]
        return self.new_input(axes, dtype)

    def index(self):
        old = [i.name for i in self.program.inputs if i.role == "i"]
        return old[0] if old else self.new_input([self.r.choice(AXES)], torch.int64, "i")

    def mask(self, shape):
        old = [i.name for i in self.program.inputs if i.role == "m" and self.variables[i.name].shape == shape]
        return old[0] if old else self.new_input(self.axes_of(shape), torch.bool, "m")

    def fill_in(self, template, v):
        """`template` with a random choice for each name in braces."""
        r, tensor = self.r, self.variables[v]
        rank = max(tensor.dim(), 1)
        axes = r.sample(range(rank), r.randint(1, rank))
        d = r.randrange(-rank, rank)
        bounds = ["", "", "1", "2", "-1", "-2", "n", f"{v}.size({d}) // 2"]
        own, width, length = self.axes_of(tensor.shape), r.choice([3, 12, 20, 32]), r.choice([*AXES, 8])
        choices = {
            "v": lambda: v,
            "w": lambda: self.partner(tensor.shape),
            "same": lambda: self.partner(tensor.shape, broadcasts=False),
            "twin": lambda: self.partner(tensor.shape, broadcasts=False, dtype=tensor.dtype),
            "any": self.pick,
            "i": self.index,
            "mask": lambda: self.mask(tensor.shape or (1,)),  # TorchScript takes no mask of rank 0
            "along": lambda: self.mask(tensor.shape[d % rank :][:1] or (1,)),
            "matrix": lambda: self.new_input([width, *own[-1:]], tensor.dtype),
            "wide": lambda: self.new_input([20, *own[-1:]], tensor.dtype),
            "square": lambda: self.new_input([20, 20], tensor.dtype),
            "bias": lambda: self.new_input([width], tensor.dtype),
            "keys": lambda: self.new_input([*own[:-2], length, *own[-1:]], tensor.dtype),
            "scores": lambda: self.new_input([*own[-2:-1], length], tensor.dtype),
            "convolution": lambda: self.convolution(v),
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

    def convolution(self, v):
        r, tensor = self.r, self.variables[v]
        spatial = min(max(tensor.dim() - r.choice([1, 2, 2]), 1), 3)
        channels = tensor.shape[-spatial - 1] if tensor.dim() > spatial else 1
        groups = r.choice([1, 1, *(count for count in (2, channels) if count and channels % count == 0)])
        made, window = groups * r.choice([1, 2, 5]), [r.choice([1, 2, 3, 3]) for _ in range(spatial)]
        is_transposed = r.random() < 0.25
        pairs = [channels, made // groups] if is_transposed else [made, channels // groups]
        weight = self.new_input(pairs + window, tensor.dtype)
        bias = self.new_input([made], tensor.dtype) if r.random() < 0.6 else None
        stride, padding = r.choice([1, 1, 2]), r.choice([0, 1, 1, 2])
        options = f"stride={stride}, padding={padding}, dilation={r.choice([1, 1, 2])}, groups={groups}"
        options += f", output_padding={r.randrange(stride)}" if is_transposed else ""
        return f"F.conv{'_transpose' if is_transposed else ''}{spatial}d({v}, {weight}, {bias}, {options})"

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

    def use_container(self):
        """Makes a container, changes one, or takes a tensor from one."""
        r, v, number = self.r, self.pick(), len(self.program.lines)
        if not self.containers or r.random() < 0.15:
            kind, name = r.choice(list(lines.CONTAINERS)), f"c{number}"
            if self.attempt(f"{name} = {self.fill_in(r.choice(lines.CONTAINERS[kind][0]), v)}"):
                self.containers[name] = kind, self.roots[v] if kind is tuple else name
            return
        box, name = r.choice(list(self.containers)), f"v{number}"
        kind, root = self.containers[box]
        _, changes, reads = lines.CONTAINERS[kind]
        if changes and r.random() < 0.4:
            self.attempt(self.fill_in(r.choice(changes).replace("BOX", box), v))
        elif self.attempt(f"{name} = {self.fill_in(r.choice(reads).replace('BOX', box), v)}"):
            same = (other for other in self.roots if self.variables[other] is self.variables[name])
            self.roots[name] = self.roots.get(next(same, None), root)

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
        template = self.r.choice(lines.WRITES + ([] if self.program.smooth else lines.EXACT_WRITES))
        self.attempt(self.fill_in(template.replace("PART", part).replace("SOURCE", source), v))

    def finish(self):
        r, program = self.r, self.program
        made = [name for name in self.roots if name.startswith("v")] or list(self.roots)
        mentions = re.findall(r"\w+", " ".join(program.lines))
        program.outputs = [name for name in made if name == made[-1] or mentions.count(name) == 1 or r.random() < 0.1]
        program.outputs += [name for name in self.containers if r.random() < 0.3]
        share = r.choice([0, 0.5, 1])
        program.kept = frozenset(i.name for i in program.inputs if program.repeats and r.random() < share)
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
            has_index = any(re.search(r"%|nonzero|where\(m", line) for line in self.program.lines)
            return "too large" not in str(error) and not has_index and self.r.random() < 0.1
        return True


def generate(r):
    """A program made with the choices of `r`, a `random.Random`."""
    writer = Writer(r)
    smooth = writer.program.smooth
    arithmetic = lines.ARITHMETIC + (lines.SMOOTH if smooth else lines.EXACT)
    library = lines.LIBRARY + (lines.SMOOTH_LIBRARY * 2 if smooth else lines.EXACT_LIBRARY)
    # Some of cuDNN's algorithms do not give whole numbers exactly.
    library += ["{convolution}" if smooth else "{convolution}.round()"] * (10 if smooth else 4)
    steps = [
        (7, lambda: writer.define(arithmetic)),
        (2, lambda: writer.define(lines.REDUCTIONS + (lines.SMOOTH_REDUCTIONS if smooth else lines.EXACT_REDUCTIONS))),
        (5, lambda: writer.define(lines.VIEWS, is_view=True)),
        (3, lambda: writer.define(lines.MOVES)),
        (1, lambda: writer.define(lines.INDEXING)),
        (5, lambda: writer.define(library, is_floating=True)),
        (0.7, lambda: writer.define(lines.MASKS + ([] if smooth else lines.EXACT_MASKS))),
        (0.3, lambda: writer.define(lines.PICKS, is_view=True)),
        (r.choice([0, 0, 7]), writer.use_container),
        (3, writer.write),
    ]
    weights = [r.choice([1, 2]) * weight for weight, _ in steps]
    length = r.randint(2, 12)
    layers_at = r.randrange(length) if writer.program.repeats else None
    for turn in range(4 * length):
        if turn == layers_at:
            writer.define(lines.SMOOTH_LAYERS if smooth else lines.EXACT_LAYERS, is_floating=True)
        if len(writer.program.lines) < length:
            r.choices(steps, weights)[0][1]()
    return writer.finish()
