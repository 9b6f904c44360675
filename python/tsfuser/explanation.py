"""What fuses in a program, into which kernels, and what does not."""

import copy
import html
import linecache
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from tsfuser import _C
from tsfuser.tables import Table, count, size_text
from tsfuser.wrappers import wrap_like

# TorchScript profiles a graph once before it fuses it, and then each half of a differentiable graph once more.
WARM_UP_CALLS = 3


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
class Group(Located):
    """One fused call of a group. Its line is that of its first op."""

    ops: list[str]
    kernels: list[Kernel]


@dataclass(frozen=True)
class UnfusedOp(Located):
    """An op that PyTorch runs."""

    op: str
    reason: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """One steady call of a program. Groups and kernels are in the order in which they ran."""

    groups: list[Group]
    kernels: list[Kernel]
    unfused: list[UnfusedOp]

    def _summary(self) -> str:
        counts = count(len(self.groups), "group"), count(len(self.kernels), "kernel"), count(len(self.unfused), "op")
        return "{}, {}, {} unfused".format(*counts)

    def _tables(self) -> list[Table]:
        def dimensions(sizes: Sequence[int]) -> str:
            return "x".join(str(size) for size in sizes).removesuffix("x1").removesuffix("x1")

        groups = Table("Groups", ("#", "line", "kernels", "ops"))
        for number, group in enumerate(self.groups):
            ops = [op.removeprefix("aten::") for op in group.ops]
            groups.add(number, group.location, len(group.kernels), " ".join(ops[:12]) + " ..." * (len(ops) > 12))
        kernels = Table("Kernels", ("name", "scheduler", "grid", "block", "vector", "registers", "moved"))
        apart = Table("Kernels that could not join an earlier one", ("name", "reason"))
        for k in self.kernels:
            sizes = dimensions(k.grid), dimensions(k.block), k.vector_width, k.registers or "-"
            kernels.add(k.name, k.scheduler, *sizes, size_text(k.bytes_moved))
        for name, reason in dict.fromkeys((k.name, k.reason) for k in self.kernels if k.reason):
            apart.add(name, reason)
        unfused = Table("Unfused", ("op", "times", "line", "source", "reason"))
        for op, times in Counter(self.unfused).items():
            unfused.add(op.op, times, op.location, op.source[:60], op.reason)
        return [table for table in (groups, kernels, apart, unfused) if table.rows]

    def __repr__(self) -> str:
        return "\n\n".join([self._summary(), *(table.text() for table in self._tables())])

    def _repr_html_(self) -> str:
        sources = {kernel.name: kernel.source for kernel in self.kernels}
        listings = [
            f"<details><summary>{html.escape(name)}</summary><pre>{html.escape(source)}</pre></details>"
            for name, source in sources.items()
        ]
        return "".join([f"<p>{self._summary()}</p>", *(table.html() for table in self._tables()), *listings])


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


def _copy_of(arguments: Any) -> Any:
    """Tensors with the same strides, alignment, overlap and need for gradients."""
    memo: dict[int, Any] = {}

    def copy_tensor(tensor: torch.Tensor) -> torch.Tensor:
        duplicate = copy.deepcopy(tensor.detach(), memo).requires_grad_(tensor.requires_grad)
        return duplicate if tensor.is_leaf else duplicate.clone()

    return tree_map_only(torch.Tensor, copy_tensor, arguments)


def _unrun_copy(program: Any) -> Callable[..., Any]:
    """The program with an executor, and a module, of its own."""
    if isinstance(program, torch.ScriptMethod):
        method, owner = _C.fresh_copy(program), copy.deepcopy(program.owner)
        return lambda *args, **kwargs: method(owner, *args, **kwargs)
    if isinstance(program, torch.jit.ScriptFunction):
        return _C.fresh_copy(program)
    if isinstance(program, torch.jit.ScriptModule):
        return wrap_like(program, _C.fresh_module(copy.deepcopy(program._c)))
    return _unrun_copy(torch.jit.script(program))


def explain(program: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """Warms up a copy of `program` on copies of its arguments, and tells what the next call does.

    `program` is a scripted or traced function, module or method, or anything that torch.jit.script takes. Its
    arguments, its module and the random generators are left as they were.
    """
    if not torch.jit._state._enabled:  # under PYTORCH_JIT=0 nothing is TorchScript
        return Explanation([], [], [])
    function = _unrun_copy(program)
    launches: list[_C.LaunchRecord] = []

    def call() -> None:
        copied_args, copied_kwargs = _copy_of((args, kwargs))
        launches[:] = _C.record_launches(lambda: function(*copied_args, **copied_kwargs))

    def warm_up() -> None:
        for _ in range(WARM_UP_CALLS):
            call()

    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        left_out, runs = _C.record_pass(warm_up, call)

    groups = []
    unfused = [UnfusedOp(op.where.file, op.where.line, op.op, op.reason) for op in left_out]
    for run in runs:
        if run.refusal is None:
            groups.append(Group(run.where.file, run.where.line, run.ops, [kernel_of(k) for k in run.kernels]))
        else:
            unfused += [UnfusedOp(run.where.file, run.where.line, op, run.refusal) for op in run.ops]
    return Explanation(groups, [kernel_of(launch) for launch in launches], unfused)
