"""What runs in place of a graph that torch.compile has captured."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from tsfuser import _C
from tsfuser.explanation import UnfusedOp

_heard: ContextVar[list[UnfusedOp] | None] = ContextVar("heard", default=None)


def is_compiled(program: object) -> bool:
    """Whether it, or a part of it, comes from torch.compile or has had its `compile` method called."""
    if isinstance(program, torch.nn.Module) and not isinstance(program, torch.jit.ScriptModule):
        return any("_orig_mod" in part._modules or part._compiled_call_impl for part in program.modules())
    return hasattr(program, "_torchdynamo_orig_callable")


@contextmanager
def hearing_unfused_ops() -> Iterator[list[UnfusedOp]]:
    """Collects what the compiled graphs that run in the block leave to PyTorch."""
    heard: list[UnfusedOp] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)


def telling_unfused_ops(function: Callable[..., Any], unfused: list[UnfusedOp]) -> Callable[..., Any]:
    """`function`, whose calls tell `hearing_unfused_ops` what it leaves to PyTorch."""

    def compiled_graph(*arguments: Any) -> Any:
        if (heard := _heard.get()) is not None:
            heard += unfused
        return function(*arguments)

    return compiled_graph if unfused else function


def _run_under_hooks(graph: _C.CarvedGraph, arguments: tuple[Any, ...], hooks: tuple[Any, Any]) -> tuple[Any, ...]:
    """TorchScript turns every exception into a RuntimeError, but checkpointing must get its own back from its hook."""
    pack, unpack = hooks
    raised: list[Exception] = []

    def watched_pack(tensor: torch.Tensor) -> Any:
        try:
            return pack(tensor)
        except Exception as error:
            raised.append(error)
            raise

    try:
        with torch.autograd.graph.saved_tensors_hooks(watched_pack, unpack):
            return graph.run(arguments)
    except RuntimeError:
        if raised:
            raise raised.pop() from None
        raise


def stretch_function(graph: _C.CarvedGraph) -> Callable[..., tuple[Any, ...]]:
    run, current_hooks = graph.run, torch._C._autograd._top_saved_tensors_default_hooks

    def fused_stretch(*arguments: Any) -> tuple[Any, ...]:
        hooks = current_hooks(False)
        return run(arguments) if hooks is None else _run_under_hooks(graph, arguments, hooks)

    return fused_stretch
