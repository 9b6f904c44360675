"""The switches, in tsfuser's words and in nvFuser's. Each is for the whole process; setters return the old value."""

import atexit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tsfuser import _C

ComparisonCallback = Callable[[list[Any], list[Any], str], object]

# Groups check their own inputs, so there are no guards to drop. The value is only kept for nvFuser's setter.
_guard_mode = True

atexit.register(_C.stop_compiling)  # its thread must not use PyTorch while the interpreter takes that apart


def is_enabled() -> bool:
    """Whether graphs are carved and groups run fused."""
    return _C.is_enabled()


def set_enabled(on: bool) -> bool:
    """Turns fusion on or off. PYTORCH_JIT_USE_NNC_NOT_NVFUSER=1 keeps it off."""
    return _C.set_enabled(on)


@contextmanager
def enabled(on: bool = True) -> Iterator[None]:
    """Turns fusion on or off inside a `with` block."""
    before = set_enabled(on)
    try:
        yield
    finally:
        set_enabled(before)


def set_background_compiling(on: bool) -> bool:
    """Whether a call that needs new kernels runs unfused while another thread compiles them. Off by default."""
    return _C.set_compiles_in_background(on)


def wait_for_compiling() -> None:
    """Returns when nothing is left to compile in the background."""
    _C.wait_for_compiling()


def set_single_ops(on: bool) -> bool:
    """Whether a lone op is fused even where PyTorch runs it as fast. Off by default."""
    return _C.set_fuses_single_ops(on)


def set_horizontal(on: bool) -> bool:
    """Whether independent results may share a group. On by default."""
    return _C.set_fuses_horizontally(on)


def set_skipped(kind: str, skipped: bool = True) -> bool:
    """Keeps the nodes of one kind, such as "aten::add", out of the groups that are carved from now on."""
    return _C.set_skipped(kind, skipped)


def set_comparison_callback(callback: ComparisonCallback | None, run_unfused: bool = True) -> None:
    """Calls `callback(fused_outputs, unfused_outputs, graph_text)` after each call of a group. None stops that."""
    if callback is None:
        _C.clear_comparison_callback()
    else:
        _C.set_comparison_callback(run_unfused, callback)


def reload_environment() -> None:
    """Reads the variables for compiling and running kernels again. Programs that have run keep their kernels."""
    _C.reload_options()


def _set_guard_mode(on: bool) -> bool:
    global _guard_mode
    before, _guard_mode = _guard_mode, on
    return before


def _skip_node_kind(kind: str, flip: bool = True) -> bool:
    skipped = _C.is_skipped(kind)
    return set_skipped(kind, not skipped) if flip else skipped


def install_nvfuser_switches() -> None:
    """Gives effect to the functions that torch keeps as no-ops. torch.jit.fuser looks them up at each call."""
    functions = {
        "_jit_nvfuser_enabled": is_enabled,
        "_jit_set_nvfuser_enabled": set_enabled,
        "_jit_nvfuser_can_be_enabled": _C.can_be_enabled,
        "_jit_nvfuser_single_node_mode": _C.fuses_single_ops,
        "_jit_set_nvfuser_single_node_mode": set_single_ops,
        "_jit_nvfuser_horizontal_mode": _C.fuses_horizontally,
        "_jit_set_nvfuser_horizontal_mode": set_horizontal,
        "_jit_set_nvfuser_guard_mode": _set_guard_mode,
        "_jit_set_nvfuser_skip_node_kind": _skip_node_kind,
        "_jit_nvfuser_set_comparison_callback": _C.set_comparison_callback,
        "_jit_nvfuser_clear_comparison_callback": _C.clear_comparison_callback,
    }
    for name, function in functions.items():
        setattr(torch._C, name, function)
    atexit.register(_C.clear_comparison_callback)  # it must not outlive the interpreter
