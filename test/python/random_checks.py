"""Compares a random program with eager: values, dtypes, strides, aliasing, writes, errors and gradients."""

import contextlib
import re
import warnings
from dataclasses import dataclass, replace
from itertools import cycle, islice

import torch
from random_programs import REJECTIONS, evaluate
from torch.utils._pytree import tree_leaves
from transfers import on_host

# Whole numbers up to these are exact, with room for what happens inside one op.
EXACT_BELOW = {torch.bfloat16: 128, torch.float16: 1024, torch.float32: 2**20, torch.float64: 2**20}
PRECISION = {torch.bfloat16: 4e-2, torch.float16: 5e-3, torch.float32: 1e-4, torch.float64: 1e-10}
WARM_UP_CALLS = 3
REPEATED_CALLS = 9  # two are profiled, four are watched, and the rest may be replayed


def observe(function, arguments):
    """Makes one call. Returns its outputs, all its tensors by name, and the facts about them other than values."""
    inputs = {name: t for name, t in arguments.items() if isinstance(t, torch.Tensor)}
    versions = {name: t._version for name, t in inputs.items()}
    outputs = tree_leaves(function(*arguments.values()))
    values = inputs | {f"output {k}": t for k, t in enumerate(outputs)}
    facts, owners = {f"version of {name}": t._version - versions[name] for name, t in inputs.items()}, {}
    for name, t in values.items():
        if t.numel():
            owner, start = owners.setdefault(t.untyped_storage()._cdata, (name, t.storage_offset()))
            facts[f"storage of {name}"] = owner, t.storage_offset() - start
            facts[f"strides of {name}"] = [stride for stride, size in zip(t.stride(), t.shape) if size > 1]
    return outputs, values, facts


def gradients(arguments, outputs):
    leaves = {name: t for name, t in arguments.items() if isinstance(t, torch.Tensor) and t.requires_grad and t.is_leaf}
    live = {k: t for k, t in enumerate(outputs) if t.requires_grad}
    if not leaves or not live:
        return {name: torch.zeros_like(t) for name, t in leaves.items()}
    seeds = [torch.randint(-2, 3, t.shape, generator=torch.Generator().manual_seed(k)) for k, t in live.items()]
    seeds = [seed.to(t, non_blocking=True) for seed, t in zip(seeds, live.values())]
    return dict(zip(leaves, torch.autograd.grad([*live.values()], [*leaves.values()], seeds, materialize_grads=True)))


def assert_near(got, want, what, slack):
    if got.dtype == want.dtype and torch.equal(got, want):
        return
    torch.testing.assert_close(got, want, rtol=0, atol=slack, equal_nan=True, msg=lambda text: f"{what}: {text}")


def check_error(program, eager, scripted, round_, device):
    with torch.no_grad(), contextlib.suppress(*REJECTIONS):
        eager(*program.arguments(round_, device).values())
        return  # only autograd objects, to a write that a fused group need not refuse
    with contextlib.suppress(RuntimeError, IndexError, torch.jit.Error):
        scripted(*program.arguments(round_, device).values())
        raise AssertionError("no error, but eager raises")


@dataclass
class Call:
    """What one call has given."""

    values: dict[str, torch.Tensor]
    facts: dict[str, object]
    gradients: dict[str, torch.Tensor]


@dataclass
class Reference(Call):
    precision: float


def reference(program, eager, round_, device):
    """Eager's call, or None if there is nothing to compare with. Raises eager's error."""
    variables, arguments = program.arguments(round_, "cpu"), program.arguments(round_, device)
    try:
        largest = evaluate(program.lines, variables)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Use of .* on expanded tensors")
            outputs, values, facts = observe(eager, arguments)
    except UserWarning:  # the elements that share an address race on a GPU
        return None
    except NotImplementedError:  # eager lacks a kernel for this dtype
        return None
    except RuntimeError as error:
        if re.search("aligned|no kernel found", str(error)):  # attention, for an operand that a group may store anew
            return None
        raise
    if any(top > (1e3 if program.smooth else EXACT_BELOW[dtype]) for dtype, top in largest.items()):
        return None

    precision = max([PRECISION[dtype] for dtype in largest], default=0.0) * max([1.0, *largest.values()])
    tensors = [t for t in variables.values() if isinstance(t, torch.Tensor)]
    if device == "cpu" and len({t.dtype for t in tensors}) > 1 and any(0 in t.stride() for t in tensors):
        # Only on the CPU does eager promote an expanded operand to a dense copy, whose strides then order the result.
        facts = {what: fact for what, fact in facts.items() if what.startswith("version")}
    want = Reference(values, facts, {}, precision)
    with contextlib.suppress(RuntimeError):  # backward may need a tensor that was overwritten
        want.gradients = gradients(arguments, outputs)
    return want


def reusing(kept, arguments, names):
    """`arguments`, but the values of those in `names` lie in the tensors that `kept` has held since the first call."""
    swaps = {}
    for name in sorted(names & arguments.keys()):
        new = arguments[name]
        old = kept.setdefault(name, new)
        if old is not new:
            old.untyped_storage().copy_(new.untyped_storage())  # which no version counter shows
        swaps.setdefault(id(new), old if old.is_leaf else old.detach())
    return {name: swaps.get(id(value), value) for name, value in arguments.items()}


def make_calls(program, scripted, plan, device):
    """Makes a call for each round and reference in `plan`. No result is read until all calls have been made."""
    calls, kept, waiting = [], {}, []
    for k, (round_, want) in enumerate(plan):
        arguments = program.arguments(round_, device)
        if k < len(plan) - 1:
            arguments = reusing(kept, arguments, program.kept)
        outputs, values, facts = observe(scripted, arguments)
        reused = {t.untyped_storage()._cdata for t in kept.values()}
        values = {what: t.clone() if t.untyped_storage()._cdata in reused else t for what, t in values.items()}
        calls.append(Call(values, facts, {}))
        waiting += [(calls[-1], arguments, outputs)] if want.gradients else []
        # Backward waits for later calls too, unless they overwrite what it reads.
        while waiting and (kept or k == len(plan) - 1):
            call, arguments, outputs = waiting.pop(0)
            call.gradients = gradients(arguments, outputs)
    return calls


def compare(program, calls, references):
    pairs = on_host([[(c.values, c.gradients) for c in pair] for pair in zip(calls, references)])
    for k, (call, want, (got, expected)) in enumerate(zip(calls, references, pairs)):
        for what, fact in want.facts.items():
            assert call.facts.get(what) == fact, f"call {k}, {what}: {call.facts.get(what)}, not {fact}"
        assert got[0].keys() == expected[0].keys(), f"call {k} gives other tensors than eager"
        for what, value in expected[0].items():
            slack = want.precision if program.smooth and value.is_floating_point() else 0
            assert_near(got[0][what], value, f"call {k}, {what}", slack)
        scale = max([1.0, *(g.abs().max().item() for g in expected[1].values() if g.numel())])
        for name, gradient in expected[1].items():
            assert_near(got[1][name], gradient, f"call {k}, gradient of {name}", min(want.precision, 0.1) * scale)


def check_round(program, eager, scripted, round_, device, is_first):
    try:
        want = reference(program, eager, round_, device)
    except REJECTIONS:
        return check_error(program, eager, scripted, round_, device)
    if want is None:
        return
    plan = [(round_, want)] * (WARM_UP_CALLS if is_first else 1)
    if is_first and program.repeats:
        # The calls take turns at three sets of values. The last has other numbers, and reuses no tensor.
        draws = [(round_, want)]
        for other in (replace(round_, draw=1), replace(round_, draw=2), replace(round_, draw=3, other_numbers=True)):
            with contextlib.suppress(*REJECTIONS):  # a mask may select another number of elements
                want = reference(program, eager, other, device)
                draws += [] if want is None else [(other, want)]
        turns = cycle(draw for draw in draws if not draw[0].other_numbers)
        plan = [*islice(turns, REPEATED_CALLS), draws[-1]]
    compare(program, make_calls(program, scripted, plan, device), [want for _, want in plan])


def trace(eager, *arguments):
    """The last two arguments, which are numbers, become constants."""
    try:
        tensors, numbers = arguments[:-2], arguments[-2:]
        traced = torch.jit.trace(lambda *given: eager(*given, *numbers), tensors, check_trace=False, strict=False)
    except (RuntimeError, IndexError, TypeError):  # not every program can be traced
        return eager
    return lambda *given: traced(*given[:-2])


def check_rounds(program, device, prepare):
    source, scope = program.source(), {"torch": torch, "F": torch.nn.functional, "Tensor": torch.Tensor}
    exec(source, scope)
    if program.compiled:
        torch.compiler.reset()
        scripted = prepare(scope["program"])
    elif program.mode == "traced":
        scripted = trace(scope["program"], *program.arguments(program.rounds[0], device).values())
    else:
        unit = torch.jit.CompilationUnit()
        unit.define(source, scope.get)
        scripted = prepare(unit.program)
    for k, round_ in enumerate(program.rounds):
        try:
            check_round(program, scope["program"], scripted, round_, device, is_first=k == 0)
        except (AssertionError, RuntimeError, IndexError) as error:
            return f"round {k}: {' '.join(str(error).split())[-400:]}"
    return None


def fault(program, device, excuse=lambda: None):
    """What tsfuser does wrong with `program`, or None. Calls `excuse` where PyTorch alone differs from eager."""
    import tsfuser

    with warnings.catch_warnings(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        warnings.simplefilter("ignore")
        if program.compiled:
            problem = check_rounds(program, device, torch.compile(backend="tsfuser"))
            return excuse() if problem and check_rounds(program, device, torch.compile(backend="eager")) else problem
        problem = check_rounds(program, device, tsfuser.optimize if program.mode == "optimize" else lambda f: f)
        if problem is None:
            return None
        with torch.jit.fuser("none"):
            return excuse() if check_rounds(program, device, lambda f: f) else problem
