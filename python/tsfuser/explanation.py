"""What fuses in a program, into which kernels, and what does not."""

import html
import linecache
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tsfuser import _C
from tsfuser.tables import Table, count, size_text

# A call with more items of cost than this gets a summary, of this many.
COSTLIEST = 10


@dataclass(frozen=True)
class Kernel:
    """One launch."""

    name: str
    source: str = field(repr=False)  # CUDA C++
    scheduler: str
    vector_width: int
    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: tuple[int, ...]
    shared_bytes: int  # dynamic shared memory for each block
    registers: int  # for each thread; 0 in the emulator
    local_bytes: int  # spills, for each thread
    bytes_moved: int
    reason: str = ""  # why its work is not part of an earlier kernel of its group


@dataclass(frozen=True)
class Located:
    """Something that comes from a line of the user's program."""

    file: str  # empty if unknown
    line: int

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.file else "unknown"

    @property
    def source(self) -> str:
        """The text of the line, if its file can be read."""
        return linecache.getline(self.file, self.line).strip()


@dataclass(frozen=True)
class LibraryStep(Located):
    """One call of PyTorch's own kernel from inside a group."""

    name: str  # of the ATen function
    op: str  # the op of the program that it comes from, or that it is a gradient of
    operand_sizes: tuple[tuple[int, ...], ...]
    bytes_moved: int


@dataclass(frozen=True)
class Group(Located):
    """One fused call of a group. Its line is that of its first op."""

    ops: list[str]
    kernels: list[Kernel]
    steps: list[Kernel | LibraryStep] = field(default_factory=list)  # in the order in which they ran
    replays: bool = False  # whether it would be replayed if the call were repeated
    replay_reason: str = ""  # why not
    is_backward: bool = False  # whether it computes the gradients of `ops`


@dataclass(frozen=True)
class UnfusedOp(Located):
    """An op that PyTorch runs."""

    op: str
    reason: str


@dataclass(frozen=True)
class Wait(Located):
    """One run of an op that made the host wait for the device."""

    op: str
    reason: str


@dataclass(frozen=True)
class Cost(Located):
    """An estimate for all the runs of one kernel, library step or unfused op on one line."""

    kind: str  # "kernel", "library step" or "unfused op"
    name: str
    times: int
    bytes_moved: int
    microseconds: float


def _place(item: Located) -> str:
    """Its location, with the path of an installed package cut short."""
    return item.location.rpartition("/site-packages/")[2]


def _dimensions(sizes: Sequence[int]) -> str:
    return "x".join(str(size) for size in sizes)


@dataclass(frozen=True, repr=False)
class Explanation:
    """One steady call of a program. Groups, kernels and waits are in the order in which they ran."""

    groups: list[Group]
    kernels: list[Kernel]
    unfused: list[UnfusedOp]
    waits: list[Wait] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)  # the highest first
    backward: "Explanation | None" = None  # of the backward pass from the call's results
    backward_error: str = ""  # what that pass raised, if it did

    @property
    def library_steps(self) -> list[LibraryStep]:
        return [step for group in self.groups for step in group.steps if isinstance(step, LibraryStep)]

    def _summary(self) -> str:
        groups, kernels = count(len(self.groups), "group"), count(len(self.kernels), "kernel")
        parts = [groups, kernels, f"{count(len(self.unfused), 'op')} unfused"]
        parts += [count(len(self.library_steps), "library step")] * bool(self.library_steps)
        parts += [count(len(self.waits), "wait")] * bool(self.waits)
        replayed = sum(group.replays for group in self.groups)
        return ", ".join(parts + [f"{count(replayed, 'group')} replayed"] * bool(replayed))

    def _costliest(self) -> Table:
        table = Table("Costliest, by estimate", ("share", "us", "times", "moved", "kind", "name", "line", "source"))
        total = sum(cost.microseconds for cost in self.costs)
        for c in self.costs[:COSTLIEST] if len(self.costs) > COSTLIEST else []:
            figures = f"{c.microseconds / total:.0%}", f"{c.microseconds:.0f}", c.times, size_text(c.bytes_moved)
            table.add(*figures, c.kind, c.name, _place(c), c.source[:60])
        return table

    def _group_table(self) -> Table:
        table = Table("Groups", ("#", "line", "kernels", "library", "ops", "replay"))
        for number, group in enumerate(self.groups):
            ops = [op.removeprefix("aten::") for op in group.ops]
            listed = "backward of " * group.is_backward + " ".join(ops[:12]) + " ..." * (len(ops) > 12)
            counts = len(group.kernels), len(group.steps) - len(group.kernels)
            table.add(number, _place(group), *counts, listed, "yes" if group.replays else f"no: {group.replay_reason}")
        return table

    def _step_table(self) -> Table:
        """Without library steps, the table of kernels has the order."""
        table = Table("Steps", ("group", "name", "moved", "operands", "op", "line"))
        for number, group in enumerate(self.groups if self.library_steps else []):
            for step in group.steps:
                origin = "", "", ""
                if isinstance(step, LibraryStep):
                    origin = ", ".join(map(_dimensions, step.operand_sizes)), step.op, _place(step)
                table.add(number, step.name, size_text(step.bytes_moved), *origin)
        return table

    def _kernel_tables(self) -> tuple[Table, Table]:
        kernels = Table("Kernels", ("name", "scheduler", "grid", "block", "vector", "registers", "moved"))
        for k in dict.fromkeys(self.kernels) if self.library_steps else self.kernels:
            shape = (_dimensions(sizes).removesuffix("x1").removesuffix("x1") for sizes in (k.grid, k.block))
            kernels.add(k.name, k.scheduler, *shape, k.vector_width, k.registers or "-", size_text(k.bytes_moved))
        apart = Table("Kernels that could not join an earlier one", ("name", "reason"))
        for name, reason in dict.fromkeys((k.name, k.reason) for k in self.kernels if k.reason):
            apart.add(name, reason)
        return kernels, apart

    def _details(self) -> list[Table]:
        def op_table(title: str, ops: Sequence[UnfusedOp | Wait]) -> Table:
            table = Table(title, ("op", "times", "line", "source", "reason"))
            for op, times in Counter(ops).items():
                table.add(op.op, times, _place(op), op.source[:60], op.reason)
            return table

        waits, unfused = op_table("Waits for the device", self.waits), op_table("Unfused", self.unfused)
        return [waits, self._group_table(), self._step_table(), *self._kernel_tables(), unfused]

    def _sections(self) -> list[str | Table]:
        """The summaries of both passes come before the details of either."""
        summaries: list[str | Table] = [self._summary(), self._costliest()]
        details = self._details()
        if self.backward is not None:
            costliest, *rest = tables = [self.backward._costliest(), *self.backward._details()]
            for table in tables:
                table.title = f"Backward: {table.title}"
            summaries += [f"Backward: {self.backward._summary()}", costliest]
            details += rest
        if self.backward_error:
            summaries.append(f"Backward raises an error: {self.backward_error}")
        return [section for section in (*summaries, *details) if isinstance(section, str) or section.rows]

    def __repr__(self) -> str:
        return "\n\n".join(section if isinstance(section, str) else section.text() for section in self._sections())

    def _repr_html_(self) -> str:
        kernels = self.kernels + (self.backward.kernels if self.backward else [])
        listings = [
            f"<details><summary>{html.escape(name)}</summary><pre>{html.escape(source)}</pre></details>"
            for name, source in dict.fromkeys((kernel.name, kernel.source) for kernel in kernels)
        ]
        sections = [f"<p>{html.escape(s)}</p>" if isinstance(s, str) else s.html() for s in self._sections()]
        return "".join(sections + listings)


def kernel_of(launch: _C.LaunchRecord) -> Kernel:
    return Kernel(
        launch.name,
        launch.source,
        launch.scheduler,
        launch.vector_width,
        tuple(launch.grid),
        tuple(launch.block),
        tuple(launch.cluster),
        launch.shared_bytes,
        launch.registers,
        launch.local_bytes,
        launch.bytes_moved,
        launch.reason,
    )
