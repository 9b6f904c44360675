"""Runs two programs over 2,000 different sizes each, and reports what a new size costs.

    python changing_sizes.py [--sizes N] [--device cpu|cuda] [--json FILE]

A time is the host's alone: the median over all sizes of one call, started with the device idle. `new` is the first call
at a size, leaving out calls that compile, and `steady` the second. On cpu the kernels run in the emulator, so only the
counts mean anything. The exit status is 1 if a limit is passed.
"""

import argparse
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import programs
import torch
from compare import prepare
from harness.reporting import write_json
from harness.timing import peak_host_megabytes
from suite import Arguments, Inputs, molecule
from torch import Tensor

MOST_STEADY_CALLS = 2.0
MOST_VARIANTS = 4  # of each kernel of atom_energies
SHORT_ROWS, MOST_SHORT_SOFTMAXES, MOST_SOFTMAXES = 300, 12, 24
MOST_GROWTH_MB = 16


def scaled_softmax(scores: Tensor) -> Tensor:
    return torch.softmax(scores * 0.125, -1)


def kernels_made() -> int:
    stats = sys.modules["tsfuser"].stats()
    return stats.compiled + stats.disk_hits


def measure(program: Callable[..., Any], function: Callable[..., Any], calls: Iterable[Arguments]) -> dict[str, float]:
    def timed(arguments: Arguments) -> tuple[float, Tensor]:
        if arguments[0].is_cuda:
            torch.cuda.synchronize()
        start = time.perf_counter()
        result = function(*arguments)
        return time.perf_counter() - start, result

    stats = sys.modules["tsfuser"].stats
    new, steady, growth, first = [], [], 0.0, kernels_made()
    for k, arguments in enumerate(calls):
        made, memory = kernels_made(), peak_host_megabytes()
        times = [timed(arguments)[0] for _ in range(2)]
        if kernels_made() == made:
            new.append(times[0])
            steady.append(times[1])
            growth += peak_host_megabytes() - memory
        if k % 100 == 0:
            torch.testing.assert_close(function(*arguments), program(*arguments), rtol=1e-3, atol=1e-3)
    before = stats().launches
    function(*arguments)
    return {
        "kernels": kernels_made() - first,
        "launches": stats().launches - before,
        "new": statistics.median(new),
        "steady": statistics.median(steady),
        "growth_mb": growth,
    }


def warmed(program: Callable[..., Any], arguments: Arguments) -> Callable[..., Any]:
    """Past TorchScript's profiling run, with nothing compiled yet."""
    function = prepare("tsfuser", program, arguments)
    function(*arguments)
    return function


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", type=int, default=2000)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--json", help="also write every figure here")
    args = parser.parse_args()
    os.environ |= {"TSFUSER_STRICT": "1"} | ({"TSFUSER_EMULATE": "1"} if args.device == "cpu" else {})
    __import__("tsfuser")
    random.seed(0)
    torch.manual_seed(0)
    inputs = Inputs(args.device, tiny=args.device == "cpu")

    positions, first, second, *weights = molecule(inputs)
    fewest = len(first) // 2
    first, second = (index.repeat(2 + args.sizes // len(index)) for index in (first, second))
    counts = random.sample(range(fewest, fewest + args.sizes), args.sizes)
    molecules = [(positions, first[:n], second[:n], *weights) for n in counts]
    rows = inputs.size(64, 2)
    pool = inputs.normal(rows * (args.sizes + 2))
    lengths = random.sample(range(2, args.sizes + 2), args.sizes)
    scores = [(pool[: rows * n].view(rows, n),) for n in sorted(lengths, key=lambda n: n > SHORT_ROWS)]
    short = sum(n <= SHORT_ROWS for n in lengths)

    energies, softmax = warmed(programs.atom_energies, molecules[0]), warmed(scaled_softmax, scores[0])
    results = {
        "atom_energies": measure(programs.atom_energies, energies, molecules),
        f"softmax to {SHORT_ROWS}": measure(scaled_softmax, softmax, scores[:short]),
    }
    limits = [MOST_VARIANTS * results["atom_energies"]["launches"], MOST_SHORT_SOFTMAXES]
    if scores[short:]:
        limits.append(MOST_SOFTMAXES - results[f"softmax to {SHORT_ROWS}"]["kernels"])
        results["longer softmax"] = measure(scaled_softmax, softmax, scores[short:])

    print(f"{'':16}{'kernels':>8}{'limit':>6}{'new, us':>10}{'steady, us':>12}{'ratio':>7}{'growth, MB':>12}")
    holds = True
    for (name, r), limit in zip(results.items(), limits, strict=True):
        ratio = r["new"] / r["steady"]
        times = f"{r['new'] * 1e6:10.1f}{r['steady'] * 1e6:12.1f}{ratio:7.2f}"
        print(f"{name:16}{r['kernels']:8}{limit:6}{times}{r['growth_mb']:12.1f}")
        holds &= r["launches"] > 0 and r["kernels"] <= limit and r["growth_mb"] <= MOST_GROWTH_MB
        holds &= ratio <= MOST_STEADY_CALLS
    if args.json:
        write_json(args.json, results)
    sys.exit(not holds)


if __name__ == "__main__":
    main()
