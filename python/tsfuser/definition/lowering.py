"""Builds the IR of each step. A method here has the name and the arguments of the one that recorded the step."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from tsfuser._C import ir
from tsfuser.definition.scalars import HostScalar, arguments_of, index_of, ir_type, scalar_result, size_of, term_of
from tsfuser.definition.values import DataType, MemoryType, Number, ParallelType, require

View = ir.TensorView


def _result(name: str, term: View, operands: Sequence[Any]) -> Any:
    return term if any(isinstance(x, View) for x in operands) else scalar_result(name, term, operands)


def apply(name: str, *operands: Any) -> Any:
    """The elementwise op `name` of tensors and scalars."""
    return _result(name, ir.elementwise(name, arguments_of(operands)), operands)


def promoted(*operands: Any) -> list[View]:
    return ir.promoted(arguments_of(operands))


def _wide(value: Any, dtype: DataType) -> View:
    """A scalar in the type in which arithmetic for `dtype` is done."""
    narrow = dtype in (DataType.Half, DataType.BFloat16)
    return ir.convert(term_of(value), ir.DataType.Float if narrow else ir_type(dtype))


def _same_sizes(a: Sequence[ir.Index], b: Sequence[ir.Index]) -> bool:
    return len(a) == len(b) and all(x.equals(y) for x, y in zip(a, b, strict=True))


class Lowering:
    def __init__(self, builder: ir.Builder) -> None:
        self._builder = builder
        self._inputs: list[View] = []
        self._written: set[int] = set()

    def step(self, call: str) -> Callable[..., Any]:
        name = call.rpartition(".")[2]
        if hasattr(self, name):
            return getattr(self, name)  # type: ignore[no-any-return]
        if name in ("sum", "prod", "max", "min"):
            return lambda *operands, **options: self._reduce(getattr(ir, name), *operands, **options)
        return partial(apply, name)

    # Inputs and outputs

    def define_tensor(self, **_: Any) -> View:
        self._inputs.append(self._builder.input(len(self._inputs)))
        return self._inputs[-1]

    def define_scalar(self, dtype: DataType) -> HostScalar:
        k, is_integer = len(self._inputs), dtype in (DataType.Int, DataType.Int32)
        return HostScalar(self.define_tensor(), cache(lambda: self._builder.integer(k)) if is_integer else None)

    def define_constant(self, value: Number) -> Number:
        return value

    def add_output(self, output: Any, alias_input: View | None = None, stride_order: list[int] | None = None) -> None:
        (tensor,) = promoted(output)
        if alias_input is not None:
            self._store(alias_input, tensor)
            return
        places = stride_order or range(len(tensor.sizes))[::-1]
        self._builder.add_output(tensor, sorted(range(len(places)), key=lambda axis: -places[axis]))

    def _store(self, target: View, values: View) -> None:
        found = [k for k, tensor in enumerate(self._inputs) if tensor is target]
        require(found, "only an input of the definition can be updated in place")
        require(found[0] not in self._written, f"input {found[0]} is updated twice")
        given, wanted = ([size.hint for size in tensor.sizes] for tensor in (values, target))
        require(_same_sizes(values.sizes, target.sizes), f"input {found[0]} has the sizes {wanted}, not {given}")
        self._written.add(found[0])
        self._builder.store(found[0], ir.convert(values, target.dtype))

    # Elementwise ops that take more than operands

    def cast(self, arg: Any, dtype: DataType) -> Any:
        return _result("cast", ir.convert(term_of(arg), ir_type(dtype)), [arg])

    def clamp(self, arg: Any, low: Any, high: Any) -> Any:
        raised = arg if low is None else apply("clamp_min", arg, low)
        return raised if high is None else apply("clamp_max", raised, high)

    # Reductions

    def _reduce(
        self, function: Callable[..., View], arg: View, axes: list[int], keepdim: bool, dtype: DataType
    ) -> View:
        if function in (ir.max, ir.min):
            require(not any(arg.sizes[axis].equals(0) for axis in axes), "an empty axis has no max or min")
        if dtype is DataType.Null:
            return function(arg, axes, keepdim)
        return ir.convert(function(ir.convert(arg, ir_type(dtype)), axes, keepdim), ir_type(dtype))

    def var_mean(self, arg: View, axes: list[int], correction: Any, keepdim: bool) -> tuple[View, View]:
        return ir.var_mean(arg, axes, term_of(correction), keepdim)

    def var(self, arg: View, **options: Any) -> View:
        return self.var_mean(arg, **options)[0]

    def batch_norm(self, arg: View, *operands: Any, training: bool, channels_last: bool) -> list[View]:
        weight, bias, mean, variance = operands[:4]
        _, momentum, epsilon = promoted(arg, *operands[4:])
        channels = len(arg.sizes) - 1 if channels_last else 1
        results = ir.batch_norm(arg, weight, bias, mean, variance, momentum, epsilon, training, channels)
        for target, values in zip((mean, variance), results[3:], strict=False):
            self._store(target, values)
        return results[:3]

    # Moving data

    def broadcast(self, arg: View, is_broadcast_dim: list[bool]) -> View:
        return ir.broadcast(arg, is_broadcast_dim)

    def broadcast_in_dim(self, arg: View, output_shape: list[Any], broadcast_dims: list[int]) -> View:
        is_new = [axis not in broadcast_dims for axis in range(len(output_shape))]
        arg = ir.broadcast(arg, is_new) if any(is_new) else arg
        pairs = zip(output_shape, arg.sizes, strict=True)
        return ir.expand(arg, [own if wanted == -1 else size_of(wanted) for wanted, own in pairs])

    def reshape(self, arg: View, original_shape: list[Any], new_shape: list[Any]) -> View:
        return ir.reshape(arg, [index_of(size) for size in new_shape])

    def squeeze(self, arg: View, original_shape: list[Any], dims: list[int]) -> View:
        return ir.squeeze(arg, dims)

    def permute(self, arg: View, dims: list[int]) -> View:
        return ir.permute(arg, dims)

    def slice(self, arg: View, start_indices: list[Any], end_indices: list[Any], strides: list[int]) -> View:
        for axis, bounds in enumerate(zip(start_indices, end_indices, strides, strict=True)):
            arg = ir.slice(arg, axis, *map(index_of, bounds))
        return arg

    def pad(self, arg: View, pad_widths: list[Any], value: Any) -> View:
        fill = None if value is None else ir.convert(term_of(value), arg.dtype)
        return ir.pad(arg, [index_of(width) for width in pad_widths], fill)

    def cat(self, tensors: list[View], dim: int) -> View:
        dtype = ir.result_type(arguments_of(tensors))
        return ir.cat([ir.convert(tensor, dtype) for tensor in tensors], dim)

    def index_select(self, arg: View, index: View, dim: int) -> View:
        return ir.index_select(arg, dim, index if index.sizes else ir.broadcast(index, [True]))

    def gather(self, arg: View, index: View, dim: int) -> View:
        return ir.gather(arg, dim, index) if index.sizes else ir.index_select(arg, dim, index)

    def tensor_sizes(self, arg: View) -> list[HostScalar]:
        def scalar(size: ir.Index) -> HostScalar:
            return HostScalar(ir.index_value(size, ir.DataType.Int), lambda: size)

        return [scalar(size) for size in arg.sizes]

    # Making tensors

    def full(self, size: list[Any], value: Any, dtype: DataType) -> View:
        return ir.expand(ir.convert(term_of(value), ir_type(dtype)), [size_of(n) for n in size])

    def iota(self, length: Any, start: Any, step: Any, dtype: DataType) -> View:
        positions = _wide(ir.positions(size_of(length)), dtype)
        scaled = positions if step is None else apply("mul", positions, _wide(step, dtype))
        return ir.convert(scaled if start is None else apply("add", scaled, _wide(start, dtype)), ir_type(dtype))

    def uniform(self, low: Any, high: Any, shape: list[Any], dtype: DataType) -> View:
        return self._uniform(_wide(low, dtype), _wide(high, dtype), [size_of(n) for n in shape], ir_type(dtype))

    def _uniform(self, low: Any, high: Any, sizes: list[ir.Index], dtype: ir.DataType) -> View:
        unit = ir.uniform(*self._builder.draw_random(), sizes, dtype)
        drawn = ir.convert(apply("add_alpha", low, unit, apply("sub", high, low)), dtype)
        # Rounding may give the upper bound, which is not in the range.
        return ir.convert(apply("where", apply("eq", drawn, ir.convert(high, dtype)), low, drawn), dtype)

    def normal(self, mean: Any, std: Any, shape: list[Any], dtype: DataType) -> View:
        unit = ir.normal(*self._builder.draw_random(), [size_of(n) for n in shape], ir_type(dtype))
        return ir.convert(apply("add_alpha", _wide(mean, dtype), unit, _wide(std, dtype)), ir_type(dtype))

    def rand_like(self, arg: Any) -> Any:
        (like,) = promoted(arg)
        return _result("rand_like", self._uniform(0.0, 1.0, like.sizes, like.dtype), [arg])

    def randn_like(self, arg: Any) -> Any:
        (like,) = promoted(arg)
        drawn = ir.normal(*self._builder.draw_random(), like.sizes, like.dtype)
        return _result("randn_like", ir.convert(drawn, like.dtype), [arg])

    # Scheduling

    split = staticmethod(View.split)
    reorder = staticmethod(View.reorder)
    compute_at = staticmethod(View.compute_at)
    rfactor = staticmethod(View.rfactor)
    cache_before = staticmethod(View.cache_before)
    cache_after = staticmethod(View.cache_after)
    transform_like = staticmethod(View.propagate_schedule)

    def merge(self, tensor: View, dim: int) -> None:
        require(dim != -1, "the last loop has no next one to merge with")
        tensor.merge(dim, dim + 1)

    def parallelize(self, tensor: View, axis: int, parallel_type: ParallelType) -> None:
        tensor.parallelize(axis, ir.ParallelType.__members__[parallel_type.name])

    def set_memory_type(self, tensor: View, memory_type: MemoryType) -> None:
        tensor.set_memory_type(ir.MemoryType.__members__[memory_type.name])
