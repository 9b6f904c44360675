"""Carving ahead of the executor, for training and for saved modules."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import TypeVar, cast

import torch

from tsfuser import _C
from tsfuser.files import write_whole
from tsfuser.wrappers import wrap_like

Scripted = TypeVar("Scripted")


def optimize(scripted: Scripted) -> Scripted:
    """A copy of a ScriptFunction or ScriptModule whose groups are autograd nodes with fused derivatives of any order.

    The copy shares the original's parameters and buffers, and has its own attributes and hooks. It is fused from its
    first call, and can be saved.
    """
    if isinstance(scripted, torch.jit.ScriptFunction):
        function = _C.optimize_function(scripted)
        vars(function).update(vars(scripted))  # its docstring, and what else Python has put on it
        return cast(Scripted, function)
    if not torch.jit._state._enabled:  # under PYTORCH_JIT=0, torch.jit.script gives back what it was given
        return scripted
    if isinstance(scripted, torch.jit.ScriptModule):
        return cast(Scripted, wrap_like(scripted, _C.optimize_module(scripted._c)))
    raise TypeError(
        f"tsfuser.optimize takes a ScriptFunction or a ScriptModule, not {type(scripted).__name__}. "
        "Pass it the result of torch.jit.script, torch.jit.trace or torch.jit.load"
    )


def _extra_files(source: Path) -> dict[str, bytes]:
    """What torch.jit.save was given as `_extra_files`: metadata that the module's host may need."""
    with zipfile.ZipFile(source) as archive:
        if (damaged := archive.testzip()) is not None:  # torch.jit.load does not compare checksums
            raise zipfile.BadZipFile(f"the checksum of {damaged} does not match")
        paths = {name: name.split("/", 2) for name in archive.namelist()}
        return {path[2]: archive.read(name) for name, path in paths.items() if path[1:-1] == ["extra"]}


def optimize_file(source: Path, target: Path, device: str | None = None) -> None:
    """Optimizes the module saved in `source`. `target` is written whole, or is left as it was."""
    try:
        extra_files = _extra_files(source)
        module = torch.jit.load(source, map_location=device)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise ValueError(f"cannot load {source} as a TorchScript module: {str(error).strip()}") from error
    contents = io.BytesIO()
    torch.jit.save(optimize(module), contents, _extra_files=extra_files)
    try:
        # As with `cp`, a new file is open to no more people than its source.
        write_whole(target, contents.getbuffer(), new_mode=source.stat().st_mode & 0o666 | 0o600)
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror}") from error
