"""One served model under one backend, in a worker."""

from typing import Any

import torch
from harness.compiling import COMPILERS, compiled
from harness.timing import Step
from suite import Inputs
from torch import Tensor
from torch.utils._pytree import tree_map_only

from applications.serving.models import FLOAT32_TOLERANCE, WORKLOADS
from applications.subject import Subject

TF32_TOLERANCE = 0.2  # TF32 rounds 8,192 times as coarsely as float32


def copy_of(tree: Any) -> Any:
    """Tensors with the same strides."""
    return tree_map_only(Tensor, lambda t: t.new_empty_strided(t.shape, t.stride()).copy_(t), tree)


class Served(Subject):
    def __init__(self, tf32: bool, **who: str) -> None:
        super().__init__(**who)
        torch.set_grad_enabled(False)
        torch.backends.cudnn.allow_tf32 = tf32
        torch.manual_seed(0)
        work = WORKLOADS[self.model]
        if self.device == "cpu":
            self.tolerance = FLOAT32_TOLERANCE
        else:
            self.tolerance = TF32_TOLERANCE if tf32 and work.convolves_in_float32 else work.tolerance
        self.case = case = work.build(Inputs(self.device, tiny=self.device == "cpu"))
        self.original = copy_of(case.arguments)  # a call may change its arguments
        self.wanted = tree_map_only(Tensor, Tensor.cpu, case.checked(case.eager(*copy_of(self.original))))
        if self.backend == "eager":
            self.program = case.eager
        elif self.backend in COMPILERS:
            self.program = compiled(case.eager, self.backend)
        elif self.backend == "optimize":
            self.program = self.fuser.optimize(case.to_torchscript())
        else:
            self.program = case.to_torchscript()

    def arguments(self, size: str) -> tuple[Any, ...]:
        return self.case.arguments

    def step(self, size: str) -> Step:
        return lambda: self.program(*self.case.arguments)

    def results(self, size: str) -> Any:
        return self.case.checked(self.program(*copy_of(self.original)))

    def eager_results(self, size: str) -> Any:
        return self.wanted
