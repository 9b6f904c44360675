"""The tensors and scalars of a definition. Their operators and methods are short ways to call `fd.ops`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tsfuser.definition.arguments import without_numpy
from tsfuser.definition.values import DefinitionError, Number

# The ops that are no methods of a tensor. `where` is one because in PyTorch `t.where` takes `t` as a value, while the
# op's first operand is the condition. The others take no tensor first.
_NOT_METHODS = {"where", "cat", "full", "iota", "uniform", "normal"}


def _unary(op: str) -> Callable[["Handle"], Any]:
    return lambda self: getattr(self.owner.ops, op)(self)


def _binary(op: str) -> tuple[Callable[["Handle", Any], Any], Callable[["Handle", Any], Any]]:
    """The operator's method, and the one for a handle on its right."""
    return (
        lambda self, other: getattr(self.owner.ops, op)(self, other),
        lambda self, other: getattr(self.owner.ops, op)(other, self),
    )


def _ordering(op: str) -> Callable[["Handle", Any], Any]:
    return lambda self, other: replace(getattr(self.owner.ops, op)(self, other), truth=None)


@dataclass(frozen=True, eq=False, repr=False)
class Handle:
    """Stands for a result of one step of a definition."""

    owner: Any  # the Recorder of that step
    index: int
    # What `bool` gives, or None if it raises. The elements are not known until the definition runs.
    truth: bool | None = field(default=True, kw_only=True)

    __array_ufunc__ = None  # so that numpy leaves `np.float32(2) * t` to __rmul__

    __abs__ = _unary("abs")
    __neg__ = _unary("neg")
    __invert__ = _unary("bitwise_not")
    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("div")
    __mod__, __rmod__ = _binary("mod")
    __pow__, __rpow__ = _binary("pow")
    __and__, __rand__ = _binary("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__ = _binary("bitwise_left_shift")
    __rshift__, __rrshift__ = _binary("bitwise_right_shift")
    __lt__ = _ordering("lt")
    __le__ = _ordering("le")
    __gt__ = _ordering("gt")
    __ge__ = _ordering("ge")

    # Python also uses these two to look for a handle in a list. So they record a step only where they can, and `bool`
    # of their result tells whether the two handles are the same one.

    def __eq__(self, other: object) -> Any:
        if not self._can_record(other):
            return NotImplemented
        return replace(self.owner.ops.eq(self, other), truth=self is other)

    def __ne__(self, other: object) -> Any:
        if not self._can_record(other):
            return NotImplemented
        return replace(self.owner.ops.ne(self, other), truth=self is not other)

    __hash__ = object.__hash__

    def _can_record(self, other: object) -> bool:
        is_operand = (
            other.owner is self.owner if isinstance(other, Handle) else isinstance(without_numpy(other), Number)
        )
        return is_operand and not self.owner.is_defined

    def __bool__(self) -> bool:
        if self.truth is None:
            raise DefinitionError(f"Python cannot branch on {self!r}, which has no value yet. Use fd.ops.where")
        return self.truth


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Handle):
    """`t.op(...)` is `fd.ops.op(t, ...)`."""

    ndim: int

    @property
    def shape(self) -> list["Scalar"]:
        sizes: list[Scalar] = self.owner.ops.tensor_sizes(self)
        return sizes

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name in _NOT_METHODS or not hasattr(self.owner.ops, name):
            raise AttributeError(f"a tensor of a definition has no attribute {name!r}. Its ops are those of fd.ops")
        return partial(getattr(self.owner.ops, name), self)

    def __repr__(self) -> str:
        return f"T{self.index}"


@dataclass(frozen=True, eq=False, repr=False)
class Scalar(Handle):
    def __repr__(self) -> str:
        return f"S{self.index}"


Operand = Tensor | Scalar | Number
Size = Scalar | int
