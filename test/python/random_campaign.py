"""Checks random programs against eager: values, dtypes, strides, aliasing, writes, errors and gradients.

    python test/python/random_campaign.py [--count N] [--first SEED] [--jobs N] [--device cpu|cuda] [--seconds S]

Program k is made from seed k, so `--first k --count 1` runs it again. A failure is printed with its smallest program.
With `--compile`, the programs go through torch.compile and not TorchScript.
"""

import argparse
import ast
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
from random_checks import fault
from random_writer import generate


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
    if program.repeats:
        yield replace(program, repeats=False)
    if program.mode != "inference":
        yield replace(program, mode="inference")


def shrink(program, device, deadline=float("inf")):
    while simpler := next((p for p in smaller(program) if time.time() < deadline and fault(p, device)), None):
        program = simpler
    return program


def describe(program, device):
    lines = [f"{program.mode}: {fault(program, device)}", program.source().rstrip()]
    for round_ in program.rounds:
        arguments = program.arguments(round_, "cpu").items()
        lines.append("  with " + ", ".join(f"{name}={layout(value)}" for name, value in arguments))
    if program.repeats:
        lines.append(f"  the first round is repeated, and reuses {sorted(program.kept)}")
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
        before = tsfuser.stats()
        if fault(program, options.device, lambda: print("@excused", flush=True)):
            smallest = program if options.no_shrink else shrink(program, options.device, options.deadline)
            print(f"@failed\nseed {seed}, {describe(smallest, options.device)}\n", flush=True)
        elif (counts := tsfuser.stats() - before).launches > 0:
            print("@fused\n@replayed" if counts.replays > 0 else "@fused", flush=True)


def supervise(seeds, options):
    """Runs a shard in a child process, and in a new one after each crash."""
    counts = Counter()
    while seeds and time.time() < options.deadline:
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
    print(f"{counts['replayed']} were replayed")
    print(f"{counts['excused']} more differ from eager without tsfuser too")
    return int(counts["failed"] > 0 or counts["fused"] == 0)


if __name__ == "__main__":
    sys.exit(main())
