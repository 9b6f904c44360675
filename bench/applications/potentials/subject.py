"""One potential under one backend, in a worker."""

import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from harness.accuracy import distance
from harness.reporting import Record
from harness.timing import Step, on_gpu, seconds, steady_seconds, wait
from torch import Tensor

from applications.potentials import models
from applications.potentials.models import Frame
from applications.report import SCRIPTED
from applications.subject import Subject

CHANGING_FRAMES = 14  # that are timed, less those whose number of edges another one has
FIRST_WARM_UP_FRAME = 1000  # so that warming up and timing use different frames
FEW_ATOMS = 100  # up to here the host bounds a step, and waking autograd's thread is a part of it that shows
TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-10}
SCALAR_SLACK = 10  # the atoms' energies can cancel, and eager's own error in their sum then exceeds the tolerance


def is_changing(size: str) -> bool:
    return size.endswith("changing")


class Potential(Subject):
    """A size is a number of atoms, such as "100", or "100 changing" if each step has another number of edges."""

    def __init__(self, **who: str) -> None:
        super().__init__(**who)
        self.dtype = models.dtype_of(self.model)
        self.tolerance = TOLERANCES[self.dtype]
        ways = {"script": self.backend in SCRIPTED, "train": self.task == "train", "stress": self.task == "stress"}
        module = models.build(self.model, self.device, **ways)
        self.parameters = [each for _, each in sorted(module.named_parameters(), key=lambda item: item[0])]
        self.program = torch.jit.freeze(module) if self.task == "frozen" and self.backend in SCRIPTED else module
        if self.backend == "optimize":
            self.program = self.fuser.optimize(self.program)
        elif self.backend == "inductor":
            self.program = torch.compile(self.program)
        self.whole_steps: dict[torch.Size, Callable[..., list[Tensor]]] = {}
        self.edge_counts: dict[int, set[int]] = defaultdict(set)  # of the frames so far, by their number of atoms

    def frame(self, size: str, number: int) -> Frame:
        frame = models.water(int(size.split()[0]), self.device, number, self.dtype)
        self.edge_counts[len(frame.positions)].add(len(frame.shifts))
        frame.positions.requires_grad_()
        if self.backend == "inductor":  # one compilation for all numbers of atoms and edges
            for tensor, axis in zip(frame, (0, 0, 1, 0), strict=True):
                torch._dynamo.maybe_mark_dynamic(tensor, axis)
        return frame

    def differentiate(self, frame: Frame) -> list[Tensor]:
        """The energy and its derivatives; or for training, a force-matching loss and the parameters' gradients."""
        if self.task == "stress":
            return self.program(*frame)
        energy = self.program(*frame)
        (gradient,) = torch.autograd.grad(energy, frame.positions, create_graph=self.task == "train")
        if self.task != "train":
            return [energy.detach(), gradient]
        loss = (energy / len(gradient)).square() + gradient.square().mean()
        found = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        return [loss.detach(), *(torch.zeros_like(p) if g is None else g for p, g in zip(self.parameters, found))]

    def compile_whole_step(self, frame: Frame) -> Any:
        """Inductor at its best: forward and backward traced as one graph, for these sizes only, with no Dynamo."""
        from torch._inductor.compile_fx import compile_fx
        from torch.fx.experimental.proxy_tensor import make_fx

        graph = make_fx(lambda *inputs: self.differentiate(Frame(*inputs)), _error_on_data_dependent_ops=False)(*frame)
        if on_gpu():
            torch.cuda.empty_cache()
        graph.graph.eliminate_dead_code()
        graph.recompile()
        with torch.no_grad():
            return compile_fx(graph, [tensor.detach() for tensor in frame])

    def step_on(self, frame: Frame) -> Step:
        def whole_step() -> list[Tensor]:
            if frame.edges.shape not in self.whole_steps:
                self.whole_steps[frame.edges.shape] = self.compile_whole_step(frame)
            with torch.no_grad():
                return self.whole_steps[frame.edges.shape](*frame)

        return whole_step if self.backend == "inductor_static" else lambda: self.differentiate(frame)

    def arguments(self, size: str) -> Frame:
        return self.frame(size, FIRST_WARM_UP_FRAME - 1 if is_changing(size) else 0)

    def step(self, size: str) -> Step:
        return self.step_on(self.arguments(size))

    def first_steps(self, size: str, calls: int) -> list[Step]:
        if not is_changing(size):
            return super().first_steps(size, calls)
        return [self.step_on(self.frame(size, FIRST_WARM_UP_FRAME + k)) for k in range(2 * calls)]

    def results(self, size: str) -> list[Tensor]:
        results = [each.cpu() for each in self.step(size)()]
        if self.task == "train":
            results[1:] = [torch.cat([gradient.flatten() for gradient in results[1:]])]
        if self.backend == "eager":
            assert all(each.isfinite().all() and each.any() for each in results), "eager's result would check nothing"
            torch.save(results, self.file(size, "pt"))
        return results

    def eager_results(self, size: str) -> Any:
        """They come from another process, as e3nn is eager only where TorchScript is off from the start."""
        return torch.load(self.file(size, "pt", backend="eager"))

    def check(self, size: str) -> Record:
        """The error is that of the derivatives, unless the energy or the loss is wrong."""
        found, wanted = self.found[size], self.eager_results(size)
        if not (error := distance(found[0], wanted[0])) <= SCALAR_SLACK * self.tolerance:
            return {"error": error, "tolerance": SCALAR_SLACK * self.tolerance}
        return {"error": distance(found[1:], wanted[1:]), "tolerance": self.tolerance}

    def steady(self, size: str) -> Record:
        """Each step is waited for, as an integrator waits for its forces."""
        if is_changing(size):
            return self.steady_with_changing_edges(size)
        frame = self.arguments(size)
        step = self.step_on(frame)

        def waited_step() -> None:
            step()
            wait()

        record = {"edges": frame.edges.shape[1], "time": steady_seconds(waited_step, least_calls=1)}
        if int(size) <= FEW_ATOMS:
            with torch.autograd.set_multithreading_enabled(False):
                record["one_thread_time"] = steady_seconds(waited_step, least_calls=1)
        return record

    def steady_with_changing_edges(self, size: str) -> Record:
        frames = (self.frame(size, 1 + k) for k in range(CHANGING_FRAMES))
        steps = {frame.edges.shape[1]: self.step_on(frame) for frame in frames}
        before = self.counters()
        times = [seconds(step) for step in steps.values()]
        compiled = (self.counters() - before)["compiled"]
        record = {"steps": len(times), "time": statistics.median(times), "worst": max(times), "compiled_late": compiled}
        return record | (self.cost_of_new_edges(size) if self.fuser else {})

    @contextmanager
    def replay_off(self) -> Iterator[None]:
        try:
            with mock.patch.dict(os.environ, TSFUSER_REPLAY="0"):
                self.fuser.reload_environment()
                yield
        finally:
            self.fuser.reload_environment()

    def cost_of_new_edges(self, size: str) -> Record:
        """The first step with a number of edges that this process has never seen, and the third, with replay off."""
        frame = self.arguments(size)
        fewest = min(self.edge_counts[len(frame.positions)])
        firsts, thirds = [], []
        with self.replay_off():
            for count in range(fewest - 2, 0, -2)[:CHANGING_FRAMES]:  # edges come in pairs
                shorter = frame._replace(edges=frame.edges[:, :count].contiguous(), shifts=frame.shifts[:count].clone())
                first, _, third = [seconds(self.step_on(shorter)) for _ in range(3)]
                firsts.append(first)
                thirds.append(third)
        return {"new_edges_time": statistics.median(firsts), "known_edges_time": statistics.median(thirds)}
