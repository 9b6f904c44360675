"""The backends that go through torch.compile. One call serves them all, so that only the compiler differs."""

from collections.abc import Callable
from typing import Any

import torch

COMPILERS = {
    "inductor": {"backend": "inductor"},
    "reduce-overhead": {"backend": "inductor", "mode": "reduce-overhead"},
    "compile": {"backend": "tsfuser"},
}


def compiled(program: Callable[..., Any], backend: str) -> Callable[..., Any]:
    return torch.compile(program, dynamic=False, **COMPILERS[backend])  # fixed sizes: Inductor at its best
