"""Checks random programs against eager: values, dtypes, strides, aliasing, writes, errors and gradients.

    python test/python/random_campaign.py [--count N] [--first SEED] [--jobs N] [--device cpu|cuda] [--seconds S]

Program k is made from seed k, so `--first k --count 1` runs it again. A failure is printed with its smallest program.
With `--compile`, the programs go through torch.compile and not TorchScript.
"""

import argparse
import ast
import contextlib
import os
import random
import subprocess
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch
from random_programs import REJECTIONS, evaluate, generate
from transfers import on_host

# Whole numbers up to these are exact, with room for what happens inside one op.
EXACT_BELOW = {torch.bfloat16: 128, torch.float16: 1024, torch.float32: 2**20, torch.float64: 2**20}
PRECISION = {torch.bfloat16: 4e-2, torch.float16: 5e-3, torch.float32: 1e-4, torch.float64: 1e-10}
WARM_UP_CALLS = 3


def observe(function, arguments):
    """Makes one call. Returns its outputs, all its tensors by name, and the facts about them other than values."""
    inputs = {name: t for name, t in arguments.items() if isinstance(t, torch.Tensor)}
    versions = {name: t._version for name, t in inputs.items()}
    outputs = function(*arguments.values())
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


def check_round(program, eager, scripted, round_, device, calls):
    variables, arguments = program.arguments(round_, "cpu"), program.arguments(round_, device)
    try:
        largest = evaluate(program.lines, variables)
        outputs, want_values, want_facts = observe(eager, arguments)
    except NotImplementedError:  # eager lacks a kernel for this dtype
        return
    except REJECTIONS:
        return check_error(program, eager, scripted, round_, device)
    if any(top > (1e3 if program.smooth else EXACT_BELOW[dtype]) for dtype, top in largest.items()):
        return

    precision = max([PRECISION[dtype] for dtype in largest], default=0.0) * max([1.0, *largest.values()])
    want_gradients = {}
    tensors = [t for t in variables.values() if isinstance(t, torch.Tensor)]
    if device == "cpu" and len({t.dtype for t in tensors}) > 1 and any(0 in t.stride() for t in tensors):
        # Only on the CPU does eager promote an expanded operand to a dense copy, whose strides then order the result.
        want_facts = {what: fact for what, fact in want_facts.items() if what.startswith("version")}
    with contextlib.suppress(RuntimeError):  # backward may need a tensor that was overwritten
        want_gradients = gradients(arguments, outputs)
    seen = [(want_values, want_gradients)]
    for _ in range(calls):
        arguments = program.arguments(round_, device)
        outputs, values, facts = observe(scripted, arguments)
        for what, fact in want_facts.items():
            assert facts[what] == fact, f"{what}: {facts[what]}, not {fact}"
        seen.append((values, gradients(arguments, outputs) if want_gradients else {}))

    (want_values, want_gradients), *got = on_host(seen)
    scale = max([1.0, *(g.abs().max().item() for g in want_gradients.values() if g.numel())])
    for values, own_gradients in got:
        for what, value in want_values.items():
            assert_near(values[what], value, what, precision if program.smooth and value.is_floating_point() else 0)
        for name, gradient in want_gradients.items():
            assert_near(own_gradients[name], gradient, f"gradient of {name}", min(precision, 0.1) * scale)


def trace(eager, *arguments):
    """The last two arguments, which are numbers, become constants."""
    try:
        traced = torch.jit.trace(lambda *tensors: eager(*tensors, *arguments[-2:]), arguments[:-2], check_trace=False)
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
            check_round(program, scope["program"], scripted, round_, device, WARM_UP_CALLS if k == 0 else 1)
        except (AssertionError, RuntimeError, IndexError) as error:
            return f"round {k}: {' '.join(str(error).split())[-400:]}"
    return None


def fault(program, device, excuse=lambda: None):
    """What tsfuser does wrong with `program`, or None. Calls `excuse` where PyTorch alone differs from eager."""
    import tsfuser

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if program.compiled:
            problem = check_rounds(program, device, torch.compile(backend="tsfuser"))
            return excuse() if problem and check_rounds(program, device, torch.compile(backend="eager")) else problem
        problem = check_rounds(program, device, tsfuser.optimize if program.mode == "optimize" else lambda f: f)
        if problem is None:
            return None
        with torch.jit.fuser("none"):
            return excuse() if check_rounds(program, device, lambda f: f) else problem


def names_in(text):
    return {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}


def smaller(program):
    """Programs with one part fewer."""
    for k in range(len(program.rounds) if len(program.rounds) > 1 else 0):
        yield replace(program, rounds=program.rounds[:k] + program.rounds[k + 1 :])
    defined = [line.split()[0] for line in program.lines if line.split()[0].isidentifier()]
    for name in defined:
        if len(program.outputs) > 1 or program.outputs[0] in defined[defined.index(name) + 1 :]:
            yield replace(program, outputs=[name])
    for k in reversed(range(len(program.lines))):
        rest = program.lines[:k] + program.lines[k + 1 :]
        used = names_in("\n".join(rest)) | set(program.outputs)
        if program.lines[k].split()[0] not in used:
            yield replace(program, lines=rest, inputs=[i for i in program.inputs if i.name in used])
    if program.mode != "inference":
        yield replace(program, mode="inference")


def shrink(program, device):
    while simpler := next((p for p in smaller(program) if fault(p, device)), None):
        program = simpler
    return program


def describe(program, device):
    lines = [f"{program.mode}: {fault(program, device)}", program.source().rstrip()]
    for round_ in program.rounds:
        arguments = program.arguments(round_, "cpu").items()
        lines.append("  with " + ", ".join(f"{name}={layout(value)}" for name, value in arguments))
    return "\n".join(lines)


def layout(t):
    return f"{t.dtype}{list(t.shape)}:{t.stride()}+{t.storage_offset()}" if isinstance(t, torch.Tensor) else t


def work(seeds, options):
    """Runs a shard in this process. Lines that start with @ are for `supervise`."""
    import tsfuser

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for seed in seeds:
        if time.time() > options.deadline:
            break
        print(f"@seed {seed}", flush=True)
        program = replace(generate(random.Random(seed)), compiled=options.compile)
        before = tsfuser.stats().launches
        if fault(program, options.device, lambda: print("@excused", flush=True)):
            report = describe(program if options.no_shrink else shrink(program, options.device), options.device)
            print(f"@failed\nseed {seed}, {report}\n", flush=True)
        elif tsfuser.stats().launches > before:
            print("@fused", flush=True)


def supervise(seeds, options):
    """Runs a shard in a child process, and in a new one after each crash."""
    counts = Counter()
    while seeds:
        shard = ["--shard", str(seeds.start), str(seeds.stop), str(seeds.step), "--deadline", str(options.deadline)]
        last = None
        with subprocess.Popen([sys.executable, *sys.argv, *shard], stdout=subprocess.PIPE, text=True) as child:
            for line in child.stdout:
                if line.startswith("@"):
                    word, _, number = line[1:].strip().partition(" ")
                    counts[word] += 1
                    last = int(number) if number else last
                else:
                    print(line, end="", flush=True)
        if child.returncode == 0:
            break
        print(f"seed {last}: the process ended with status {child.returncode}\n", flush=True)
        counts["failed"] += 1
        seeds = range(0) if last is None else range(last + seeds.step, seeds.stop, seeds.step)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes to run side by side")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--compile", action="store_true", help="use torch.compile with tsfuser's back end")
    parser.add_argument("--no-shrink", action="store_true", help="print failing programs whole")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--deadline", type=float, help=argparse.SUPPRESS)
    parser.add_argument("--shard", type=int, nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ |= {"TSFUSER_STRICT": "1", "TSFUSER_EMULATE": str(int(options.device == "cpu"))}
    os.environ.setdefault("TSFUSER_CACHE_MAX_MB", "0")
    if options.shard:
        work(range(*options.shard), options)
        time.sleep(0.1)  # PyTorch's autograd thread aborts the process if it still needs the GIL at exit
        return 0
    end, options.deadline = options.first + options.count, time.time() + options.seconds
    with ThreadPoolExecutor(options.jobs) as pool:
        shards = [range(options.first + k, end, options.jobs) for k in range(options.jobs)]
        counts = sum(pool.map(lambda seeds: supervise(seeds, options), shards), Counter())
    print(f"{counts['seed']} programs: {counts['fused']} launched kernels, and {counts['failed']} failed")
    print(f"{counts['excused']} more differ from eager without tsfuser too")
    return int(counts["failed"] > 0 or counts["fused"] == 0)


if __name__ == "__main__":
    sys.exit(main())
