"""python -m tsfuser run"""

import functools
import runpy
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch

from tsfuser.optimization import optimize

_MAKERS = {"script", "trace", "trace_module", "load"}
# These functions call each other for the parts of a program, and only the whole is to be optimized.
_is_making = ContextVar("is_making", default=False)


def _optimizing(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make)
    def make_optimized(*args: Any, **kwargs: Any) -> Any:
        is_part = _is_making.get()
        token = _is_making.set(True)
        try:
            made = make(*args, **kwargs)
        finally:
            _is_making.reset(token)
        is_given = any(made is argument for argument in args)
        if is_part or is_given or not isinstance(made, torch.jit.ScriptFunction | torch.jit.ScriptModule):
            return made
        return optimize(made)

    return make_optimized


def _optimizing_script(script: Callable[..., Any]) -> Callable[..., Any]:
    """torch.jit.script looks up the names that a class uses in the frame of its caller, which is now one further up."""
    make = _optimizing(script)

    @functools.wraps(script)
    def script_optimized(obj: Any, optimize: Any = None, _frames_up: int = 0, *args: Any, **kwargs: Any) -> Any:
        return make(obj, optimize, _frames_up + 2, *args, **kwargs)

    return script_optimized


def run_script(path: Path, arguments: list[str]) -> None:
    """Runs a program as Python would, with all that it scripts, traces or loads passed through `optimize`."""
    for name in _MAKERS & vars(torch.jit).keys():  # torch 2.16 has none of them
        wrap = _optimizing_script if name == "script" else _optimizing
        setattr(torch.jit, name, wrap(getattr(torch.jit, name)))
    sys.argv = [str(path), *arguments]
    sys.path[0] = str(path.resolve().parent)
    runpy.run_path(str(path), run_name="__main__")
