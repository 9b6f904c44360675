"""Elementwise ops on complex numbers, as arithmetic on their two parts. Kernels know only real numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tsfuser._C import ir
from tsfuser.definition.lowering import View, apply
from tsfuser.definition.scalars import arguments_of
from tsfuser.definition.values import require

_add, _sub, _mul, _div, _where = (partial(apply, name) for name in ("add", "sub", "mul", "div", "where"))


@dataclass(frozen=True, eq=False)
class Complex:
    """Two scalars, or two tensors of the same sizes and type."""

    real: Any
    imag: Any
    input: View | None = None  # the input that holds the pairs, if it is one

    def map(self, function: Callable[[Any], Any]) -> "Complex":
        return Complex(function(self.real), function(self.imag))


def as_complex(value: Any) -> Complex:
    if isinstance(value, Complex):
        return value
    return Complex(value, ir.expand(ir.convert(0, value.dtype), value.sizes) if isinstance(value, View) else 0)


def _by_parts(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Complex]:
    def combine(first: Any, second: Any) -> Complex:
        z, w = as_complex(first), as_complex(second)
        return Complex(function(z.real, w.real), function(z.imag, w.imag))

    return combine


def _multiply(z: Any, w: Any) -> Any:
    """A real factor has no imaginary part, which spares arithmetic on zeros."""
    if isinstance(z, Complex) and isinstance(w, Complex):
        real = _sub(_mul(z.real, w.real), _mul(z.imag, w.imag))
        return Complex(real, _add(_mul(z.real, w.imag), _mul(z.imag, w.real)))
    scale, other = (w, z) if isinstance(z, Complex) else (z, w)
    return other.map(partial(_mul, scale)) if isinstance(other, Complex) else _mul(scale, other)


def _divide(z: Any, w: Any) -> Complex:
    """The divisor is scaled to a magnitude near 1 first, so that its square neither overflows nor underflows."""
    if not isinstance(w, Complex):
        return as_complex(z).map(lambda part: _div(part, w))
    if isinstance(w.real, View) and ir.result_type(arguments_of([as_complex(z).real, w.real])) == ir.DataType.Double:
        w = w.map(lambda part: ir.convert(part, ir.DataType.Double))
    scale = apply("maximum", apply("abs", w.real), apply("abs", w.imag))
    scaled = w.map(lambda part: _where(apply("isinf", part), apply("sign", part), _div(part, scale)))
    # With a divisor of 0, each part of the dividend is divided by 0.
    is_zero = apply("eq", scale, 0)
    unit = Complex(_where(is_zero, 1, scaled.real), _where(is_zero, 0, scaled.imag))
    norm = _add(_mul(unit.real, unit.real), _mul(unit.imag, unit.imag))
    return _divide(_multiply(z, _divide(_conjugate(unit), norm)), scale)


def _conjugate(z: Any) -> Any:
    return Complex(z.real, apply("neg", z.imag)) if isinstance(z, Complex) else apply("set", z)


def _phase(z: Any) -> Any:
    # Adding 0 makes a real -0.0 positive, whose phase is 0 in PyTorch.
    return apply("atan2", z.imag, z.real) if isinstance(z, Complex) else apply("atan2", 0, _add(z, 0))


def _imaginary_part(z: Any) -> Any:
    require(isinstance(z, Complex), "a real number has no imaginary part")
    return apply("set", z.imag)


def from_parts(real: Any, imag: Any) -> Complex:
    require(not any(isinstance(part, Complex) for part in (real, imag)), "the operands must be real")
    # A choice promotes and broadcasts its two sides, and changes no bit.
    z = Complex(_where(True, real, imag), _where(True, imag, real))
    is_wide = not isinstance(z.real, View) or z.real.dtype in (ir.DataType.Float, ir.DataType.Double)
    require(is_wide, "the parts of a complex tensor are Float or Double")
    return z


def _from_polar(magnitude: Any, phase: Any) -> Complex:
    both = from_parts(magnitude, phase)
    return Complex(_mul(both.real, apply("cos", both.imag)), _mul(both.real, apply("sin", both.imag)))


def _choose(condition: Any, z: Any, w: Any) -> Complex:
    require(not isinstance(condition, Complex), "the condition must be real")
    return _by_parts(partial(_where, condition))(z, w)


def _test(name: str, junction: str) -> Callable[..., Any]:
    """The op that applies the test `name` to each part, and joins the two answers."""

    def test(*operands: Any) -> Any:
        numbers = [as_complex(operand) for operand in operands]
        return apply(junction, apply(name, *(z.real for z in numbers)), apply(name, *(z.imag for z in numbers)))

    return test


# The ops that have no other form for real operands.
COMPLEX_OPS: dict[str, Callable[..., Any]] = {
    "angle": _phase,
    "complex": from_parts,
    "conj": _conjugate,
    "imag": _imaginary_part,
    "polar": _from_polar,
}

# The form of each other op, for when one of its operands is complex.
COMPLEX_FORMS: dict[str, Callable[..., Any]] = {
    "abs": lambda z: apply("hypot", z.real, z.imag),
    "add": _by_parts(_add),
    "add_alpha": lambda z, w, alpha: _by_parts(_add)(z, _multiply(w, alpha)),
    "div": _divide,
    "eq": _test("eq", "logical_and"),
    "exp": lambda z: _from_polar(apply("exp", z.real), z.imag),
    "isfinite": _test("isfinite", "logical_and"),
    "isinf": _test("isinf", "logical_or"),
    "isnan": _test("isnan", "logical_or"),
    "isreal": lambda z: apply("eq", z.imag, 0),
    "mul": _multiply,
    "ne": _test("ne", "logical_or"),
    "neg": lambda z: z.map(partial(apply, "neg")),
    "real": lambda z: apply("set", z.real),
    "reciprocal": partial(_divide, 1),
    "set": lambda z: z.map(partial(apply, "set")),
    "sub": _by_parts(_sub),
    "sub_alpha": lambda z, w, alpha: _by_parts(_sub)(z, _multiply(w, alpha)),
    "truediv": _divide,
    "where": _choose,
}
