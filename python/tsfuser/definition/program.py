"""A complete definition with its kernels."""

from collections.abc import Iterable
from typing import Any

import torch

from tsfuser._C import ir
from tsfuser.definition.handles import Handle, Tensor
from tsfuser.definition.layouts import Layout
from tsfuser.definition.lowering import Lowering
from tsfuser.definition.scalars import ir_type
from tsfuser.definition.steps import Step
from tsfuser.definition.values import DefinitionError
from tsfuser.explanation import Kernel, kernel_of


def _declaration(step: Step) -> tuple[str, list[int] | None, list[bool | None], ir.DataType]:
    name, options = repr(step.results[0]), step.options
    dtype = ir_type(options["dtype"])
    if step.call == "define_scalar" or options["is_cpu"]:
        return name, None, [], dtype
    if "strides" in options:
        layout = Layout.from_strides(options["sizes"], options["strides"], options["static_sizes"])
    else:
        layout = Layout(options["symbolic_sizes"], options["contiguous"])
    return name, layout.sizes, layout.contiguity, dtype


class IrBuilder:
    """Builds the IR of the steps over the inputs at hand. It runs once for each kind of inputs."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = sorted(steps, key=lambda step: step.schedules)  # a schedule sees the whole Fusion
        self.latest_ir = ""

    def __call__(self, builder: ir.Builder) -> None:
        lowering = Lowering(builder)
        values: dict[int, Any] = {}
        named: set[ir.TensorView] = set()

        def resolve(argument: Any) -> Any:
            if isinstance(argument, list):
                return [resolve(element) for element in argument]
            return values[argument.index] if isinstance(argument, Handle) else argument

        for step in self._steps:
            try:
                options = {name: resolve(value) for name, value in step.options.items()}
                built = lowering.step(step.call)(*map(resolve, step.operands), **options)
                for handle, value in zip(step.results, built if step.unpacks else [built], strict=False):
                    values[handle.index] = value
                    if isinstance(handle, Tensor) and value not in named:
                        value.set_name(repr(handle))
                        named.add(value)
                if not step.schedules:
                    builder.check_sizes()
            except (ValueError, TypeError) as error:
                cause = error if isinstance(error, ValueError) else "an argument has the wrong type"
                raise DefinitionError(f"in `{step}`: {cause}") from error
        self.latest_ir = builder.describe()


class Program:
    def __init__(self, number: int, steps: list[Step]) -> None:
        self.number = number
        self.steps = steps
        self.ir_builder = IrBuilder(steps)
        inputs = [_declaration(step) for step in steps if step.call in ("define_tensor", "define_scalar")]
        self._executor = ir.Executor(inputs, any(step.schedules for step in steps), self.ir_builder)

    def run(self, inputs: Iterable[Any]) -> list[torch.Tensor]:
        try:
            return self._executor.run(inputs)
        except ValueError as error:
            raise DefinitionError(str(error)) from None

    def kernels(self) -> list[Kernel]:
        return [kernel_of(launch) for launch in self._executor.kernels()]
