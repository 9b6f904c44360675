"""Prints the tables of a benchmark of applications, also of one that was cut short.

    python report.py OUT [--details BACKEND]

With --details, it also shows where that backend's GPU time goes, and which ops tsfuser leaves to PyTorch and why.
"""

import argparse
import sys
from collections import Counter, defaultdict
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from harness.reporting import Record, Results, cell, print_by_backend, print_table, read_records

FUSING = ("tsfuser", "optimize")
SCRIPTED = ("nnc", *FUSING)
WITH_TSFUSER = (*FUSING, "compile")
COLUMNS = ("eager", *SCRIPTED, "compile", "inductor", "inductor_static", "reduce-overhead")
KINDS = ("generated", "products", "other")


def workload(record: Record) -> str:
    return " ".join(filter(None, [record["model"], record["task"], record["size"]]))


def label(record: Record) -> str:
    return f"{workload(record)}, {record['backend']}"


def problem(record: Record) -> str | None:
    if "failed" in record:
        return f"{record['command']} FAILED: {record['failed'].splitlines()[-1][:300]}"
    if "error" in record and not record["error"] <= record["tolerance"]:
        return f"WRONG: the error is {record['error']:.1e}, and the tolerance {record['tolerance']:.0e}"
    if record.get("kernels") == 0:
        return "tsfuser launched NO KERNEL"
    return None


def faults(records: list[Record]) -> list[Record]:
    """The records of every problem, but for a peer that cannot run a model."""
    return [r for r in records if problem(r) and ("failed" not in r or r["backend"] in ("eager", *WITH_TSFUSER))]


def progress(record: Record) -> str | None:
    """The line that is printed when a record arrives, if any."""
    if found := problem(record):
        return f"{label(record)}: {found}"
    if "time" in record:
        return f"{label(record)}: {record['time'] * 1e6:.0f} us"
    if "error" in record and record["backend"] in WITH_TSFUSER:
        return f"{label(record)}: error {record['error']:.0e}"
    return None


def merge(records: list[Record]) -> Results:
    """Joins the figures of each workload and backend. Later ones replace earlier ones."""
    results: Results = defaultdict(lambda: defaultdict(dict))
    for record in sorted(records, key=lambda r: (r["task"], r["model"], COLUMNS.index(r["backend"]))):
        if record["command"] not in ("create", "start_profiler") and "failed" not in record:
            results[workload(record)][record["backend"]].update(record)
    for backends in results.values():
        for figures in backends.values():
            if "time" in figures and "time" in backends.get("nnc", {}):
                figures["over_nnc"] = backends["nnc"]["time"] / figures["time"]
    return results


def print_starts(fused: list[Record]) -> None:
    """The first call, and the first calls together, with an empty disk cache and with the one that they left."""

    def cells(r: Record) -> list[str]:
        cold, warm = r["first_calls"], r["cached_first_calls"]
        return [cell(time, ".2f") for time in (cold[0], warm[0], sum(cold), sum(warm))]

    print_table(
        ["first call, s", "cold", "warm cache", "all first calls: cold", "warm cache", "compiled again"],
        ([label(r), *cells(r), r["compiled_again"]] for r in fused if "cached_first_calls" in r),
    )


def print_new_edges(fused: list[Record]) -> None:
    times = {label(r): (r["new_edges_time"], r["known_edges_time"]) for r in fused if "new_edges_time" in r}
    print_table(
        ["replay off, us", "new number of edges", "known number", "ratio"],
        (
            [name, cell(new, scale=1e6), cell(known, scale=1e6), cell(new / known, ".2f")]
            for name, (new, known) in times.items()
        ),
    )


def print_summary(records: list[Record]) -> None:
    results = merge(records)
    print_by_backend("error", results, "error", ".0e")
    is_timed = any("time" in record for record in records)
    columns = {"tsfuser's kernels": ("kernels", 1), "fallbacks": ("fallbacks", 1)}
    if is_timed:
        print_by_backend("cold first call, s", results, "first_call", ".2f", mean=True)
        print_by_backend("first calls, s", results, "warm_up", ".1f")
        print_by_backend("peak memory, MB", results, "peak", ".0f", 1e-6)
        columns |= {"launches": ("launches", 1), "waits": ("waits", 1)}
        columns |= {"busy, us": ("busy", 1e6), "graph, us": ("graph", 1e6)}
    fused = [r for backends in results.values() for backend, r in backends.items() if backend in WITH_TSFUSER]
    print_table(
        ["one call", *columns],
        ([label(r), *(cell(r.get(figure), scale=scale) for figure, scale in columns.values())] for r in fused),
    )
    print_starts(fused)
    print_new_edges(fused)
    print_by_backend("time, us", results, "time", ".0f", 1e6, mean=True)
    print_by_backend("times as fast as NNC", results, "over_nnc", ".2f", mean=True)
    print()
    for record in filter(problem, records):
        print(progress(record))
    print(f"results checked: {sum('error' in record for record in records)}; faults: {len(faults(records))}")


def share(totals: Record) -> str:
    return f"{totals.get('launches', 0)} / {totals.get('busy', 0) * 1e6:.0f}"


def print_details(records: list[Record], backend: str) -> None:
    results = merge(records)
    profiled = [r for backends in results.values() for r in backends.values() if "by_kind" in r]
    print_table(
        ["launches / busy us", "all", *KINDS],
        ([label(r), share(r), *(share(r["by_kind"].get(kind, {})) for kind in KINDS)] for r in profiled),
    )
    print_by_backend("as a CUDA graph, us", results, "graph", ".0f", 1e6)
    everywhere: dict[str, Counter[str]] = defaultdict(Counter)
    for r in (r for r in profiled if r["backend"] == backend):
        ranked = sorted(r["by_cause"].items(), key=lambda item: -item[1].get("busy", 0))
        print_table([label(r), "launches / busy us"], ([cause, share(totals)] for cause, totals in ranked[:10]))
        reasons = r.get("unfused", [])[:6]
        print_table(["left to PyTorch", "times", "reason"], ([op, times, reason] for op, reason, times in reasons))
        for cause, totals in r["by_cause"].items():
            everywhere[cause].update(totals, workloads=1)
    costliest = sorted(everywhere.items(), key=lambda item: -item[1]["host"])[:30]
    print_table(
        [f"all workloads, {backend}", "workloads", "calls", "waits", "launches / busy us", "host, us"],
        ([op, t["workloads"], t["calls"], t["waits"], share(t), cell(t["host"], scale=1e6)] for op, t in costliest),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder that holds results.jsonl")
    parser.add_argument("--details", metavar="BACKEND")
    args = parser.parse_args()
    if not (args.out / "results.jsonl").exists():
        parser.error(f"{args.out} holds no results.jsonl")
    records = read_records(args.out / "results.jsonl")
    if args.details:
        print_details(records, args.details)
    print_summary(records)


if __name__ == "__main__":
    main()
