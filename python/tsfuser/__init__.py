"""A fuser for TorchScript. Importing it is enough: scripted and traced programs on CUDA tensors then run fused.

It is also a back end of torch.compile, and `optimize` takes what torch.export gives.
"""

from tsfuser.build import __version__, version  # first: it refuses another torch before any native code loads

# isort: split
from tsfuser import _C
from tsfuser.archives import load, save
from tsfuser.contiguity import compute_contiguity
from tsfuser.counters import Stats, stats
from tsfuser.definition import (
    DataType,
    DefinitionError,
    FusionCache,
    FusionDefinition,
    MemoryType,
    ParallelType,
    Scalar,
    Tensor,
)
from tsfuser.explaining import explain
from tsfuser.explanation import Cost, Explanation, Group, Kernel, LibraryStep, UnfusedOp, Wait
from tsfuser.fx.registration import register_backend as _register_backend
from tsfuser.optimization import optimize
from tsfuser.switches import (
    enabled,
    is_enabled,
    reload_environment,
    set_background_compiling,
    set_comparison_callback,
    set_enabled,
    set_horizontal,
    set_single_ops,
    set_skipped,
    wait_for_compiling,
)
from tsfuser.switches import install_nvfuser_switches as _install_nvfuser_switches

__all__ = [
    "Cost",
    "DataType",
    "DefinitionError",
    "Explanation",
    "FusionCache",
    "FusionDefinition",
    "Group",
    "Kernel",
    "LibraryStep",
    "MemoryType",
    "ParallelType",
    "Scalar",
    "Stats",
    "Tensor",
    "UnfusedOp",
    "Wait",
    "__version__",
    "compute_contiguity",
    "enabled",
    "explain",
    "is_enabled",
    "load",
    "optimize",
    "reload_environment",
    "save",
    "set_background_compiling",
    "set_comparison_callback",
    "set_enabled",
    "set_horizontal",
    "set_single_ops",
    "set_skipped",
    "stats",
    "version",
    "wait_for_compiling",
]

_C.read_environment()
_install_nvfuser_switches()
_register_backend()
