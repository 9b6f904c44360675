"""Measures the time and the host memory of compiling long programs, each in a process with an empty cache.

    python compile_time.py [--scales 1,10] [--only NAME] [--device cpu|cuda]

`carve` is tsfuser.optimize, and `compile` the first call after it, with its backward pass for a program that is
trained. Memory is the growth of the peak resident set. All should grow about linearly, so the figures for each step
should stay about level.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from harness.timing import peak_host_megabytes


@dataclass(frozen=True)
class Program:
    step: Callable[[int], str]  # the line for step k
    steps: int  # at scale 1
    sizes: Callable[[int], list[int]]  # of the input, for a number of steps
    is_trained: bool = False


# Where the lines have numbers of their own, no stretch shares a kernel with another.
PROGRAMS = {
    "chain": Program(lambda k: f"x = x * {1 - 1 / (k + 2)} + 0.25", 500, lambda _: [1024]),
    # Every value is used twice.
    "diamonds": Program(lambda k: f"x = x * {0.5 / (k + 1)} + x.abs() * 0.25", 250, lambda _: [1024]),
    # Each column is written in place, from the one before it.
    "scan": Program(lambda k: f"x[:, {k + 1}].add_(x[:, {k}] * 0.5)", 200, lambda steps: [5, steps + 1]),
    # Each step reads the last at three places.
    "stencil": Program(lambda _: "x[1:-1] = 0.25 * (x[2:] + x[:-2]) + 0.5 * x[1:-1]", 111, lambda _: [64]),
    # Each step takes the digits of an index apart again.
    "shuffles": Program(lambda _: "x = x.t().reshape(4, 6)", 500, lambda _: [4, 6]),
    # Rows and columns are normalised in turn, so no two neighbouring reductions share a kernel.
    "sinkhorn": Program(lambda k: f"x = x - x.logsumexp({k % 2}, keepdim=True)", 40, lambda _: [32, 64], True),
    # Products of 3 x 3 matrices: short reductions, each over the results of the last.
    "products": Program(
        lambda _: "x = (x.unsqueeze(3) * x.unsqueeze(1)).sum(2) * 0.05 + x * 0.5 + 0.1", 40, lambda _: [64, 3, 3], True
    ),
}


# A trace would hold each number as a tensor, and TorchScript's own passes take quadratic time to pool those.
def scripted(lines: list[str]) -> torch.jit.ScriptFunction:
    return torch.jit.CompilationUnit("\n    ".join(["def program(x):", *lines, "return x\n"])).program


def run(function: torch.jit.ScriptFunction, x: torch.Tensor) -> list[torch.Tensor]:
    """The result for a copy of `x`, which some programs write to, and its gradient if `x` needs one."""
    result = function(x.clone())
    return [result, *(torch.autograd.grad(result.square().sum(), x) if x.requires_grad else [])]


def measure(program: Program, steps: int, device: str) -> dict[str, float]:
    import tsfuser

    x = torch.randn(program.sizes(steps), device=device, requires_grad=program.is_trained)
    run(tsfuser.optimize(scripted(["x = x.sin() + x"])), x)  # loading the compiler is no program's cost
    plain = scripted([program.step(k) for k in range(steps)])
    before, memory, start = tsfuser.stats(), peak_host_megabytes(), time.perf_counter()
    fused = tsfuser.optimize(plain)
    carved = time.perf_counter()
    results = run(fused, x)
    times = {"carve": carved - start, "compile": time.perf_counter() - carved}
    growth = {"megabytes": peak_host_megabytes() - memory, "kernels": (tsfuser.stats() - before).launches}
    with torch.jit.optimized_execution(False):
        torch.testing.assert_close(results, run(plain, x), rtol=1e-2, atol=1e-2)
    return times | growth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scales", default="1,10", help="multiples of each program's usual number of steps")
    parser.add_argument("--ops", help="the same, as numbers of ops in the chain, which has 1,000 at scale 1")
    parser.add_argument("--only", choices=list(PROGRAMS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(measure(PROGRAMS[args.only], args.child, args.device)))
        return
    switches = {"TSFUSER_STRICT": "1"} | ({"TSFUSER_EMULATE": "1"} if args.device == "cpu" else {})
    scales = [int(ops) / 1000 for ops in args.ops.split(",")] if args.ops else [*map(float, args.scales.split(","))]
    print(f"{'':10}{'steps':>7}{'kernels':>9}{'carve, s':>10}{'compile, s':>12}{'MB':>7}{'ms a step':>11}")
    for name in [args.only] if args.only else PROGRAMS:
        for steps in (max(round(scale * PROGRAMS[name].steps), 1) for scale in scales):
            with tempfile.TemporaryDirectory() as empty:
                caches = dict.fromkeys(("TSFUSER_CACHE_DIR", "CUDA_CACHE_PATH"), empty)
                command = [sys.executable, __file__, "--only", name, "--child", str(steps), "--device", args.device]
                child = subprocess.run(command, env=os.environ | switches | caches, stdout=subprocess.PIPE, check=True)
            r = json.loads(child.stdout.splitlines()[-1])
            each = f"{r['megabytes']:7.0f}{(r['carve'] + r['compile']) / steps * 1e3:11.1f}"
            print(f"{name:10}{steps:7}{r['kernels']:9}{r['carve']:10.2f}{r['compile']:12.2f}{each}", flush=True)


if __name__ == "__main__":
    main()
