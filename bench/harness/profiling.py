"""What a step launches on the GPU, and for which of PyTorch's ops.

Once the profiler has run, every later launch of the process is slower. So profile after all timing.
"""

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from harness.reporting import Record
from harness.timing import Step, seconds

Event = dict[str, Any]  # of a trace in Chrome's format; times are in microseconds

DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
DRIVER_CALLS = ("cuda_runtime", "cuda_driver")
LIBRARY_OPS = ("aten::", "torchvision::")
PRODUCT_WORDS = ("gemm", "gemv", "cutlass", "cublas", "nvjet", "splitk", "dot_kernel")


def trace(step: Step, keep_as: Path | None = None) -> list[Event]:
    """The events of one call."""
    with torch.profiler.profile(activities=torch.profiler.supported_activities()) as profiler:
        seconds(step)
    with tempfile.TemporaryDirectory() as folder:
        path = keep_as or Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        return [
            event for event in json.loads(path.read_text(errors="replace"))["traceEvents"] if event.get("ph") == "X"
        ]


def count_launches(step: Step) -> int:
    """The kernels, copies and fills of one call."""
    return sum(event.get("cat") in DEVICE_WORK for event in trace(step))


def host_events(events: list[Event]) -> Iterator[tuple[Event, list[str]]]:
    """Each op and each call of the driver, with the names of the ops that enclose it, outermost first."""
    stacks: dict[int, list[Event]] = defaultdict(list)
    chosen = (event for event in events if event.get("cat") in ("cpu_op", *DRIVER_CALLS))
    for event in sorted(chosen, key=lambda event: (event["ts"], -event["dur"])):
        stack = stacks[event["tid"]]
        while stack and stack[-1]["ts"] + stack[-1]["dur"] <= event["ts"]:
            stack.pop()
        yield event, [op["name"] for op in stack]
        if event["cat"] == "cpu_op":
            stack.append(event)


def library_ops(names: list[str]) -> list[str]:
    return [name for name in names if name.startswith(LIBRARY_OPS)]


def cause(enclosing: list[str]) -> str:
    """The forward op or the backward node that work inside these ops is for, or "generated" for a fuser's own."""
    ops = library_ops(enclosing)
    if not ops:
        return "generated"
    nodes = [name.rpartition(" ")[2] for name in enclosing if name.startswith("autograd::engine")]
    if not nodes:
        return ops[0]
    if nodes[0] not in enclosing:  # the engine's own work, after the node has returned
        return "gradient accumulation" if ops[0].startswith("aten::add") else "gradient sum_to_size"
    return nodes[0].rstrip("0123456789")


def kind(kernel: str, enclosing: list[str]) -> str:
    if not library_ops(enclosing):
        return "generated"
    return "products" if any(word in kernel.lower() for word in PRODUCT_WORDS) else "other"


def summarise(events: list[Event]) -> Record:
    """The launches, the GPU's busy time and the host's waits for it: in all, and by kind, cause and kernel.

    Times are in seconds. Those of the host hold the profiler's own cost.
    """
    kinds, causes, kernels = (defaultdict[str, Counter[str]](Counter) for _ in range(3))
    launched_inside: dict[int, list[str]] = {}
    for event, enclosing in host_events(events):
        if event["cat"] in DRIVER_CALLS:
            launched_inside[event["args"]["correlation"]] = enclosing
            if event["name"].endswith("StreamSynchronize"):
                causes[cause(enclosing)].update(waits=1)
        elif event["name"].startswith(LIBRARY_OPS) and not library_ops(enclosing):
            causes[cause([*enclosing, event["name"]])].update(calls=1, host=event["dur"] / 1e6)
    for event in events:
        if event.get("cat") in DEVICE_WORK:
            name, enclosing = event["name"], launched_inside.get(event["args"]["correlation"], [])
            for totals in (kinds[kind(name, enclosing)], causes[cause(enclosing)], kernels[name[:100]]):
                totals.update(launches=1, busy=event["dur"] / 1e6)
    in_all = {key: sum(totals[key] for totals in causes.values()) for key in ("launches", "busy", "waits")}
    return in_all | {"by_kind": kinds, "by_cause": causes, "by_kernel": kernels}
