"""Measures what a kernel costs in a new process whose disk cache is warm.

    python warm_start.py [--only REGEX] [--device cpu|cuda]

The suite runs twice through tsfuser.optimize, in two processes that share one cache. A cost is the second process's
first step less its second, over the kernels that it read: building, scheduling, lowering and loading. On cpu the tiny
sizes run in the emulator. The exit status is 1 if anything was compiled again.
"""

import argparse
import importlib
import os
import re
import subprocess
import sys
import tempfile
import warnings

import torch
from compare import make_step, prepare
from harness.timing import seconds
from suite import GROUPS, Inputs


def measure(args: argparse.Namespace) -> int:
    """Prints each workload's cost, and returns how many kernels were compiled."""
    stats = importlib.import_module("tsfuser").stats
    torch.autograd.set_multithreading_enabled(False)
    sample = (torch.randn(64, device=args.device, requires_grad=True),)
    prepare("optimize", torch.nn.functional.softsign, sample)(*sample).sum().backward()  # one-time start-up
    total, kernels = 0.0, 0
    for group, works in GROUPS.items():
        for work in (w for w in works if re.search(args.only, f"{group}/{w.name}")):
            arguments = work.arguments(Inputs(args.device, tiny=args.device == "cpu"))
            make_step(work, work.program, arguments)()  # so that the allocator has the memory
            step = make_step(work, prepare("optimize", work.program, arguments), arguments)
            before = stats().launches
            first = seconds(step)
            launched = stats().launches - before
            cost = first - seconds(step)
            print(f"{work.name:24}{launched:3} kernels{cost / launched * 1e3:7.1f} ms each")
            total, kernels = total + cost, kernels + launched
    print(f"{kernels} kernels, {total / kernels * 1e3:.1f} ms each; {stats().compiled} compiled")
    return int(stats().compiled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression over 'group/name'")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda", help="cpu is the emulator")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.child:
        sys.exit(measure(args) > 0)
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"TSFUSER_CACHE_DIR": cache, "TSFUSER_EMULATE": str(int(args.device == "cpu"))}
        command = [sys.executable, __file__, "--child", "--only", args.only, "--device", args.device]
        subprocess.run(command, env=variables, stdout=subprocess.DEVNULL, check=False)
        sys.exit(subprocess.run(command, env=variables, check=False).returncode)


if __name__ == "__main__":
    main()
