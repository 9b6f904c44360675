"""Times each of BERT's requests of changing sizes, as plain TorchScript and with tsfuser compiling in the background.

    python changing_requests.py [--requests 1000] [--device cuda|cpu]

Each backend has a process of its own, and the disk cache is empty. Only the calls in which TorchScript profiles
and optimizes the model come before the requests. On cpu a tiny model runs in the emulator, so results are checked but
times mean nothing. The exit status is 1 if a result is not eager's.
"""

import argparse
import gc
import importlib
import random
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[2]))

import torch
from harness.accuracy import distance
from harness.processes import Worker, caches_in
from harness.reporting import Record, print_table
from harness.timing import seconds
from suite import Arguments, Inputs

from applications.serving.models import FLOAT16_TOLERANCE, FLOAT32_TOLERANCE, bert, traced

BACKENDS = ("nnc", "tsfuser")
WARM_UP_CALLS = 3
CHECKED_REQUESTS = 5
SHOWN_REQUESTS = 5


def request_of(i: Inputs, batch: int, length: int) -> Arguments:
    """Sentences of which all but the first are padded."""
    lengths = torch.linspace(length, length / 2, batch, device=i.device)
    return i.integers(1000, batch, length), (torch.arange(length, device=i.device) < lengths[:, None]).long()


class Server:
    """What a worker holds."""

    def __init__(self, backend: str, device: str, count: int) -> None:
        self.fuser: Any = importlib.import_module("tsfuser") if backend == "tsfuser" else None
        torch.set_grad_enabled(False)
        torch.manual_seed(0)
        # cuDNN plans attention anew for each size, which would take both backends longer than all the rest.
        torch.backends.cuda.enable_cudnn_sdp(False)
        i, chooser = Inputs(device, tiny=device == "cpu"), random.Random(0)
        sizes = [(chooser.randint(1, i.size(8, 2)), chooser.randint(5, i.size(256, 9))) for _ in range(count)]
        self.requests = [request_of(i, *size) for size in sizes]
        self.eager, self.example = bert(i).eager, request_of(i, 2, i.size(128, 7))
        self.program = traced(self.eager, *self.example).to_torchscript()

    def fallbacks(self) -> int:
        return int(self.fuser.stats().fallbacks) if self.fuser else 0

    def serve(self) -> Record:
        gc.disable()
        warm_up = seconds(partial(self.program, *self.example), WARM_UP_CALLS)
        times, unfused = [], []
        for request in self.requests:
            before = self.fallbacks()
            times.append(seconds(partial(self.program, *request)))
            unfused.append(self.fallbacks() > before)
        if self.fuser:
            self.fuser.wait_for_compiling()
        before = self.fallbacks()
        error = max(distance(self.program(*each), self.eager(*each)) for each in self.requests[:CHECKED_REQUESTS])
        record = {"warm_up": warm_up, "times": times, "unfused": unfused, "error": error}
        sizes = [list(tokens.shape) for tokens, _ in self.requests]
        return record | {"sizes": sizes, "still_unfused": self.fallbacks() - before}


def run(device: str, count: int) -> dict[str, Record]:
    """The workers load their models side by side, and serve one after the other."""
    variables = {"TSFUSER_BACKGROUND": "1", "TSFUSER_EMULATE": str(device == "cpu")}
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        empty = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        workers = {name: stack.enter_context(Worker(variables | caches_in(empty))) for name in BACKENDS}
        factory = "applications.serving.changing_requests:Server"
        starts = pool.map(lambda name: workers[name].create(factory, backend=name, device=device, count=count), workers)
        failures = dict(zip(workers, starts, strict=True))
        return {name: failures[name] or worker.ask("serve") for name, worker in workers.items()}


def report(runs: dict[str, Record]) -> None:
    header = ["backend", "warm-up, s", "median, ms", "longest, ms", "unfused", "still unfused", "error"]
    rows = [
        [name, f"{r['warm_up']:.2f}", *(f"{of(r['times']) * 1e3:.2f}" for of in (statistics.median, max))]
        + [sum(r["unfused"]), r["still_unfused"], f"{r['error']:.1e}"]
        for name, r in runs.items()
    ]
    print_table(header, rows)
    plain, fused = runs["nnc"]["times"], runs["tsfuser"]["times"]
    ratios = [ours / theirs for ours, theirs in zip(fused, plain, strict=True)]
    worst = sorted(range(len(ratios)), key=lambda k: -ratios[k])[:SHOWN_REQUESTS]
    sizes, unfused = runs["tsfuser"]["sizes"], runs["tsfuser"]["unfused"]
    print_table(
        ["request", "size", "unfused", "nnc, ms", "tsfuser, ms"],
        [[k, sizes[k], unfused[k], f"{plain[k] * 1e3:.2f}", f"{fused[k] * 1e3:.2f}"] for k in worst],
    )
    print(f"worst ratio of a request's times: {max(ratios):.2f}, median {statistics.median(ratios):.2f}")
    print(f"{sum(ratio > 2 for ratio in ratios)} of {len(ratios)} requests took over twice as long as without tsfuser")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--requests", type=int, default=1000)
    args = parser.parse_args()
    runs = run(args.device, args.requests)
    for name, record in runs.items():
        if "failed" in record:
            sys.exit(f"{name} failed: {record['failed']}")
    report(runs)
    tolerance = FLOAT32_TOLERANCE if args.device == "cpu" else FLOAT16_TOLERANCE
    sys.exit(runs["tsfuser"]["error"] > tolerance)


if __name__ == "__main__":
    main()
