"""Carving ahead of the executor, for training and for saved modules."""

from typing import TypeVar, cast

import torch
from torch.jit._recursive import wrap_cpp_module

from tsfuser import _C

Scripted = TypeVar("Scripted")


def optimize(scripted: Scripted) -> Scripted:
    """A copy of a ScriptFunction or ScriptModule whose groups are autograd nodes with fused derivatives of any order.

    The copy shares the original's parameters and buffers. It is fused from its first call, and can be saved.
    """
    if isinstance(scripted, torch.jit.ScriptFunction):
        return cast(Scripted, _C.optimize_function(scripted))
    if not torch.jit._state._enabled:  # under PYTORCH_JIT=0, torch.jit.script gives back what it was given
        return scripted
    if isinstance(scripted, torch.jit.ScriptModule):
        return cast(Scripted, wrap_cpp_module(_C.optimize_module(scripted._c)))
    raise TypeError(
        f"tsfuser.optimize takes a ScriptFunction or a ScriptModule, not {type(scripted).__name__}. "
        "Pass it the result of torch.jit.script, torch.jit.trace or torch.jit.load"
    )
