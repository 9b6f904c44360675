"""Checks a few lines of TorchScript against the same lines in eager."""

import math
from functools import partial

import pytest
import torch
from random_checks import observe
from support import DEVICE, WARM_UP_CALLS, assert_same, copy_of, counting, single_ops

import tsfuser

normal = partial(torch.randn, device=DEVICE)
integers = partial(torch.randint, device=DEVICE)


def annotation(value):
    if isinstance(value, list):
        return f"list[{type(value[0]).__name__}]"
    return "Tensor" if isinstance(value, torch.Tensor) else type(value).__name__


def compile_snippet(text, arguments):
    """The eager and the scripted function. Statements are parted by `;`, and the last is the tuple of results."""
    *statements, results = (statement.strip() for statement in text.split(";"))
    parameters = ", ".join(f"{name}: {annotation(value)}" for name, value in arguments.items())
    source = "\n    ".join([f"def snippet({parameters}):", *statements, f"return {results},\n"])
    scope = {"torch": torch, "F": torch.nn.functional, "Tensor": torch.Tensor, "math": math}
    exec(source, scope)
    unit = torch.jit.CompilationUnit()
    unit.define(source, scope.get)
    return scope["snippet"], unit.snippet


class Snippet:
    """A snippet that has been warmed up on `arguments`."""

    def __init__(self, text, optimize=False, **arguments):
        self.arguments = arguments
        self.eager, self.scripted = compile_snippet(text, arguments)
        with single_ops():
            self.scripted = tsfuser.optimize(self.scripted) if optimize else self.scripted
            for _ in range(WARM_UP_CALLS):
                self.scripted(*copy_of(arguments).values())

    def check(self, **changed):
        """Asserts eager's values, strides, aliasing, writes and version counters. Returns the call's counts."""
        arguments = self.arguments | changed
        _, want, want_facts = observe(self.eager, copy_of(arguments))
        with single_ops(), counting() as counts:
            _, got, facts = observe(self.scripted, copy_of(arguments))
        assert_same(got, want)
        assert facts == want_facts
        return counts

    def check_fused(self, kernels=1, **changed):
        """The same, and that it takes `kernels` launches, or with None at least one."""
        counts = self.check(**changed)
        assert counts.fallbacks == 0, tsfuser._C.last_refusal()
        assert counts.launches > 0 if kernels is None else counts.launches == kernels
        return counts

    def check_raises(self, **changed):
        """Asserts eager's error, and that the arguments end as they do in eager."""
        ours, eagers = copy_of(self.arguments | changed), copy_of(self.arguments | changed)
        with pytest.raises((RuntimeError, IndexError, ValueError)) as expected:
            self.eager(*eagers.values())
        with pytest.raises((RuntimeError, IndexError, torch.jit.Error)) as raised:
            self.scripted(*ours.values())
        assert str(expected.value).splitlines()[0] in str(raised.value)
        assert_same(ours, eagers)


def check_fused(text, kernels=1, **arguments):
    Snippet(text, **arguments).check_fused(kernels)


def check_gradients(text, **arguments):
    """Asserts eager's gradients through tsfuser.optimize, for every floating argument."""
    leaves = [t.requires_grad_() for t in arguments.values() if isinstance(t, torch.Tensor) and t.is_floating_point()]
    eager, scripted = compile_snippet(text, arguments)

    def gradients(function):
        outputs = [t for t in function(*arguments.values()) if t.requires_grad]
        seeds = [torch.randn(t.shape, generator=torch.Generator().manual_seed(1)).to(t) for t in outputs]
        return torch.autograd.grad(outputs, leaves, seeds, materialize_grads=True)

    with single_ops(), counting() as counts:
        got = gradients(tsfuser.optimize(scripted))
    assert counts.launches > 0
    torch.testing.assert_close(got, gradients(eager), rtol=2e-5, atol=2e-5)
    return counts
