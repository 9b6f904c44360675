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
    def refuse(result: "Handle") -> bool:
        raise DefinitionError(f"Python cannot branch on {result!r}, which has no value yet. Use fd.ops.where")

    return lambda self, other: replace(getattr(self.owner.ops, op)(self, other), truth=refuse)


def _equality(op: str, when_same: bool) -> Callable[["Handle", object], Any]:
    """Python also uses == to look for a handle in a list, and then takes `bool` of the result.

    That tells whether the two handles are the same one, and takes the step back, since their sizes need not match.
    """

    def compare(self: "Handle", other: object) -> Any:
        is_ours = isinstance(other, Handle) and other.owner is self.owner
        if self.owner.is_defined or not (is_ours or isinstance(without_numpy(other), Number)):
            return NotImplemented

        def is_same(result: "Handle") -> bool:
            self.owner.retract(result)
            return (self is other) == when_same

        return replace(getattr(self.owner.ops, op)(self, other), truth=is_same)

    return compare


@dataclass(frozen=True, eq=False, repr=False)
class Handle:
    """Stands for a result of one step of a definition."""

    owner: Any  # the Recorder of that step
    index: int
    # What `bool` gives for the result of a comparison operator. Any other handle is true.
    truth: Callable[["Handle"], bool] | None = field(default=None, kw_only=True)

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
    __eq__ = _equality("eq", when_same=True)
    __ne__ = _equality("ne", when_same=False)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return self.truth is None or self.truth(self)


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
