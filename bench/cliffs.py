"""Times programs that tempt a fuser into a slower kernel than eager's, in eager and through tsfuser.optimize.

    python cliffs.py [--only REGEX] [--device cpu|cuda] [--json FILE]

The exit status is 1 if a program takes more than 1.1 times eager's time, or if its result is not eager's. On cpu the
sizes are tiny and the kernels run in the emulator, so only results are checked.
"""

import argparse
import importlib
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from harness.accuracy import distance
from harness.reporting import Record, cell, print_table, write_json
from harness.timing import Step, seconds, steady_seconds
from suite import Arguments, Inputs
from torch import Tensor

MOST_OF_EAGER = 1.1
TOLERANCE = 1e-4
WARM_UP_CALLS = 5
SHRINK = 4096  # a tiny size is the full one divided by this


def cat_rows(*xs: Tensor) -> Tensor:
    return torch.cat(xs, 0) * 2


def cat_columns(*xs: Tensor) -> Tensor:
    return torch.cat(xs, 1).relu()


def cat_costly_tail(x: Tensor, s: Tensor) -> Tensor:
    return torch.cat([x, torch.lgamma(s.abs() + 1).digamma().tan().erf().atan().sinh().asinh()])


def embed(weight: Tensor, index: Tensor) -> Tensor:
    return torch.nn.functional.embedding(index, weight) * 2.0


def chunks(x: Tensor) -> tuple[Tensor, ...]:
    return (x * 2).tanh().chunk(4, 1)


def sinkhorn(x: Tensor) -> Tensor:
    for _ in range(30):
        x = x - x.logsumexp(1, keepdim=True)
        x = x - x.logsumexp(2, keepdim=True)
    return x


def cases(i: Inputs) -> dict[str, tuple[Callable[..., Any], Arguments]]:
    """Each program with its arguments. It is trained if the first of them needs a gradient."""

    def n(size: int) -> int:
        return i.size(size, max(2, size // SHRINK))

    blocks = tuple(i.normal(n(16384), 96 + 8 * k, dtype=torch.float16) for k in range(32))
    return {
        "cat of 120 vectors": (cat_rows, tuple(i.normal(n(200_000) + 7 * k) for k in range(120))),
        "30 Sinkhorn iterations": (sinkhorn, (i.normal(n(32), n(512), n(512)),)),
        "cat of 16M elements and 3 costly ones": (cat_costly_tail, (i.normal(n(16_000_000)), i.normal(3))),
        "training a 4-row embedding": (embed, (i.normal(4, 256).requires_grad_(), i.integers(4, n(262_144)))),
        "cat of 32 float16 blocks": (cat_columns, blocks),
        "training through returned chunks": (chunks, (i.normal(n(4096), 4096).requires_grad_(),)),
    }


def make_step(function: Callable[..., Any], arguments: Arguments, seeds: list[Tensor]) -> Step:
    def training_step() -> Any:
        results = function(*arguments)
        return results, torch.autograd.grad(results, arguments[0], seeds)

    return training_step if arguments[0].requires_grad else lambda: function(*arguments)


def measure(program: Callable[..., Any], arguments: Arguments) -> Record:
    tsfuser = sys.modules["tsfuser"]
    results = program(*arguments)
    seeds = [torch.rand_like(each) for each in ([results] if isinstance(results, Tensor) else results)]
    optimized = tsfuser.optimize(torch.jit.trace(program, arguments, check_trace=False))
    steps = {"eager": make_step(program, arguments, seeds), "optimize": make_step(optimized, arguments, seeds)}
    record = {}
    for backend, step in steps.items():
        seconds(step, WARM_UP_CALLS)
        record[backend] = steady_seconds(step)
    wanted, before = steps["eager"](), tsfuser.stats()
    error = distance(steps["optimize"](), wanted)
    kernels = (tsfuser.stats() - before).launches
    return record | {"ratio": record["optimize"] / record["eager"], "kernels": kernels, "error": error}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", type=re.compile, default="", help="a regular expression over the programs' names")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda", help="cpu is the emulator")
    parser.add_argument("--json", help="also write every figure here")
    args = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    os.environ |= {"TSFUSER_STRICT": "1"} | ({"TSFUSER_EMULATE": "1"} if args.device == "cpu" else {})
    importlib.import_module("tsfuser")
    torch.manual_seed(0)
    results = {}
    for name, case in cases(Inputs(args.device, tiny=args.device == "cpu")).items():
        if args.only.search(name):
            results[name] = measure(*case)
            print(f"{name}: {results[name]['ratio']:.2f} times eager's time", file=sys.stderr)
    if not results:
        parser.error(f"no program matches {args.only.pattern!r}")
    columns = {"eager": (".0f", 1e6), "optimize": (".0f", 1e6), "ratio": (".2f", 1), "kernels": (".0f", 1)}
    columns["error"] = (".0e", 1)
    rows = ([name, *(cell(r[figure], *form) for figure, form in columns.items())] for name, r in results.items())
    print_table(["time, us", *columns], rows)
    if args.json:
        write_json(args.json, results)
    wrong = sum(r["error"] > TOLERANCE for r in results.values())
    slow = sum(r["ratio"] > MOST_OF_EAGER for r in results.values()) if args.device == "cuda" else 0
    print(f"\nof {len(results)} programs, {wrong} are wrong and {slow} too slow")
    sys.exit(wrong + slow > 0)


if __name__ == "__main__":
    main()
