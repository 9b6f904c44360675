"""The types and errors of a definition."""

from enum import Enum, auto

import torch


class DefinitionError(ValueError, RuntimeError):
    """A definition, its schedule or its inputs are wrong. It is a RuntimeError too, as nvFuser's errors were."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise DefinitionError(message)


class Printable(Enum):
    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class DataType(Printable):
    """Null stands for "not given"."""

    Bool = torch.bool
    UInt8 = torch.uint8
    Int8 = torch.int8
    Int16 = torch.int16
    Int32 = torch.int32
    Int = torch.int64
    Half = torch.float16
    BFloat16 = torch.bfloat16
    Float = torch.float32
    Double = torch.float64
    ComplexFloat = torch.complex64
    ComplexDouble = torch.complex128
    Null = None


class ParallelType(Printable):
    """How a loop runs. `grid_*` binds it to blocks, and `block_*` to the threads of a block."""

    serial = auto()
    unroll = auto()
    vectorize = auto()
    grid_x = BIDx = auto()
    grid_y = BIDy = auto()
    grid_z = BIDz = auto()
    block_x = TIDx = auto()
    block_y = TIDy = auto()
    block_z = TIDz = auto()


class MemoryType(Printable):
    local = auto()
    shared = auto()


AnyType = DataType | torch.dtype
Number = bool | int | float | complex


def kernel_type(dtype: AnyType) -> DataType:
    """`dtype` as a DataType that kernels take."""
    wanted = dtype.value if isinstance(dtype, DataType) else dtype
    found = [known for known in DataType if known.value is wanted and wanted is not None]
    require(found, f"kernels do not take the type {dtype!r}")
    return found[0]


def is_complex(dtype: DataType) -> bool:
    return dtype in (DataType.ComplexFloat, DataType.ComplexDouble)


def part_type(dtype: DataType) -> DataType:
    """The type of the two parts of a complex number. A real type is its own."""
    return {DataType.ComplexFloat: DataType.Float, DataType.ComplexDouble: DataType.Double}.get(dtype, dtype)
