"""FusionDefinition: fusions written op by op, as with nvFuser's Python front end of early 2023."""

from tsfuser.definition.cache import FusionCache
from tsfuser.definition.fusion_definition import FusionDefinition
from tsfuser.definition.handles import Scalar, Tensor
from tsfuser.definition.values import DataType, DefinitionError, MemoryType, ParallelType

__all__ = [
    "DataType",
    "DefinitionError",
    "FusionCache",
    "FusionDefinition",
    "MemoryType",
    "ParallelType",
    "Scalar",
    "Tensor",
]
