"""A complete definition with its kernels."""

from collections.abc import Iterable
from typing import Any

import torch

from tsfuser._C import ir
from tsfuser.definition.complex_inputs import ComplexInput, Declaration, declare_as_real, pass_as_real
from tsfuser.definition.complex_lowering import ComplexLowering
from tsfuser.definition.complex_numbers import Complex
from tsfuser.definition.handles import Handle, Tensor
from tsfuser.definition.layouts import Layout
from tsfuser.definition.scalars import ir_type
from tsfuser.definition.steps import Step
from tsfuser.definition.values import DefinitionError, is_complex, part_type
from tsfuser.explanation import Kernel, kernel_of


def _inputs(steps: list[Step]) -> list[Step]:
    return [step for step in steps if step.call in ("define_tensor", "define_scalar")]


def _complex_inputs(steps: list[Step]) -> list[ComplexInput]:
    written = {step.options["alias_input"].index for step in steps if "alias_input" in step.options}
    found = []
    for place, step in enumerate(_inputs(steps)):
        handle, dtype = step.results[0], step.options["dtype"]
        if is_complex(dtype):
            rank = handle.ndim if isinstance(handle, Tensor) else None
            is_by_value = rank is None or step.options["is_cpu"]
            found.append(ComplexInput(place, repr(handle), dtype, rank, is_by_value, handle.index in written))
    return found


def _declaration(step: Step) -> Declaration:
    name, options = repr(step.results[0]), step.options
    dtype = ir_type(part_type(options["dtype"]))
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
        self.returns_complex: list[bool] = []  # for each result; it is the same for all inputs

    def __call__(self, builder: ir.Builder) -> None:
        lowering = ComplexLowering(builder, len(_inputs(self._steps)))
        values: dict[int, Any] = {}
        named: set[ir.TensorView] = set()

        def resolve(argument: Any) -> Any:
            if isinstance(argument, list):
                return [resolve(element) for element in argument]
            if isinstance(argument, complex):
                return Complex(argument.real, argument.imag)
            return values[argument.index] if isinstance(argument, Handle) else argument

        for step in self._steps:
            try:
                options = {name: resolve(value) for name, value in step.options.items()}
                built = lowering.step(step.call)(*map(resolve, step.operands), **options)
                for handle, value in zip(step.results, built if step.unpacks else [built], strict=False):
                    values[handle.index] = value
                    if isinstance(value, ir.TensorView) and value not in named:
                        value.set_name(repr(handle))
                        named.add(value)
                if not step.schedules:
                    builder.check_sizes()
            except (ValueError, TypeError) as error:
                cause = error if isinstance(error, ValueError) else "an argument has the wrong type"
                raise DefinitionError(f"in `{step}`: {cause}") from error
        self.latest_ir = builder.describe()
        self.returns_complex = lowering.returns_complex


class Program:
    def __init__(self, number: int, steps: list[Step]) -> None:
        self.number = number
        self.steps = steps
        self.ir_builder = IrBuilder(steps)
        self._declared = len(_inputs(steps))
        self._complex_inputs = _complex_inputs(steps)
        inputs = declare_as_real([_declaration(step) for step in _inputs(steps)], self._complex_inputs)
        self._executor = ir.Executor(inputs, any(step.schedules for step in steps), self.ir_builder)

    def run(self, inputs: Iterable[Any]) -> list[torch.Tensor]:
        if self._complex_inputs:
            inputs = pass_as_real(inputs, self._declared, self._complex_inputs)
        try:
            results = self._executor.run(inputs)
        except ValueError as error:
            raise DefinitionError(str(error)) from None
        returns_complex = self.ir_builder.returns_complex
        if True not in returns_complex:
            return results
        return [torch.view_as_complex(t) if pairs else t for t, pairs in zip(results, returns_complex, strict=True)]

    def kernels(self) -> list[Kernel]:
        return [kernel_of(launch) for launch in self._executor.kernels()]
