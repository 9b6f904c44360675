"""Reads and writes archives. TorchScript's go through C++, as torch 2.16 has no torch.jit.load or save."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.jit._recursive import wrap_cpp_module
from torch.jit._serialization import validate_map_location

from tsfuser.files import write_whole
from tsfuser.fx.obstacles import reasons_not_taken

_SCRIPT, _EXPORT = "a TorchScript module", "an exported program"


def _load_script(path: Path, device: str | torch.device | None) -> torch.jit.ScriptModule:
    unit, location = torch._C.CompilationUnit(), validate_map_location(device)
    loaded = torch._C.import_ir_module(unit, os.fspath(path), location, {}, False)  # type: ignore[call-arg]
    module: torch.jit.ScriptModule = wrap_cpp_module(loaded)
    return module


def _load_exported(path: Path, device: str | torch.device | None) -> ExportedProgram:
    # These take a second to import. torch.export.load would only log why it cannot read a file.
    from torch.export.passes import move_to_device_pass
    from torch.export.pt2_archive._package import load_pt2

    with path.open("rb") as file:
        programs = load_pt2(io.BytesIO(file.read())).exported_programs
    if len(programs) != 1:
        raise ValueError(f"it holds {len(programs)} exported programs, and not one")
    (program,) = programs.values()
    return program if device is None else move_to_device_pass(program, device)


def read_archive(path: Path, device: str | torch.device | None) -> tuple[Any, dict[str, bytes]]:
    """The ScriptModule or ExportedProgram in a file, and the extra files that were saved with it."""
    kind = _EXPORT if path.suffix == ".pt2" else _SCRIPT
    try:
        with zipfile.ZipFile(path) as archive:
            paths = {name: name.split("/", 2)[1:] for name in archive.namelist()}
            if ["archive_format"] in paths.values() or ["constants.pkl"] in paths.values():
                kind = _EXPORT if ["archive_format"] in paths.values() else _SCRIPT
            if (damaged := archive.testzip()) is not None:  # PyTorch does not compare checksums
                raise zipfile.BadZipFile(f"the checksum of {damaged} does not match")
            extra_files = {parts[1]: archive.read(name) for name, parts in paths.items() if parts[:-1] == ["extra"]}
        return (_load_exported if kind == _EXPORT else _load_script)(path, device), extra_files
    except OSError:
        raise
    except Exception as error:  # PyTorch's readers raise errors of many kinds
        raise ValueError(f"cannot load {path} as {kind}: {str(error).strip() or type(error).__name__}") from error


def write_archive(program: Any, path: Path, extra_files: Mapping[str, str | bytes], new_mode: int) -> None:
    if reasons := reasons_not_taken(program):
        op = reasons[0]
        raise ValueError(f"cannot save a program that tsfuser could not take: {op.op} at {op.location}: {op.reason}")
    if not isinstance(program, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        raise TypeError(f"tsfuser.save takes what tsfuser.optimize returns, not {type(program).__name__}")
    script: Any = program._c if isinstance(program, torch.jit.ScriptModule) else program
    contents = script.save_to_buffer(_extra_files=dict(extra_files))
    try:
        write_whole(path, memoryview(contents), new_mode)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def save(program: Any, path: str | os.PathLike[str], extra_files: Mapping[str, str | bytes] | None = None) -> None:
    """Writes what `optimize` returned as a TorchScript archive. The file is written whole, or is left as it was."""
    write_archive(program, Path(path), extra_files or {}, new_mode=0o666)


def load(path: str | os.PathLike[str], device: str | torch.device | None = None) -> torch.jit.ScriptModule:
    """Reads a TorchScript archive, such as `save` writes. With `device`, its tensors are moved there."""
    module, _ = read_archive(Path(path), device)
    if not isinstance(module, torch.jit.ScriptModule):
        raise ValueError(f"{path} holds an exported program. Use tsfuser.optimize(torch.export.load(...)) for it")
    return module
