"""Carving ahead of the executor, for training and for saved modules."""

from pathlib import Path
from typing import Any, TypeVar, overload

import torch
from torch.export import ExportedProgram

from tsfuser import _C
from tsfuser.archives import read_archive, write_archive
from tsfuser.fx.exported import optimize_exported
from tsfuser.wrappers import wrap_like

Scripted = TypeVar("Scripted")


@overload
def optimize(scripted: ExportedProgram) -> torch.nn.Module: ...
@overload
def optimize(scripted: Scripted) -> Scripted: ...
def optimize(scripted: Any) -> Any:
    """A copy of a ScriptFunction or ScriptModule whose groups are autograd nodes with fused derivatives of any order.

    The copy shares the original's parameters and buffers, and has its own attributes and hooks. It is fused from its
    first call, and can be saved. An ExportedProgram gives such a ScriptModule too.
    """
    if isinstance(scripted, torch.jit.ScriptFunction):
        function = _C.optimize_function(scripted)
        vars(function).update(vars(scripted))  # its docstring, and what else Python has put on it
        return function
    if not torch.jit._state._enabled:  # under PYTORCH_JIT=0, torch.jit.script gives back what it was given
        return scripted.module() if isinstance(scripted, ExportedProgram) else scripted
    if isinstance(scripted, torch.jit.ScriptModule):
        return wrap_like(scripted, _C.optimize_module(scripted._c))
    if isinstance(scripted, ExportedProgram):
        return optimize_exported(scripted)
    raise TypeError(
        "tsfuser.optimize takes a ScriptFunction, a ScriptModule or an ExportedProgram, "
        f"not {type(scripted).__name__}. "
        "Pass it the result of torch.jit.script, torch.jit.trace, torch.jit.load or torch.export.export"
    )


def optimize_file(source: Path, target: Path, device: str | None = None) -> None:
    """Optimizes the module or the exported program in `source`. `target` is written whole, or is left as it was."""
    program, extra_files = read_archive(source, device)
    # As with `cp`, a new file is open to no more people than its source.
    write_archive(optimize(program), target, extra_files, new_mode=source.stat().st_mode & 0o666 | 0o600)
