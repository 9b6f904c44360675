"""Measures the time and the host memory of compiling long programs, each in a process with an empty cache.

    python compile_time.py [--ops 1000,10000] [--only NAME] [--device cpu|cuda]

`carve` is tsfuser.optimize, and `compile` the first call after it. Memory is the growth of the peak resident set. Both
should grow about linearly, so the figures for each op should stay about level.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import torch


# Each line has a number of its own, so that no stretch shares a kernel with another.
def chain(ops: int) -> list[str]:
    return [f"x = x * {1 - 1 / (k + 2)} + 0.25" for k in range(ops // 2)]


def diamonds(ops: int) -> list[str]:
    """Every value is used twice."""
    return [f"x = x * {0.5 / (k + 1)} + x.abs() * 0.25" for k in range(ops // 4)]


def scan(ops: int) -> list[str]:
    """Each column is written in place, from the one before it."""
    return [f"x[:, {k + 1}].add_(x[:, {k}] * 0.5)" for k in range(ops // 6)]


def stencil(ops: int) -> list[str]:
    """Each step reads the last at three places."""
    return ["x[1:-1] = 0.25 * (x[2:] + x[:-2]) + 0.5 * x[1:-1]"] * (ops // 9)


def shuffles(ops: int) -> list[str]:
    """Each step takes the digits of an index apart again."""
    return ["x = x.t().reshape(4, 6)"] * (ops // 2)


PROGRAMS = {"chain": chain, "diamonds": diamonds, "scan": scan, "stencil": stencil, "shuffles": shuffles}


def input_sizes(name: str, ops: int) -> list[int]:
    return {"scan": [5, ops // 6 + 1], "stencil": [64], "shuffles": [4, 6]}.get(name, [1024])


# A trace would hold each number as a tensor, and TorchScript's own passes take quadratic time to pool those.
def scripted(lines: list[str]) -> torch.jit.ScriptFunction:
    return torch.jit.CompilationUnit("\n    ".join(["def program(x):", *lines, "return x\n"])).program


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name: str, ops: int, device: str) -> dict[str, float]:
    import tsfuser

    x = torch.randn(input_sizes(name, ops), device=device)
    original = x.clone()  # some programs write to x
    tsfuser.optimize(scripted(["x = x.sin() + x"]))(x)  # loading the compiler is no program's cost
    program = scripted(PROGRAMS[name](ops))
    before, memory, start = tsfuser.stats(), peak_megabytes(), time.perf_counter()
    fused = tsfuser.optimize(program)
    carved = time.perf_counter()
    result = fused(x)
    times = {"carve": carved - start, "compile": time.perf_counter() - carved}
    growth = {"megabytes": peak_megabytes() - memory, "kernels": (tsfuser.stats() - before).launches}
    with torch.jit.optimized_execution(False):
        torch.testing.assert_close(result, program(original), rtol=1e-3, atol=1e-3)
    return times | growth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ops", default="1000,10000")
    parser.add_argument("--only", choices=list(PROGRAMS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--child", choices=list(PROGRAMS), help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(measure(args.child, int(args.ops), args.device)))
        return
    switches = {"TSFUSER_STRICT": "1"} | ({"TSFUSER_EMULATE": "1"} if args.device == "cpu" else {})
    print(f"{'':10}{'ops':>7}{'kernels':>9}{'carve, s':>10}{'compile, s':>12}{'MB':>7}{'us an op':>10}{'KB an op':>10}")
    for name in [args.only] if args.only else PROGRAMS:
        for ops in map(int, args.ops.split(",")):
            with tempfile.TemporaryDirectory() as empty:
                caches = dict.fromkeys(("TSFUSER_CACHE_DIR", "CUDA_CACHE_PATH"), empty)
                command = [sys.executable, __file__, "--child", name, "--ops", str(ops), "--device", args.device]
                child = subprocess.run(command, env=os.environ | switches | caches, stdout=subprocess.PIPE, check=True)
            r = json.loads(child.stdout.splitlines()[-1])
            each = f"{(r['carve'] + r['compile']) / ops * 1e6:10.0f}{r['megabytes'] / ops * 1024:10.1f}"
            print(f"{name:10}{ops:7}{r['kernels']:9}{r['carve']:10.2f}{r['compile']:12.2f}{r['megabytes']:7.0f}{each}")


if __name__ == "__main__":
    main()
