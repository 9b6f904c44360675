"""The helper that nvFuser scripts import from here."""

import torch

from tsfuser.definition.values import DataType, kernel_type

_PYTHON_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def torch_dtype_to_nvfuser_dtype(dtype: torch.dtype | type) -> DataType:
    return kernel_type(_PYTHON_TYPES[dtype] if isinstance(dtype, type) else dtype)
