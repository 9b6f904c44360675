"""What the Python tests share."""

import copy
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import tsfuser

ROOT = Path(__file__).parents[2]
DEVICE = "cpu" if tsfuser._C.is_emulating() else "cuda"
TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 2e-5, torch.float64: 1e-12}
TOLERANCE |= {torch.complex64: TOLERANCE[torch.float32], torch.complex128: TOLERANCE[torch.float64]}
WARM_UP_CALLS = 2  # the profile of a graph, and that of the forward half of a differentiable graph


def normal(*shape, **options):
    return torch.randn(shape, device=DEVICE, **options)


def leaf(*shape, dtype=torch.float64):
    return normal(*shape, dtype=dtype, requires_grad=True)


def script(program):
    """torch.jit.script, with an executor that has not yet run."""
    return tsfuser._C.fresh_copy(s) if isinstance(s := torch.jit.script(program), torch.jit.ScriptFunction) else s


@contextmanager
def counting():
    """Gives an object that holds, after the block, how much each counter of tsfuser.stats() grew in it."""
    counts, before = SimpleNamespace(), tsfuser.stats()
    try:
        yield counts
    finally:
        vars(counts).update(asdict(tsfuser.stats() - before))


@contextmanager
def single_ops():
    """Fuses lone ops too."""
    before = tsfuser.set_single_ops(True)
    try:
        yield
    finally:
        tsfuser.set_single_ops(before)


def optimized(program):
    """tsfuser.optimize of a fresh script, with lone ops fused too."""
    with single_ops():
        return tsfuser.optimize(script(program))


def unfused_reasons(program, *arguments):
    """Why each op that tsfuser leaves to PyTorch is left, by the op's name."""
    return {op.op: op.reason for op in tsfuser.explain(program, *arguments).unfused}


@contextmanager
def environment(**variables):
    """Sets, or with None removes, variables for tsfuser. They count for programs that first run in the block."""
    before = {name: os.environ.get(name) for name in variables}

    def apply(values):
        for name, value in values.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: str(value)})
        tsfuser.reload_environment()

    try:
        apply(variables)
        yield
    finally:
        apply(before)


def build_library(folder, source, *flags, name="stub.so"):
    """Compiles C++ source to a shared library in `folder`."""
    (folder / "stub.cpp").write_text(source)
    subprocess.run(["c++", "-shared", "-fPIC", folder / "stub.cpp", "-o", folder / name, *flags], check=True)
    return folder / name


def run_python(*arguments, check=True, timeout=900, **variables):
    """Runs Python in a new process with these variables set, or with None removed."""
    merged = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))} | variables
    env = {name: str(value) for name, value in merged.items() if value is not None}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout, check=False)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def copy_of(arguments):
    """Tensors with the same values, strides, offsets and overlap."""
    memo = {}
    return tree_map_only(
        torch.Tensor, lambda t: copy.deepcopy(t.detach(), memo).requires_grad_(t.requires_grad), arguments
    )


def assert_same(got, want, exact=False, rtol=None, atol=None):
    """Equal values, dtypes, shapes, devices and strides, through any nesting."""
    for a, b in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if not isinstance(b, torch.Tensor):
            assert a == b
            continue
        slack = 0.0 if exact else TOLERANCE.get(b.dtype, 0.0)
        tolerances = {"rtol": slack if rtol is None else rtol, "atol": slack if atol is None else atol}
        torch.testing.assert_close(a, b, equal_nan=True, **tolerances)
        if b.numel():
            strides = [[s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1] for t in (a, b)]
            assert strides[0] == strides[1], "the strides are not eager's"


def assert_fused(program, *arguments, kernels=None, optimize=False, trace=False, eager=None, **tolerances):
    """Asserts that a warm `program` gives eager's results and writes, with no group falling back.

    It must launch `kernels` kernels, or by default at least one. Lone ops are fused too. `program` is scripted, or
    traced, unless it is TorchScript already; `eager` is then the reference. Returns the fused call's result.
    """
    with single_ops():
        if isinstance(program, torch.jit.ScriptFunction | torch.jit.ScriptModule):
            assert eager is not None, "TorchScript needs an eager reference"
            scripted = program
        else:
            scripted = torch.jit.trace(program, copy_of(arguments), check_trace=False) if trace else script(program)
        scripted = tsfuser.optimize(scripted) if optimize else scripted
        for _ in range(WARM_UP_CALLS):
            scripted(*copy_of(arguments))
        fused_arguments, eager_arguments = copy_of(arguments), copy_of(arguments)
        with counting() as counts:
            result = scripted(*fused_arguments)
    assert counts.fallbacks == 0, f"a group ran unfused: {tsfuser._C.last_refusal()}"
    assert counts.launches > 0 if kernels is None else counts.launches == kernels
    assert_same(result, (eager or program)(*eager_arguments), **tolerances)
    assert_same(fused_arguments, eager_arguments, **tolerances)
    return result
