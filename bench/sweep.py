"""Looks for cliffs: times many kinds of kernel against eager, at three amounts of traffic.

    python sweep.py [--large | --quick] [--only REGEX] [--widths 3,1024] [--megabytes 0.05,4,256] [--json FILE]

Each point is a freshly scripted program in float16 or float32. Six programs run at many widths, over a [rows, width]
tensor that starts on a 16-byte boundary or one element after it. The others have one shape each, and run only at 256 MB
or more. A point is a cliff if it streams that much at under 80% of copy bandwidth, if it is both 3 us and 3% slower
than eager, or if its result is wrong. Such a point is timed up to four times, as is eager, and the best times count.
The exit status is 1 if there is a cliff.
"""

import argparse
import itertools
import math
import os
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from compare import prepare
from harness.reporting import write_json
from harness.timing import Step, seconds
from sweep_programs import AT_EVERY_WIDTH, SHAPED
from torch import Tensor

WIDTHS = [3, 7, 8, 13, 17, 64, 127, 333, 1024, 2053, 4096, 12289, 32768, 50257, 200_000]
QUICK_WIDTHS = [3, 127, 1024, 12289, 200_000]
LARGE_BYTES, LEAST_SHARE = 256e6, 0.8
SLACK_SECONDS, SLACK_SHARE = 3e-6, 0.03
BATCH_SECONDS, BATCHES, TRIES = 0.002, 3, 4
TOLERANCE = {torch.float16: 4e-3, torch.float32: 1e-4}  # of the result's norm


@dataclass
class Point:
    name: str
    program: Callable[..., Tensor]
    arguments: tuple[Tensor, ...]
    facts: dict[str, Any]
    seed: Tensor | None = None  # the result's gradient, if the point trains

    def run(self, function: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        result = function(*self.arguments)
        return (result,) if self.seed is None else (result, *torch.autograd.grad(result, self.arguments, self.seed))

    def bytes_moved(self, results: tuple[Tensor, ...]) -> int:
        """Each argument and each result counts once, and so does each read that no program could do without."""
        again = self.facts.get("rereads", 0) + (self.seed is not None)
        return int(sum(t.nbytes for t in (*self.arguments, *results)) + again * self.arguments[0].nbytes)


def quick_seconds(step: Step) -> float:
    """The time of one call, from shorter and fewer batches than other benchmarks take, as there are many points."""
    once = seconds(step)
    if once > BATCH_SECONDS:
        return min(once, seconds(step))
    calls = int(BATCH_SECONDS / once) + 1
    return statistics.median(seconds(step, calls) / calls for _ in range(BATCHES))


def points_by_width(pool: Tensor, megabytes: float, widths: list[int]) -> Iterator[Point]:
    dtype = str(pool.dtype).removeprefix("torch.")
    for (program, passes), width, offset in itertools.product(AT_EVERY_WIDTH.items(), widths, (0, 1)):
        rows = int(megabytes * 1e6 / (passes * width * pool.itemsize)) + 1
        facts = {"program": program.__name__, "dtype": dtype, "megabytes": megabytes}
        facts |= {"aligned": offset == 0, "width": width, "rows": rows}
        name = f"{program.__name__}/{dtype}/{'offset' if offset else 'aligned'}/{megabytes:g}MB/{width}"
        x = pool[offset : offset + rows * width].view(-1, width)
        yield Point(name, program, (x, pool[:width].clone()), facts)


def shaped_points(pool: Tensor, megabytes: float) -> Iterator[Point]:
    dtype = str(pool.dtype).removeprefix("torch.")
    for shaped in SHAPED:
        x = shaped.input_from(pool, megabytes)
        arguments = tuple(t.detach().requires_grad_(shaped.trains) for t in (x, *shaped.others(x)))
        facts = {"program": shaped.name, "dtype": dtype, "megabytes": megabytes}
        facts |= {"rereads": shaped.rereads, "streams": shaped.streams}
        seed = torch.randn_like(x) if shaped.trains else None
        yield Point(f"{shaped.name}/{dtype}/{megabytes:g}MB", shaped.program, arguments, facts, seed)


def make_points(args: argparse.Namespace) -> list[Point]:
    widths = [int(w) for w in args.widths.split(",")] if args.widths else QUICK_WIDTHS if args.quick else WIDTHS
    traffics = [
        float(mb) for mb in (args.megabytes or ("256" if args.quick or args.large else "0.05,4,256")).split(",")
    ]
    has_shaped = not args.widths and max(traffics) * 1e6 >= LARGE_BYTES
    spare = max([2 * max(widths) + 1] + [math.prod(shaped.sample) for shaped in SHAPED if has_shaped])
    points: list[Point] = []
    for dtype in TOLERANCE:
        pool = torch.randn(int(max(traffics) * 1e6) // dtype.itemsize + spare, device=args.device).to(dtype)
        for megabytes in traffics:
            points += points_by_width(pool, megabytes, widths)
            if has_shaped and megabytes * 1e6 >= LARGE_BYTES:
                points += shaped_points(pool, megabytes)
    return [point for point in points if re.search(args.only, point.name)]


def is_close(got: Tensor, want: Tensor) -> bool:
    if not want.is_floating_point():
        return torch.equal(got, want)
    distance, size = (torch.linalg.vector_norm(t, dtype=torch.float32).item() for t in (got - want, want))
    return distance <= TOLERANCE[want.dtype] * size


def measure(point: Point, function: Callable[..., Tensor], copy_rate: float) -> dict[str, Any]:
    tsfuser = sys.modules["tsfuser"]
    before = tsfuser.stats().launches
    got = point.run(function)
    row = point.facts | {"launches": tsfuser.stats().launches - before, "bytes": point.bytes_moved(got)}
    is_wrong = not all(map(is_close, got, point.run(point.program)))
    del got
    row["time"] = row["eager"] = float("inf")
    for _ in range(TRIES):  # a busy host only ever adds time
        row["time"] = min(row["time"], quick_seconds(lambda: point.run(function)))
        row["eager"] = min(row["eager"], quick_seconds(lambda: point.run(point.program)))
        row["of_copy"] = row["bytes"] / row["time"] / copy_rate
        faults = {
            "wrong": is_wrong,
            "under copy": row.get("streams", True) and row["bytes"] >= LARGE_BYTES and row["of_copy"] < LEAST_SHARE,
            "slower than eager": row["time"] - row["eager"] > max(SLACK_SECONDS, SLACK_SHARE * row["eager"]),
        }
        row["faults"] = [fault for fault, found in faults.items() if found]
        if not row["faults"]:
            break
    if row["faults"]:
        kernels = tsfuser.explain(function, *point.arguments).kernels
        row["kernels"] = [f"{k.scheduler} v{k.vector_width} {k.grid} {k.block} r{k.registers}" for k in kernels]
    return row


def report_by_width(rows: dict[str, dict[str, Any]]) -> None:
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


def report(rows: dict[str, dict[str, Any]]) -> None:
    report_by_width({name: r for name, r in rows.items() if "width" in r})
    if shaped := {name: r for name, r in rows.items() if "width" not in r}:
        print(f"\n{'':54}{'us':>7}{'eager':>7}{'% copy':>7}{'kernels':>8}")
        for name, r in sorted(shaped.items()):
            figures = f"{r['time'] * 1e6:7.0f}{r['eager'] * 1e6:7.0f}{r['of_copy'] * 100:7.0f}{r['launches']:8}"
            print(f"{name:54}{figures}{' *' if r['faults'] else ''}")
    for name, r in rows.items():
        if "wrong" in r["faults"]:
            print(f"{name} gives a wrong result")
    print(f"\n{sum(bool(r['faults']) for r in rows.values())} cliffs in {len(rows)} points")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--large", action="store_true", help="every point at 256 MB, and no others")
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
    torch.autograd.set_multithreading_enabled(False)  # waking the engine's thread is slow and erratic
    points = make_points(args)
    if not points:
        parser.error(f"no point matches {args.only!r}")

    source = torch.empty(1 << (27 if args.device == "cuda" else 20), device=args.device)
    target = torch.empty_like(source)
    copy_rate = 2 * source.nbytes / min(seconds(lambda: target.copy_(source), 20) / 20 for _ in range(3))

    # Compiling is most of the run, and TorchScript releases the interpreter lock, so threads do it side by side.
    functions = [prepare("tsfuser" if p.seed is None else "optimize", p.program, p.arguments) for p in points]

    def warm(point: Point, function: Callable[..., Tensor]) -> None:
        for _ in range(3):
            point.run(function)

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
