"""`fd.ops`: each method checks what it can, and records a step. Lowering has the method that builds the step."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tsfuser._C import ir
from tsfuser.definition.arguments import accepts_numpy
from tsfuser.definition.handles import Operand, Scalar, Size, Tensor
from tsfuser.definition.steps import Recorder
from tsfuser.definition.values import AnyType, DataType, Number, kernel_type, require

Class = TypeVar("Class")
Axes = Sequence[int] | int | None  # None, or an empty list, stands for all


def rank_of(tensor: Tensor) -> int:
    require(isinstance(tensor, Tensor), f"expected a tensor of the definition, not {type(tensor).__name__}")
    return tensor.ndim


def wrap_axes(axes: Sequence[int], rank: int) -> list[int]:
    require(all(-rank <= axis < rank for axis in axes), f"the axes {list(axes)} are out of range for rank {rank}")
    wrapped = [axis % rank for axis in axes]
    require(len(set(wrapped)) == len(wrapped), f"the axes {list(axes)} name one axis twice")
    return wrapped


def _reduced(arg: Tensor, axes: Axes, keepdim: bool) -> tuple[list[int], int]:
    """The axes to reduce, and the result's rank."""
    rank = rank_of(arg)
    require(axes is None or isinstance(axes, int | Sequence), f"axes are an int or a list of ints, not {axes!r}")
    listed = [axes] if isinstance(axes, int) else axes or range(rank)
    return wrap_axes(listed, rank), rank if keepdim else rank - len(listed)


def _elementwise(name: str, count: int) -> Callable[..., Any]:
    def method(self: "Operators", *operands: Operand) -> Any:
        require(len(operands) == count, f"fd.ops.{name} takes {count} operands, not {len(operands)}")
        require(all(operand is not None for operand in operands), f"fd.ops.{name} cannot take None")
        return self._broadcasting(name, *operands)

    method.__name__ = name
    return method


def _reduction(name: str) -> Callable[..., Tensor]:
    def method(
        self: "Operators",
        arg: Tensor,
        axes: Axes | AnyType = None,
        keepdim: bool = False,
        dtype: AnyType = DataType.Null,
        *,
        axis: int | None = None,
    ) -> Tensor:
        if isinstance(axes, AnyType):  # the overload for all axes takes the type second
            dtype, axes = axes, None
        reduced, rank = _reduced(arg, axes if axis is None else axis, keepdim)
        dtype = dtype if dtype is DataType.Null else kernel_type(dtype)
        return self._tensor(name, rank, arg, axes=reduced, keepdim=keepdim, dtype=dtype)

    method.__name__ = name
    return method


# The number of operands of each elementwise op. python/elementwise.cpp defines them.
ELEMENTWISE = ir.elementwise_arities()


def _with_elementwise_ops(operators: type[Class]) -> type[Class]:
    for name, count in ELEMENTWISE.items():
        setattr(operators, name, _elementwise(name, count))
    return operators


@accepts_numpy
@_with_elementwise_ops
class Operators:
    """The ops of a FusionDefinition. A Python number may stand wherever a Scalar may."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __getattr__(self, name: str) -> Callable[..., Any]:
        # This tells users which ops there are, and type checkers that the elementwise ones are added to the class.
        known = ", ".join(name for name in dir(type(self)) if not name.startswith("_"))
        raise AttributeError(f"fd.ops has no op {name!r}. It has: {known}")

    def _tensor(self, name: str, rank: int, /, *operands: Any, **options: Any) -> Tensor:
        result: Tensor = self._tensors(name, [rank], *operands, **options)[0]
        return result

    def _tensors(self, name: str, ranks: list[int], /, *operands: Any, **options: Any) -> Any:
        return self._recorder.record(f"ops.{name}", ranks, *operands, **options).results

    def _broadcasting(self, name: str, /, *operands: Operand | None, **options: Any) -> Any:
        rank = max((operand.ndim for operand in operands if isinstance(operand, Tensor)), default=None)
        return self._recorder.record(f"ops.{name}", [rank], *operands, **options).results[0]

    def cast(self, arg: Operand, dtype: AnyType) -> Any:
        return self._broadcasting("cast", arg, dtype=kernel_type(dtype))

    def clamp(self, arg: Operand, min: Operand | None = None, max: Operand | None = None) -> Any:
        return self._broadcasting("clamp", arg, min, max)

    rand_like = _elementwise("rand_like", 1)
    randn_like = _elementwise("randn_like", 1)

    angle = _elementwise("angle", 1)
    complex = _elementwise("complex", 2)
    conj = _elementwise("conj", 1)
    imag = _elementwise("imag", 1)
    polar = _elementwise("polar", 2)

    def view_as_real(self, arg: Tensor) -> Tensor:
        """The two parts of each element, along a further last axis."""
        return self._tensor("view_as_real", rank_of(arg) + 1, arg)

    def view_as_complex(self, arg: Tensor) -> Tensor:
        require(rank_of(arg) > 0, "view_as_complex needs a last axis of size 2")
        return self._tensor("view_as_complex", arg.ndim - 1, arg)

    sum = _reduction("sum")
    prod = _reduction("prod")
    max = _reduction("max")
    min = _reduction("min")

    def var(self, arg: Tensor, axes: Axes, correction: float = 1, keepdim: bool = False) -> Tensor:
        reduced, rank = _reduced(arg, axes, keepdim)
        return self._tensor("var", rank, arg, axes=reduced, correction=correction, keepdim=keepdim)

    def var_mean(self, arg: Tensor, axes: Axes, correction: float = 1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        reduced, rank = _reduced(arg, axes, keepdim)
        variance, mean = self._tensors(
            "var_mean", [rank] * 2, arg, axes=reduced, correction=correction, keepdim=keepdim
        )
        return variance, mean

    def batch_norm(
        self,
        arg: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        momentum: Scalar | Number,
        eps: Scalar | Number,
        training: bool,
        channels_last: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The output, and each channel's mean and inverse deviation. Training updates the running statistics."""
        per_channel = weight, bias, running_mean, running_var
        require(rank_of(arg) >= 2, "batch_norm needs a batch axis and a channel axis")
        require(all(t is None or rank_of(t) == 1 for t in per_channel), "batch_norm's parameters have rank 1")
        require((running_mean is None) == (running_var is None), "batch_norm takes both running statistics, or neither")
        require(training or running_mean is not None, "batch_norm needs running statistics unless it is training")
        options = {"training": training, "channels_last": channels_last}
        output, mean, scale = self._tensors("batch_norm", [arg.ndim, 1, 1], arg, *per_channel, momentum, eps, **options)
        return output, mean, scale

    def broadcast(self, arg: Tensor, is_broadcast_dim: Sequence[bool]) -> Tensor:
        kept = list(is_broadcast_dim).count(False)
        require(kept == rank_of(arg), f"is_broadcast_dim needs one False for each of the {arg.ndim} axes of {arg!r}")
        return self._tensor("broadcast", len(is_broadcast_dim), arg, is_broadcast_dim=is_broadcast_dim)

    def broadcast_in_dim(self, arg: Tensor, output_shape: Sequence[Size], broadcast_dims: Sequence[int]) -> Tensor:
        """Axis k of `arg` becomes axis broadcast_dims[k]. A size of -1 stays as it is."""
        dims = wrap_axes(broadcast_dims, len(output_shape))
        fits = len(dims) == rank_of(arg) and dims == sorted(dims)
        require(fits, f"broadcast_dims needs a place for each of the {arg.ndim} axes of {arg!r}, in rising order")
        return self._tensor("broadcast_in_dim", len(output_shape), arg, output_shape=output_shape, broadcast_dims=dims)

    def reshape(self, arg: Tensor, original_shape: Sequence[Size], new_shape: Sequence[Size]) -> Tensor:
        require(len(original_shape) == rank_of(arg), f"original_shape needs {arg.ndim} sizes for {arg!r}")
        return self._tensor("reshape", len(new_shape), arg, original_shape=original_shape, new_shape=new_shape)

    view = reshape

    def squeeze(self, arg: Tensor, original_shape: Sequence[Size], dims: Sequence[int] | int) -> Tensor:
        require(len(original_shape) == rank_of(arg), f"original_shape needs {arg.ndim} sizes for {arg!r}")
        dims = wrap_axes([dims] if isinstance(dims, int) else dims, arg.ndim)
        return self._tensor("squeeze", arg.ndim - len(dims), arg, original_shape=original_shape, dims=dims)

    def permute(self, arg: Tensor, dims: Sequence[int]) -> Tensor:
        require(len(dims) == rank_of(arg), f"permute needs each of the {arg.ndim} axes of {arg!r}")
        return self._tensor("permute", arg.ndim, arg, dims=wrap_axes(dims, arg.ndim))

    def slice(
        self,
        arg: Tensor,
        start_indices: Sequence[Size],
        end_indices: Sequence[Size],
        strides: Sequence[int] | None = None,
    ) -> Tensor:
        strides = [1] * rank_of(arg) if strides is None else strides
        fits = len(start_indices) == len(end_indices) == len(strides) == rank_of(arg)
        require(fits, f"slice needs a start, an end and a stride for each of the {arg.ndim} axes of {arg!r}")
        require(all(stride > 0 for stride in strides), f"a slice's strides are positive, not {list(strides)}")
        bounds = {"start_indices": start_indices, "end_indices": end_indices}
        return self._tensor("slice", arg.ndim, arg, **bounds, strides=strides)

    def pad(self, arg: Tensor, pad_widths: Sequence[Size], value: Scalar | Number | None = None) -> Tensor:
        """The widths are (before, after) pairs from the last axis back."""
        fits = len(pad_widths) % 2 == 0 and len(pad_widths) <= 2 * rank_of(arg)
        require(fits, f"pad_widths holds a pair for each of at most {arg.ndim} axes, but has {len(pad_widths)} widths")
        return self._tensor("pad", arg.ndim, arg, pad_widths=pad_widths, value=value)

    def cat(self, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
        require(len({rank_of(tensor) for tensor in tensors}) == 1, "cat needs one or more tensors of one rank")
        return self._tensor("cat", tensors[0].ndim, tensors, dim=wrap_axes([dim], tensors[0].ndim)[0])

    def index_select(self, arg: Tensor, index: Tensor, dim: int) -> Tensor:
        """An index of rank 0 counts as a list of one, so the axis stays."""
        require(rank_of(index) <= 1, f"index_select needs an index of rank 0 or 1, not {index.ndim}")
        return self._tensor("index_select", rank_of(arg), arg, index, dim=wrap_axes([dim], arg.ndim)[0])

    def gather(self, arg1: Tensor, index: Tensor, dim: int) -> Tensor:
        """The result has the shape of `index`. One of rank 0 takes one element of a vector."""
        fits = rank_of(arg1) == max(rank_of(index), 1)
        require(fits, f"gather needs an index of rank {arg1.ndim}, not {index.ndim}")
        return self._tensor("gather", index.ndim, arg1, index, dim=wrap_axes([dim], arg1.ndim)[0])

    take_along_axis = gather

    def tensor_sizes(self, arg: Tensor) -> list[Any]:
        """A Scalar for each axis."""
        return list(self._recorder.record_sequence("ops.tensor_sizes", [None] * rank_of(arg), arg).results)

    def full(self, size: Sequence[Size], arg: Scalar | Number, dtype: AnyType) -> Tensor:
        return self._tensor("full", len(size), size, arg, dtype=kernel_type(dtype))

    def iota(
        self,
        length: Size,
        start: Scalar | Number | None = None,
        step: Scalar | Number | None = None,
        dtype: AnyType = DataType.Int,
    ) -> Tensor:
        return self._tensor("iota", 1, length, start, step, dtype=kernel_type(dtype))

    def uniform(
        self, minval: Scalar | Number, maxval: Scalar | Number, shape: Sequence[Size], dtype: AnyType = DataType.Float
    ) -> Tensor:
        return self._tensor("uniform", len(shape), minval, maxval, shape, dtype=kernel_type(dtype))

    def normal(
        self, mean: Scalar | Number, std: Scalar | Number, shape: Sequence[Size], dtype: AnyType = DataType.Float
    ) -> Tensor:
        return self._tensor("normal", len(shape), mean, std, shape, dtype=kernel_type(dtype))
