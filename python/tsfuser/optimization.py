"""Carving ahead of the executor, for training and for saved modules."""

import io
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from types import MethodType
from typing import Any, TypeVar, cast

import torch
from torch.jit._recursive import wrap_cpp_module

from tsfuser import _C

Scripted = TypeVar("Scripted")


def _keep_python_methods(original: Any, copy: Any) -> None:
    """A scripted module's wrapper holds its `torch.jit.ignore` methods, and a container's indexing and iteration."""
    for name, method in vars(original).items():
        if isinstance(method, MethodType):
            vars(copy)[name] = MethodType(method.__func__, copy) if method.__self__ is original else method
    for name, part in copy._modules.items():
        _keep_python_methods(original._modules[name], part)


def optimize(scripted: Scripted) -> Scripted:
    """A copy of a ScriptFunction or ScriptModule whose groups are autograd nodes with fused derivatives of any order.

    The copy shares the original's parameters and buffers. It is fused from its first call, and can be saved.
    """
    if isinstance(scripted, torch.jit.ScriptFunction):
        return cast(Scripted, _C.optimize_function(scripted))
    if not torch.jit._state._enabled:  # under PYTORCH_JIT=0, torch.jit.script gives back what it was given
        return scripted
    if isinstance(scripted, torch.jit.ScriptModule):
        copy = wrap_cpp_module(_C.optimize_module(scripted._c))
        _keep_python_methods(scripted, copy)
        return cast(Scripted, copy)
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
    target = target.resolve()
    partial = target.with_name(f".tsfuser-{uuid.uuid4().hex}")
    try:
        with partial.open("xb") as file:
            file.write(contents.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)
