"""Looks for cliffs: times six kinds of kernel against eager over many widths, at three amounts of traffic.

    python sweep.py [--quick] [--only REGEX] [--widths 3,1024] [--megabytes 0.05,4,256] [--json FILE]

Each point is a freshly scripted program over a [rows, width] tensor, in float16 or float32, that starts on a 16-byte
boundary or one element after it. A point is a cliff if it moves 256 MB or more at under 70% of copy bandwidth, if it is
both 3 us and 3% slower than eager, or if its result is wrong. Such a point is timed up to four times, as is
eager, and the best times count. The exit status is 1 if there is a cliff.
"""

import argparse
import itertools
import os
import re
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from compare import prepare
from harness.reporting import write_json
from harness.timing import Step, seconds
from torch import Tensor

WIDTHS = [3, 7, 8, 13, 17, 64, 127, 333, 1024, 2053, 4096, 12289, 32768, 50257, 200_000]
QUICK_WIDTHS = [3, 127, 1024, 12289, 200_000]
LARGE_BYTES, LEAST_SHARE = 256e6, 0.7
SLACK_SECONDS, SLACK_SHARE = 3e-6, 0.03
BATCH_SECONDS, BATCHES, TRIES = 0.002, 3, 4
TOLERANCE = {torch.float16: 4e-3, torch.float32: 1e-4}  # of the result's norm


def pointwise(x: Tensor, row: Tensor) -> Tensor:
    return torch.relu(x + row)


def softmax(x: Tensor, row: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def layer_norm(x: Tensor, row: Tensor) -> Tensor:
    return F.layer_norm(x, [x.size(-1)], row, row)


def inner_sum(x: Tensor, row: Tensor) -> Tensor:
    return x.sum(1)


def outer_sum(x: Tensor, row: Tensor) -> Tensor:
    return x.sum(0)


def transpose(x: Tensor, row: Tensor) -> Tensor:
    return x.t().contiguous()


# With the number of times that each moves its input's bytes.
PROGRAMS = {pointwise: 2, softmax: 2, layer_norm: 2, inner_sum: 1, outer_sum: 1, transpose: 2}


@dataclass
class Point:
    name: str
    program: Callable[..., Tensor]
    arguments: tuple[Tensor, Tensor]
    facts: dict[str, Any]


def quick_seconds(step: Step) -> float:
    """The time of one call, from shorter and fewer batches than other benchmarks take, as there are many points."""
    once = seconds(step)
    if once > BATCH_SECONDS:
        return min(once, seconds(step))
    calls = int(BATCH_SECONDS / once) + 1
    return statistics.median(seconds(step, calls) / calls for _ in range(BATCHES))


def make_points(args: argparse.Namespace) -> list[Point]:
    widths = [int(w) for w in args.widths.split(",")] if args.widths else QUICK_WIDTHS if args.quick else WIDTHS
    traffics = [float(mb) for mb in (args.megabytes or ("256" if args.quick else "0.05,4,256")).split(",")]
    points = []
    for dtype in TOLERANCE:
        pool = torch.randn(int(max(traffics) * 1e6) // dtype.itemsize + 2 * max(widths) + 1, device=args.device).to(
            dtype
        )
        for program, megabytes, width, offset in itertools.product(PROGRAMS, traffics, widths, (0, 1)):
            facts = {
                "program": program.__name__,
                "dtype": str(dtype).removeprefix("torch."),
                "aligned": offset == 0,
                "megabytes": megabytes,
                "width": width,
                "rows": int(megabytes * 1e6 / (PROGRAMS[program] * width * dtype.itemsize)) + 1,
            }
            name = f"{facts['program']}/{facts['dtype']}/{'offset' if offset else 'aligned'}/{megabytes:g}MB/{width}"
            if re.search(args.only, name):
                x = pool[offset : offset + facts["rows"] * width].view(-1, width)
                points.append(Point(name, program, (x, pool[:width].clone()), facts))
    return points


def measure(point: Point, function: Callable[..., Tensor], copy_rate: float) -> dict[str, Any]:
    tsfuser = sys.modules["tsfuser"]
    x = point.arguments[0]
    before = tsfuser.stats().launches
    got, want = function(*point.arguments), point.program(*point.arguments)
    row = point.facts | {"launches": tsfuser.stats().launches - before, "bytes": x.nbytes + got.nbytes}
    norms = [torch.linalg.vector_norm(t, dtype=torch.float32).item() for t in (got - want, want)]
    del got, want
    is_wrong = not norms[0] <= TOLERANCE[x.dtype] * norms[1]
    row["time"] = row["eager"] = float("inf")
    for _ in range(TRIES):  # a busy host only ever adds time
        row["time"] = min(row["time"], quick_seconds(lambda: function(*point.arguments)))
        row["eager"] = min(row["eager"], quick_seconds(lambda: point.program(*point.arguments)))
        row["of_copy"] = row["bytes"] / row["time"] / copy_rate
        faults = {
            "wrong": is_wrong,
            "under copy": row["bytes"] >= LARGE_BYTES and row["of_copy"] < LEAST_SHARE,
            "slower than eager": row["time"] - row["eager"] > max(SLACK_SECONDS, SLACK_SHARE * row["eager"]),
        }
        row["faults"] = [fault for fault, found in faults.items() if found]
        if not row["faults"]:
            break
    if row["faults"]:
        kernels = tsfuser.explain(function, *point.arguments).kernels
        row["kernels"] = [f"{k.scheduler} v{k.vector_width} {k.grid} {k.block} r{k.registers}" for k in kernels]
    return row


def report(rows: dict[str, dict[str, Any]]) -> None:
    for megabytes in dict.fromkeys(r["megabytes"] for r in rows.values()):
        chosen = {name: r for name, r in rows.items() if r["megabytes"] == megabytes}
        is_large = megabytes * 1e6 >= LARGE_BYTES
        print(f"\n{megabytes:g} MB: {'% of copy bandwidth' if is_large else 'times as fast as eager'}; * is a cliff")
        widths = list(dict.fromkeys(r["width"] for r in chosen.values()))
        print(" " * 28 + "".join(f"{width:>7}" for width in widths))
        for line, members in itertools.groupby(sorted(chosen), key=lambda name: name.rsplit("/", 2)[0]):
            cells = dict.fromkeys(widths, "")
            for r in map(chosen.__getitem__, members):
                figure = f"{r['of_copy'] * 100:.0f}" if is_large else f"{r['eager'] / r['time']:.2f}"
                cells[r["width"]] = ("*" if r["faults"] else "") + figure
            print(f"{line:28}" + "".join(f"{cell:>7}" for cell in cells.values()))
    for name, r in rows.items():
        if "wrong" in r["faults"]:
            print(f"{name} gives a wrong result")
    print(f"\n{sum(bool(r['faults']) for r in rows.values())} cliffs in {len(rows)} points")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="five widths, at 256 MB alone")
    parser.add_argument("--only", default="", help="a regular expression over 'softmax/float16/offset/256MB/1024'")
    parser.add_argument("--widths")
    parser.add_argument("--megabytes")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda", help="cpu is the emulator")
    parser.add_argument("--json", help="also write every figure here, with the kernels of each cliff")
    args = parser.parse_args()
    os.environ |= {"TSFUSER_STRICT": "1"} | ({"TSFUSER_EMULATE": "1"} if args.device == "cpu" else {})
    __import__("tsfuser")
    torch.manual_seed(0)
    points = make_points(args)
    if not points:
        parser.error(f"no point matches {args.only!r}")

    source = torch.empty(1 << (27 if args.device == "cuda" else 20), device=args.device)
    target = torch.empty_like(source)
    copy_rate = 2 * source.nbytes / min(seconds(lambda: target.copy_(source), 20) / 20 for _ in range(3))

    # Compiling is most of the run, and TorchScript releases the interpreter lock, so threads do it side by side.
    functions = [prepare("tsfuser", point.program, point.arguments) for point in points]

    def warm(point: Point, function: Callable[..., Tensor]) -> None:
        for _ in range(3):
            function(*point.arguments)

    print(f"compiling {len(points)} points", file=sys.stderr)
    with ThreadPoolExecutor(min(16, len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(warm, points, functions))
    rows = {}
    for point, function in zip(points, functions, strict=True):
        rows[point.name] = measure(point, function, copy_rate)
        if len(rows) % 100 == 0:
            print(f"timed {len(rows)} of {len(points)}", file=sys.stderr)

    device = torch.cuda.get_device_name() if args.device == "cuda" else "emulator"
    print(f"{device}, torch {torch.__version__}, copy {copy_rate / 1e12:.2f} TB/s")
    report(rows)
    if args.json:
        write_json(args.json, {"device": device, "copy_rate": copy_rate, "results": rows})
    sys.exit(any(r["faults"] for r in rows.values()))


if __name__ == "__main__":
    main()
