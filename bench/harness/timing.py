"""The time and the memory that a step takes. A step is a function without arguments that does the work once."""

import math
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

Step = Callable[[], Any]

BATCHES = 7
BATCH_SECONDS = 0.02


def on_gpu() -> bool:
    """Whether this process has used a GPU. If not, kernels run in the emulator, and times mean nothing."""
    return torch.cuda.is_initialized()


def wait() -> None:
    if on_gpu():
        torch.cuda.synchronize()


@contextmanager
def returning_memory() -> Iterator[None]:
    """Afterwards, gives the allocator's cache back to the GPU, which the other workers share."""
    try:
        yield
    finally:
        if on_gpu():
            torch.cuda.empty_cache()


def seconds(step: Step, calls: int = 1) -> float:
    """The time of back-to-back calls, from an idle device to an idle device."""
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    wait()
    return time.perf_counter() - start


def steady_seconds(step: Step, least_calls: int = 10) -> float:
    """The time of one call: the median over several batches, each of at least `least_calls` back-to-back calls."""
    if not on_gpu():
        return seconds(step)
    trial_calls = math.ceil(least_calls / 2)
    calls = max(least_calls, math.ceil(BATCH_SECONDS * trial_calls / seconds(step, trial_calls)))
    return statistics.median(seconds(step, calls) / calls for _ in range(BATCHES))


def peak_bytes(step: Step) -> int:
    """The most device memory that one call holds at once, beyond what was allocated before it."""
    if not on_gpu():
        step()
        return 0
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    step()
    return torch.cuda.max_memory_allocated() - before


def peak_host_megabytes() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def capture(step: Step) -> torch.cuda.CUDAGraph:
    """The step as a CUDA graph. Raises RuntimeError if it cannot be captured, as when it waits for the device."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    wait()
    # A capture that fails can spoil the process, so look for waits first. This also warms the stream up.
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(stream):
            step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
        wait()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph
