"""Runs a copy of a program, and makes an Explanation of what is heard."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map_only

from tsfuser import _C
from tsfuser.explanation import Cost, Explanation, Group, Kernel, LibraryStep, UnfusedOp, Wait, kernel_of
from tsfuser.fx.compiled import hearing_unfused_ops, is_compiled
from tsfuser.fx.obstacles import reasons_not_taken
from tsfuser.optimization import optimize
from tsfuser.wrappers import wrap_like

# TorchScript profiles a graph once before it fuses it, and then each half of a differentiable graph once more.
WARM_UP_CALLS = 3


def _copy_of(arguments: Any) -> Any:
    """Tensors with the same strides, alignment, overlap and need for gradients."""
    memo: dict[int, Any] = {}

    def copy_tensor(tensor: torch.Tensor) -> torch.Tensor:
        duplicate = copy.deepcopy(tensor.detach(), memo).requires_grad_(tensor.requires_grad)
        return duplicate if tensor.is_leaf else duplicate.clone()

    return tree_map_only(torch.Tensor, copy_tensor, arguments)


def _copy_module(module: Any) -> tuple[Any, list[torch.Tensor]]:
    """A copy of a `torch._C.ScriptModule`, and its parameters."""
    with torch.enable_grad():
        duplicate = copy.deepcopy(module)
    parameters, pending = [], [duplicate]
    while pending:
        owner = pending.pop()
        parameters += [tensor for _, tensor in cast(Any, torch._C.ParameterDict(owner)).items()]
        pending += [child for _, child in torch._C.ModuleDict(owner).items()]
    # TorchScript copies a tensor by cloning it, which ties the copy to the original and makes it no leaf.
    for parameter in parameters:
        if not parameter.is_leaf:
            parameter.detach_().requires_grad_()
    return duplicate, parameters


def captured(program: Any) -> Any:
    """A Python function or module, scripted. From torch 2.16 on, which has no torch.jit.script, it is compiled."""
    if not hasattr(torch.jit, "script"):
        return torch.compile(program, backend="tsfuser")
    with warnings.catch_warnings():  # the user has not asked for TorchScript
        warnings.filterwarnings("ignore", r"`torch\.jit\.script` is deprecated")
        return torch.jit.script(program)


def _copy_compiled(program: Any) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    """A function cannot be copied, with all that it may reach, and so is run itself."""
    if not isinstance(program, torch.nn.Module):
        return program, []
    duplicate = copy.deepcopy(program)
    for part, own in zip(program.modules(), duplicate.modules(), strict=True):
        if part._compiled_call_impl is not None:  # a copy does not keep the effect of Module.compile
            own.compile(backend="tsfuser")
    return duplicate, list(duplicate.parameters())


def _unrun_copy(program: Any) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    """The program with an executor, and a module, of its own; and that module's parameters."""
    if is_compiled(program):
        return _copy_compiled(program)
    if isinstance(program, torch.ScriptMethod):
        method, (owner, parameters) = _C.fresh_copy(program), _copy_module(program.owner)
        return lambda *args, **kwargs: method(owner, *args, **kwargs), parameters
    if isinstance(program, torch.jit.ScriptFunction):
        return _C.fresh_copy(program), []
    module, parameters = _copy_module(program._c)
    return wrap_like(program, _C.fresh_module(module)), parameters


def _needing_gradients(values: Any) -> list[torch.Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor) and value.requires_grad]


def _step_of(step: _C.StepRun) -> Kernel | LibraryStep:
    if step.kernel is not None:
        return kernel_of(step.kernel)
    sizes = tuple(map(tuple, step.operand_sizes))
    return LibraryStep(step.where.file, step.where.line, step.function, step.op, sizes, step.cost.bytes)


def _group_of(run: _C.GroupRun) -> Group:
    steps = [_step_of(step) for step in run.steps]
    kernels = [step for step in steps if isinstance(step, Kernel)]
    reason = run.obstacle_to_replay or ""
    return Group(run.where.file, run.where.line, run.ops, kernels, steps, not reason, reason, run.is_backward)


def _ranked_costs(events: _C.CallEvents) -> list[Cost]:
    runs: dict[tuple[str, int, str, str], list[tuple[int, float]]] = defaultdict(list)

    def add(where: _C.SourceLine, kind: str, name: str, cost: _C.StepCost, is_replayed: bool = False) -> None:
        # The host queues a step while the device runs the one before, so the slower of the two sets the pace.
        time = cost.device_time if is_replayed else max(cost.host_time, cost.device_time)
        runs[where.file, where.line, kind, name].append((cost.bytes, time))

    for group in events.groups:
        for step in group.steps:
            is_replayed = group.obstacle_to_replay is None
            if (kernel := step.kernel) is not None:
                add(group.where, "kernel", kernel.name, step.cost, is_replayed)
            else:
                add(step.where, "library step", step.function, step.cost, is_replayed)
    for op in events.ops:
        add(op.where, "unfused op", op.op, op.cost)
    costs = [Cost(*key, len(each), sum(b for b, _ in each), sum(t for _, t in each)) for key, each in runs.items()]
    return sorted(costs, key=lambda cost: -cost.microseconds)


@dataclass
class _Pass:
    """What is heard of the forward or the backward pass: over all calls by the graph pass, and else in the latest."""

    is_backward: bool
    left_out: list[_C.UnfusedOp] = field(default_factory=list)
    launches: list[_C.LaunchRecord] = field(default_factory=list)
    left_out_of_compiled: list[UnfusedOp] = field(default_factory=list)

    def record(self, action: Callable[[], object], take_events: Callable[[], _C.CallEvents]) -> None:
        def record_launches() -> None:
            self.launches = _C.record_launches(action)

        take_events()
        with hearing_unfused_ops() as self.left_out_of_compiled:
            self.left_out += _C.record_pass(record_launches)
        self.events = take_events()

    def unfused(self) -> list[UnfusedOp]:
        known = self.left_out_of_compiled + [
            UnfusedOp(op.where.file, op.where.line, op.op, op.reason) for op in self.left_out + self.events.refused
        ]
        reasons = {(op.file, op.line, op.op): op.reason for op in known}
        # Autograd's ops are in no graph, and a graph that TorchScript has derived is mostly branches that never run.
        unfused = [] if self.is_backward else known
        for op in self.events.ops:
            if op.refusal:
                reason = f"the backward pass of its group ran unfused: {op.refusal}"
            elif op.node:
                reason = f"it is part of PyTorch's autograd node {op.node.rpartition('::')[2]}"
            else:
                reason = "autograd runs it between nodes, as when it adds up gradients"
            key = op.where.file, op.where.line, op.op
            if self.is_backward or (op.node and key not in reasons):
                unfused.append(UnfusedOp(*key, reasons.get(key, reason) if self.is_backward else reason))
        return unfused

    def explanation(self) -> Explanation:
        return Explanation(
            [_group_of(run) for run in self.events.groups],
            [kernel_of(launch) for launch in self.launches],
            self.unfused(),
            [Wait(op.where.file, op.where.line, op.op, op.wait) for op in self.events.ops if op.wait],
            _ranked_costs(self.events),
        )


class _Rehearsal:
    """Calls a copy of a program on copies of its arguments, and differentiates the results."""

    def __init__(self, program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.parameters = _unrun_copy(program)
        self.is_compiled = is_compiled(program)
        self.arguments = args, kwargs
        self.forward = _Pass(is_backward=False)
        self.backward: _Pass | None = None
        self.backward_error = ""

    def compile(self) -> None:
        """Dynamo traces at the first call, with ops on fake tensors that must not be heard."""
        if self.is_compiled:
            args, kwargs = _copy_of(self.arguments)
            self.function(*args, **kwargs)

    def run(self, take_events: Callable[[], _C.CallEvents]) -> None:
        for number in range(WARM_UP_CALLS + 1):
            self.call(take_events, is_last=number == WARM_UP_CALLS)

    def call(self, take_events: Callable[[], _C.CallEvents], is_last: bool) -> None:
        args, kwargs = _copy_of(self.arguments)
        # The edges are taken now, as a write to an argument gives it another.
        tensors = _needing_gradients((args, kwargs, self.parameters)) if torch.is_grad_enabled() else []
        sources = [get_gradient_edge(tensor) for tensor in tensors]
        results: list[Any] = []
        self.forward.record(lambda: results.append(self.function(*args, **kwargs)), take_events)
        if is_last and not self.is_compiled:
            self.forward.left_out = _C.with_unheard_ops(self.forward.left_out)
        if sources and (ends := _needing_gradients(results)) and not self.backward_error:
            self.differentiate(ends, sources, take_events)

    def differentiate(
        self, ends: list[torch.Tensor], sources: list[GradientEdge], take_events: Callable[[], _C.CallEvents]
    ) -> None:
        self.backward = self.backward or _Pass(is_backward=True)
        try:
            seeds = [torch.ones_like(end) for end in ends]
            self.backward.record(lambda: torch.autograd.grad(ends, sources, seeds, allow_unused=True), take_events)
        except RuntimeError as error:  # the user may never ask for these gradients
            self.backward, self.backward_error = None, str(error)


def explain(program: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """Warms up a copy of `program` on copies of its arguments, and tells what the next call does.

    `program` is a scripted or traced function, module or method, anything that torch.jit.script takes, an
    ExportedProgram, or what torch.compile gives. If its results need gradients, the backward pass from them is told
    too. Its arguments, its module, their gradients and the random generators are left as they were.
    """
    if not torch.jit._state._enabled:  # under PYTORCH_JIT=0 nothing is TorchScript
        return Explanation([], [], [])
    if isinstance(program, ExportedProgram):
        program = optimize(program)
    if reasons := reasons_not_taken(program):
        return Explanation([], [], reasons)
    is_script = isinstance(program, torch.ScriptMethod | torch.jit.ScriptFunction | torch.jit.ScriptModule)
    rehearsal = _Rehearsal(program if is_script or is_compiled(program) else captured(program), args, kwargs)
    with (
        torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []),
        torch.autograd.set_multithreading_enabled(False),  # only this thread is heard
    ):
        rehearsal.compile()
        _C.record_calls(rehearsal.run)
    backward = rehearsal.backward.explanation() if rehearsal.backward else None
    return replace(rehearsal.forward.explanation(), backward=backward, backward_error=rehearsal.backward_error)
