"""Passes the complex inputs of `execute` as real ones, in the way that ComplexLowering takes them."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from tsfuser._C import ir
from tsfuser.definition.values import DataType, require

# The name, the sizes (None for a number that is passed by value), the contiguity and the type of an input.
Declaration = tuple[str, list[int] | None, list[bool | None], ir.DataType]


@dataclass(frozen=True)
class ComplexInput:
    place: int
    name: str
    dtype: DataType
    rank: int | None  # None for a scalar
    is_by_value: bool
    is_written: bool

    def parts(self, value: Any) -> list[Any]:
        """A tensor of pairs, or two numbers."""
        subject = f"input {self.place} ({self.name})"
        if self.rank is None:
            require(isinstance(value, numbers.Complex), f"{subject} must be a number, not {type(value).__name__}")
            return [complex(value).real, complex(value).imag]
        fits = isinstance(value, torch.Tensor) and (value.dtype, value.dim()) == (self.dtype.value, self.rank)
        require(fits, f"{subject} must be a tensor of rank {self.rank} and type {self.dtype!r}")
        is_lazy = value.is_conj() or value.is_neg()
        require(not (is_lazy and self.is_written), f"{subject} is conjugated or negated lazily, and cannot be updated")
        pairs = torch.view_as_real(value.detach().resolve_conj().resolve_neg())
        return list(pairs) if self.is_by_value else [pairs]


def declare_as_real(declarations: list[Declaration], complex_inputs: list[ComplexInput]) -> list[Declaration]:
    """`declarations` have the type of the parts already."""
    reals = list(declarations)
    for each in complex_inputs:
        name, sizes, contiguity, dtype = declarations[each.place]
        if sizes is None:
            reals.append((f"{name}_imag", None, [], dtype))
        else:
            reals[each.place] = name, [*sizes, 2], [*contiguity, True], dtype
    return reals


def pass_as_real(inputs: Iterable[Any], declared: int, complex_inputs: list[ComplexInput]) -> list[Any]:
    reals = list(inputs)
    require(len(reals) == declared, f"the definition takes {declared} inputs, not {len(reals)}")
    for each in complex_inputs:
        reals[each.place], *imaginary = each.parts(reals[each.place])
        reals += imaginary
    return reals
