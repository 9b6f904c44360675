"""Builds the steps that take or give complex numbers, out of those for their two parts."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tsfuser._C import ir
from tsfuser.definition.complex_numbers import COMPLEX_FORMS, COMPLEX_OPS, Complex, as_complex, from_parts
from tsfuser.definition.lowering import Lowering, View, promoted
from tsfuser.definition.scalars import HostScalar
from tsfuser.definition.values import DataType, is_complex, part_type, require

# The steps that treat both parts of their first operand alike.
_MOVES = {"broadcast", "broadcast_in_dim", "gather", "index_select", "permute", "reshape", "slice", "squeeze"}


def _has_complex(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_complex, value))
    return isinstance(value, Complex) or (isinstance(value, DataType) and is_complex(value))


def _split(pairs: View) -> tuple[View, View]:
    last = len(pairs.sizes) - 1
    real, imag = (ir.squeeze(ir.slice(pairs, last, k, k + 1, 1), [last]) for k in (0, 1))
    return real, imag


def _pair_up(z: Complex) -> View:
    parts = promoted(z.real, z.imag)
    rank = len(parts[0].sizes)
    return ir.cat([ir.broadcast(part, [False] * rank + [True]) for part in parts], rank)


class ComplexLowering:
    """Leaves the steps on real numbers to Lowering.

    A complex input or output is a real tensor with a further last axis of size 2. A complex number that is passed by
    value is its real part, and the imaginary parts of all such follow the `declared` inputs.
    """

    def __init__(self, builder: ir.Builder, declared: int) -> None:
        self._builder = builder
        self._real = Lowering(builder)
        self._next_input = declared
        self.returns_complex: list[bool] = []  # for each tensor that is returned

    def step(self, call: str) -> Callable[..., Any]:
        return partial(self._build, call)

    def _build(self, call: str, /, *operands: Any, **options: Any) -> Any:
        name = call.rpartition(".")[2]
        if name in COMPLEX_OPS:
            return COMPLEX_OPS[name](*operands)
        if name in ("add_output", "view_as_complex", "view_as_real"):
            return getattr(self, name)(*operands, **options)
        if not _has_complex([*operands, *options.values()]):
            return self._real.step(call)(*operands, **options)
        if name in COMPLEX_FORMS:
            return COMPLEX_FORMS[name](*operands)
        if name in _MOVES and not _has_complex([*operands[1:], *options.values()]):
            return operands[0].map(lambda part: self._real.step(call)(part, *operands[1:], **options))
        require(hasattr(self, name), "it takes no complex numbers")
        return getattr(self, name)(*operands, **options)

    # Inputs and outputs

    def _next_imaginary_part(self) -> View:
        self._next_input += 1
        return self._builder.input(self._next_input - 1)

    def define_tensor(self, is_cpu: bool, **_: Any) -> Complex:
        first = self._real.define_tensor()
        return Complex(first, self._next_imaginary_part()) if is_cpu else Complex(*_split(first), input=first)

    def define_scalar(self, dtype: DataType) -> Complex:
        return Complex(self._real.define_scalar(part_type(dtype)), HostScalar(self._next_imaginary_part()))

    def define_constant(self, value: Complex) -> Complex:
        return value

    def add_output(self, output: Any, alias_input: Any = None, stride_order: list[int] | None = None) -> None:
        if isinstance(alias_input, Complex):
            require(alias_input.input is not None, "an input that is passed by value cannot be updated")
            self._real.add_output(_pair_up(as_complex(output)), alias_input.input)
        elif alias_input is not None:
            require(not isinstance(output, Complex), "a real input cannot hold complex numbers")
            self._real.add_output(output, alias_input)
        else:
            self.returns_complex.append(isinstance(output, Complex))
            if isinstance(output, Complex):
                output, stride_order = _pair_up(output), stride_order and [*(p + 1 for p in stride_order), 0]
            self._real.add_output(output, None, stride_order)

    # Conversions

    def cast(self, arg: Any, dtype: DataType) -> Any:
        """As in PyTorch, a real type drops the imaginary part."""
        if is_complex(dtype):
            return as_complex(arg).map(lambda part: self._real.cast(part, part_type(dtype)))
        return COMPLEX_FORMS["ne"](arg, 0) if dtype is DataType.Bool else self._real.cast(arg.real, dtype)

    def view_as_real(self, arg: Any) -> View:
        require(isinstance(arg, Complex), "the tensor is real")
        return _pair_up(arg)

    def view_as_complex(self, arg: Any) -> Complex:
        require(isinstance(arg, View) and arg.sizes[-1].equals(2), "the last axis does not hold pairs of reals")
        return from_parts(*_split(arg))

    # Other ops

    def sum(self, arg: Any, dtype: DataType, **options: Any) -> Any:
        add_up = partial(self._real.step("sum"), **options)
        if dtype is not DataType.Null:
            arg = self.cast(arg, dtype)
        return arg.map(partial(add_up, dtype=DataType.Null)) if isinstance(arg, Complex) else add_up(arg, dtype=dtype)

    def pad(self, arg: Any, pad_widths: list[Any], value: Any) -> Complex:
        require(isinstance(arg, Complex), "a real tensor cannot hold complex numbers")
        fill = Complex(None, None) if value is None else as_complex(value)
        return Complex(self._real.pad(arg.real, pad_widths, fill.real), self._real.pad(arg.imag, pad_widths, fill.imag))

    def cat(self, tensors: list[Any], dim: int) -> Complex:
        parts = [as_complex(tensor) for tensor in tensors]
        return Complex(self._real.cat([z.real for z in parts], dim), self._real.cat([z.imag for z in parts], dim))

    def tensor_sizes(self, arg: Complex) -> list[HostScalar]:
        return self._real.tensor_sizes(arg.real)

    def full(self, size: list[Any], value: Any, dtype: DataType) -> Complex:
        require(is_complex(dtype), "a real tensor cannot hold complex numbers")
        return as_complex(value).map(lambda part: self._real.full(size, part, part_type(dtype)))
