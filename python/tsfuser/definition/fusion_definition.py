"""The definition itself: its inputs, its outputs and its life."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from tsfuser import _C
from tsfuser.definition.arguments import accepts_numpy_arguments
from tsfuser.definition.cache import FusionCache
from tsfuser.definition.handles import Scalar, Tensor
from tsfuser.definition.layouts import Flags, Layout
from tsfuser.definition.operators import Operators, rank_of
from tsfuser.definition.program import Program
from tsfuser.definition.scheduling import SchedOperators
from tsfuser.definition.steps import Recorder
from tsfuser.definition.values import AnyType, DataType, Number, is_complex, kernel_type, require
from tsfuser.explanation import Kernel

MAX_TENSOR_INPUTS = 128
MAX_SCALAR_INPUTS = 128


def _one_of(**spellings: Any) -> Any:
    """The argument that was given under one of these names, or None."""
    given = {name: value for name, value in spellings.items() if value is not None}
    require(len(given) <= 1, f"define_tensor takes only one of {' and '.join(given)}")
    return next(iter(given.values()), None)


class FusionDefinition:
    """A fusion, written in a `with` block or in the methods `definition` and `schedule` of a subclass.

    with FusionDefinition() as fd:
        x = fd.from_pytorch(example)
        fd.add_output(fd.ops.sum(fd.ops.exp(x), [-1]))
    (total,) = fd.execute([example])
    """

    Operators = Operators
    SchedOperators = SchedOperators

    def __init__(self, id: int | None = None, max_length: int = 1024) -> None:
        """`id` is that of an earlier definition, to use again. `max_length` limits the number of steps."""
        self._recorder = Recorder(max_length)
        self.ops = self._recorder.ops = Operators(self._recorder)
        self.sched = SchedOperators(self._recorder)
        self._inputs: dict[str, list[Any]] = {"define_tensor": [], "define_scalar": []}
        self._lock = threading.Lock()
        self._program: Program | None = None
        self._unscheduled: Program | None = None
        self._latest: Program | None = None
        if id is not None:
            self._program = FusionCache.get().numbered(id)
            self._recorder.steps = self._program.steps
            self._recorder.is_defined = self._recorder.has_run = True

    def __enter__(self) -> "FusionDefinition":
        require(not self._recorder.is_defined, "the definition is complete, so nothing can be added to it")
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._recorder.is_defined = True
        if error_type is None:
            self._program = FusionCache.get().program(self._recorder.steps)

    def definition(self) -> None:
        """A subclass may write the fusion here. It is called by the first `execute`."""

    def schedule(self) -> None:
        """A subclass may call `self.sched` here. It is called by the first `execute`."""

    def id(self) -> int | None:
        """The same for equal definitions; None until this one is complete."""
        return None if self._program is None else self._program.number

    # Inputs and outputs

    @accepts_numpy_arguments
    def define_tensor(
        self,
        symbolic_sizes: Sequence[int] | int | None = None,
        contiguous: Flags | Sequence[int] | bool | AnyType | None = None,
        dtype: AnyType = DataType.Float,
        is_cpu: bool = False,
        *,
        contiguity: Flags | bool | None = None,
        shape: Sequence[int] | None = None,
        sizes: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        static_sizes: bool = False,
        ndims: int | None = None,
    ) -> Tensor:
        """Declares the next input, by `symbolic_sizes` and `contiguous`, by `sizes` and `strides`, or by `ndims`.

        A symbolic size is -1 for any size, 1 for a broadcast, or a fixed size. `contiguous` is None on each broadcast,
        or leaves those out. `is_cpu` declares a 0-dim CPU tensor, which is passed by value.
        """
        extents = _one_of(symbolic_sizes=symbolic_sizes, shape=shape, sizes=sizes, ndims=ndims)
        require(extents is not None, "define_tensor needs symbolic_sizes, sizes or ndims")
        flags = _one_of(contiguous=contiguous, contiguity=contiguity, strides=strides)
        if isinstance(flags, AnyType):  # define_tensor(ndims, dtype)
            dtype, flags = flags, None
        extents = [-1] * extents if isinstance(extents, int) else list(extents)
        # Given by place, strides are told from flags by being ints beside real sizes.
        are_ints = isinstance(flags, Sequence) and len(flags) > 0 and all(type(flag) is int for flag in flags)
        if strides is not None or (are_ints and -1 not in extents):
            layout = Layout.from_strides(extents, flags, static_sizes)
        else:
            layout = Layout.from_flags(extents, flags)
        require(not (is_cpu and extents), "only a tensor of rank 0 can be passed from the CPU with is_cpu=True")
        options = layout.arguments() | {"dtype": kernel_type(dtype), "is_cpu": is_cpu}
        tensor: Tensor = self._add_input("define_tensor", MAX_TENSOR_INPUTS, len(extents), options)
        return tensor

    @accepts_numpy_arguments
    def from_pytorch(self, tensor: torch.Tensor, static_sizes: bool = False) -> Tensor:
        """Declares the next input as one like `tensor`: its rank, dtype, broadcasts and contiguity."""
        is_cpu = tensor.is_cpu and not _C.is_emulating()
        fits = tensor.is_cuda or (tensor.is_cpu and not (is_cpu and tensor.dim()))
        require(fits, f"the tensor is on {tensor.device}. Kernels run on CUDA, or with TSFUSER_EMULATE=1 on the CPU")
        return self.define_tensor(
            sizes=tensor.shape, strides=tensor.stride(), dtype=tensor.dtype, is_cpu=is_cpu, static_sizes=static_sizes
        )

    @accepts_numpy_arguments
    def define_scalar(self, value: Number | AnyType | None = None, dtype: AnyType | None = None) -> Scalar:
        """Declares the next input as a number, a Double by default. Given a `value`, it is `define_constant`."""
        if isinstance(value, Number):
            return self.define_constant(value, dtype)
        options = {"dtype": kernel_type(next((t for t in (value, dtype) if t is not None), DataType.Double))}
        scalar: Scalar = self._add_input("define_scalar", MAX_SCALAR_INPUTS, None, options)
        return scalar

    @accepts_numpy_arguments
    def define_constant(self, val: Number, dtype: AnyType | None = None) -> Scalar:
        require(
            isinstance(val, Number), f"a constant is a bool, an int, a float or a complex, not a {type(val).__name__}"
        )
        if dtype is not None and dtype is not DataType.Null:
            fits = is_complex(kernel_type(dtype)) or not isinstance(val, complex)
            require(fits, f"the constant {val} does not have the type {dtype!r}")
            val = torch.tensor(val, dtype=kernel_type(dtype).value).item()
        (scalar,) = self._recorder.record("define_constant", [None], val).results
        assert isinstance(scalar, Scalar)
        return scalar

    def _add_input(self, call: str, limit: int, rank: int | None, options: dict[str, Any]) -> Any:
        declared = self._inputs[call]
        require(len(declared) < limit, f"a definition takes at most {limit} {call.removeprefix('define_')} inputs")
        declared += self._recorder.record(call, [rank], **options).results
        return declared[-1]

    @accepts_numpy_arguments
    def add_output(
        self,
        output: Tensor | Scalar,
        alias_input: Tensor | Sequence[int] | None = None,
        stride_order: Sequence[int] | None = None,
    ) -> None:
        """Returns `output` from `execute`, or with `alias_input` writes it to that input instead.

        `stride_order` gives each axis its place in memory, with 0 the innermost. The default is row-major.
        """
        require(isinstance(output, Tensor | Scalar), f"an output is a value of the definition, not {output!r}")
        if isinstance(alias_input, Sequence):
            alias_input, stride_order = None, alias_input
        order = [] if stride_order is None else list(stride_order)
        options: dict[str, Any] = {}
        if alias_input is not None:
            is_input = any(alias_input is declared for declared in self._inputs["define_tensor"])
            require(is_input, f"{alias_input!r} is not an input tensor")
            require(not order, "an output that is written to an input has that input's strides")
            options["alias_input"] = alias_input
        elif order:
            axes = list(range(rank_of(output) if isinstance(output, Tensor) else 0))
            require(sorted(order) == axes, f"stride_order {order} is not an order of {axes}")
            options["stride_order"] = order
        self._recorder.record("add_output", [], output, **options)

    # Running

    def execute(self, inputs: Iterable[Any], *, override_user_schedule: bool = False) -> list[torch.Tensor]:
        """Runs the fusion on a tensor or number for each input, in order. No gradients are recorded."""
        require(not isinstance(inputs, torch.Tensor), "execute takes a list of inputs, not a tensor")
        program = self._program if self._recorder.has_run else None
        self._latest = program = program or self._finish()
        if override_user_schedule:
            steps = (step for step in program.steps if not step.schedules)
            self._latest = program = self._unscheduled = self._unscheduled or FusionCache.get().program(list(steps))
        return program.run(inputs)

    def _finish(self) -> Program:
        with self._lock:
            recorder = self._recorder
            if not recorder.has_run:
                require(self._program or not recorder.is_defined, "the definition's `with` block ended in an error")
                if not recorder.is_defined:
                    self.definition()
                    recorder.is_defined = True
                self.schedule()
            if self._program is None or len(self._program.steps) != len(recorder.steps):
                self._program = FusionCache.get().program(recorder.steps)
            recorder.has_run = True
            return self._program

    def _executed(self) -> Program:
        require(self._latest, "the definition has not been executed")
        assert self._latest is not None
        return self._latest

    def last_kernels(self) -> list[Kernel]:
        """The launches of the latest `execute` of this definition, or of an equal one."""
        return self._executed().kernels()

    def last_cuda_code(self) -> str:
        return "\n".join(kernel.source for kernel in self.last_kernels())

    def fusion_ir(self) -> str:
        """The IR that was built last, with the hand schedule if there is one."""
        return self._executed().ir_builder.latest_ir

    def __repr__(self) -> str:
        """Python that defines a function, which writes this definition into the FusionDefinition that it is given."""
        body = "".join(f"    {step}\n" for step in self._recorder.steps) or "    pass\n"
        names = ", ".join(name for name in ("DataType", "MemoryType", "ParallelType") if f"{name}." in body)
        imports = "from tsfuser import FusionDefinition" + f", {names}" * bool(names)
        return f"{imports}\ndef nvfuser_fusion_id{self.id() or 0}(fd: FusionDefinition) -> None:\n{body}"
