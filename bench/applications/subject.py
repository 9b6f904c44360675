"""The worker's side of a benchmark of applications: one model under one backend."""

import dataclasses
import importlib
from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from harness import profiling
from harness.accuracy import distance
from harness.reporting import Record, write_json
from harness.timing import Step, capture, on_gpu, peak_bytes, returning_memory, seconds, steady_seconds
from torch import Tensor
from torch.utils._pytree import tree_map_only

from applications.report import WITH_TSFUSER


class Subject(ABC):
    """`warm`, `check`, `time`, `replay`, `profile` and `explain` are what the driver asks for, in that order.

    It then asks a second process, which finds the first one's disk cache, for `warm_again`.
    Each takes a `size`, which names one of the model's inputs. It is empty for a model that has only one.
    """

    tolerance: float  # of the distance from eager's results
    program: Any  # the model as the backend runs it

    def __init__(self, model: str, task: str, backend: str, device: str, folder: str) -> None:
        self.model, self.task, self.backend, self.device, self.folder = model, task, backend, device, Path(folder)
        self.fuser: Any = importlib.import_module("tsfuser") if backend in WITH_TSFUSER else None
        self.found: dict[str, Any] = {}  # the results at each size, on the host

    @abstractmethod
    def arguments(self, size: str) -> tuple[Any, ...]:
        """What `program` is called with."""

    @abstractmethod
    def step(self, size: str) -> Step:
        """The work that is measured."""

    @abstractmethod
    def results(self, size: str) -> Any:
        """The tensors of one step that are held against eager's."""

    @abstractmethod
    def eager_results(self, size: str) -> Any:
        """What `results` should give."""

    def first_steps(self, size: str, calls: int) -> list[Step]:
        return [self.step(size)] * calls

    def steady(self, size: str) -> Record:
        return {"time": steady_seconds(self.step(size), least_calls=2)}

    def file(self, size: str, ending: str, backend: str | None = None) -> Path:
        parts = [self.model, self.task, *size.split(), backend or self.backend]
        return self.folder / f"{'-'.join(filter(None, parts))}.{ending}"

    def counters(self) -> Counter[str]:
        return Counter(dataclasses.asdict(self.fuser.stats()) if self.fuser else {})

    @returning_memory()
    def warm(self, size: str, calls: int) -> Record:
        """Makes the first calls, and then counts what one steady call takes."""
        steps, cold = self.first_steps(size, calls), self.counters()
        times = [seconds(step) for step in steps]
        record: Record = {"first_call": times[0], "first_calls": times, "warm_up": sum(times)}
        step, warm = self.step(size), self.counters()
        record["peak"] = peak_bytes(step)
        record["reserved"] = torch.cuda.memory_reserved() if on_gpu() else 0
        if self.fuser:
            first, steady = warm - cold, self.counters() - warm
            record |= {"compiled": first["compiled"], "first_fallbacks": first["fallbacks"]}
            record |= {"kernels": steady["launches"], "fallbacks": steady["fallbacks"]}
        self.found[size] = tree_map_only(Tensor, lambda t: t.detach().to("cpu", copy=True), self.results(size))
        return record

    @returning_memory()
    def warm_again(self, size: str, calls: int) -> Record:
        """Makes the same first calls as `warm` did in an earlier process."""
        times = [seconds(step) for step in self.first_steps(size, calls)]
        return {"cached_first_calls": times, "compiled_again": self.counters()["compiled"]}

    def check(self, size: str) -> Record:
        return {"error": distance(self.found[size], self.eager_results(size)), "tolerance": self.tolerance}

    @returning_memory()
    def time(self, size: str) -> Record:
        seconds(self.step(size))  # refills the allocator's cache
        return self.steady(size)

    @returning_memory()
    def replay(self, size: str) -> Record:
        """The time of the step as a CUDA graph, which is what is left with no work on the host."""
        step = self.step(size)  # holds the tensors that the graph reads
        try:
            graph = capture(step)
        except RuntimeError as error:
            return {"no_graph": str(error.__context__ or error)[-900:]}
        return {"graph": steady_seconds(graph.replay, least_calls=2)}

    def start_profiler(self) -> Record:
        """The profiler is slow to start, so the workers do that side by side."""
        profiling.trace(lambda: torch.ones(1, device=self.device))
        return {}

    @returning_memory()
    def profile(self, size: str) -> Record:
        step = self.step(size)
        seconds(step)  # refills the allocator's cache
        return profiling.summarise(profiling.trace(step, keep_as=self.file(size, "trace.json")))

    @returning_memory()
    def explain(self, size: str) -> Record:
        explanation = self.fuser.explain(self.program, *self.arguments(size))
        write_json(self.file(size, "explain.json"), dataclasses.asdict(explanation))
        unfused = Counter((op.op, op.reason) for op in explanation.unfused)
        return {"groups": len(explanation.groups), "unfused": [(*why, times) for why, times in unfused.most_common()]}
