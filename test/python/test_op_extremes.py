"""Every elementwise row over a grid of extreme values, in every dtype. Many rows share one kernel, so this is quick."""

import warnings
from math import inf, nan

import pytest
import torch
from support import DEVICE, TOLERANCE, counting

import tsfuser

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
ALSO_ELEMENTWISE = {"floor_divide", "hardswish", "log_sigmoid", "special_ndtr", "isposinf", "isneginf", "rsub"}
# docs/ops.md gives the reasons.
UNFUSED = {"nextafter": [torch.float16, torch.bfloat16], "lcm": INTEGERS[:3]}
UNFUSED |= {"abs": [torch.bool], "absolute": [torch.bool]}  # eager takes it on CUDA alone
UNFUSED |= {"hardtanh": [torch.uint8]}  # its default lower bound is negative, which eager takes from torch 2.15
DIVISIONS = {"floor_divide", "remainder", "fmod", "div", "lcm"}


def extremes(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True], device=DEVICE)
    if dtype.is_floating_point:
        values = [nan, inf, -inf, 0.0, -0.0, 1e-3, 0.5, -0.5, 1, -1, 1.5, 2, -2, 2.5, 3, -3, 7.25, -30, 100]
    else:
        values = [0, 1, 2, 3, 7, 8, 100, torch.iinfo(dtype).max] + [
            -1,
            -2,
            -7,
            torch.iinfo(dtype).min + 1,
        ] * dtype.is_signed
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def calls(*types):
    """The name of each elementwise row whose arguments without defaults have `types`."""
    for row, kind in tsfuser._C.op_table():
        name, _, overload = row.removeprefix("aten::").partition(".")
        op = getattr(getattr(torch.ops.aten, name), overload or "default", None) if kind == "Compute" else None
        if op is None or not (torch.Tag.pointwise in op.tags or name in ALSO_ELEMENTWISE):
            continue
        if tuple(str(a.type) for a in op._schema.arguments if not a.has_default_value()) == types:
            yield name


def assert_rows(names, x, y, arguments):
    """`arguments` is the text of each call's arguments. Integer divisions get `z`, which is `y` without its zeros."""
    scope = {
        "torch": torch,
        "x": x,
        "y": y,
        "z": y if y.is_floating_point() else torch.where(y == 0, y.new_ones(()), y),
    }
    wanted = {}
    for name in names:
        text = f"torch.ops.aten.{name}({arguments.replace('y', 'z') if name in DIVISIONS else arguments})"
        try:
            # On some CPUs, oneDNN's GELU rounds in bfloat16 and gives NaN for infinity.
            with warnings.catch_warnings(), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
                warnings.simplefilter("ignore")
                result = eval(text, scope)
        except (RuntimeError, TypeError, ValueError):
            continue
        if result.dtype not in UNFUSED.get(name, ()):
            wanted[text] = result
    source = f"def f(x, y, z):\n    return ({', '.join(wanted)},)\n"
    with counting() as counts:
        results = tsfuser.optimize(torch.jit.CompilationUnit(source).f)(x, y, scope["z"])
    assert counts.launches > 0 and counts.fallbacks == 0, tsfuser._C.last_refusal()
    faults = []
    for (text, want), got in zip(wanted.items(), results, strict=True):
        assert got.dtype == want.dtype, text
        # Eager's CUDA kernels for hardsigmoid and hardswish hold 1/6 as a float32.
        slack = max(TOLERANCE.get(want.dtype, 0), 1e-7 if "aten.hards" in text else 0)
        wrong = ~torch.isclose(got, want, slack, slack, equal_nan=True) if slack else got != want
        if wrong.any():
            faults.append((text, *(t.expand_as(wrong)[wrong][:4].tolist() for t in (x, y, got, want))))
    assert not faults, "\n".join(map(str, faults))


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS, *FLOATS], ids=str)
def test_ops_of_one_tensor(dtype):
    x = extremes(dtype)
    assert_rows(calls("Tensor"), x, x, "x")


MIXTURES = [(torch.int32, torch.float16), (torch.uint8, torch.int8), (torch.float32, torch.bool), tuple(FLOATS[:2])]


@pytest.mark.parametrize(("first", "second"), [(t, t) for t in (torch.bool, *INTEGERS, *FLOATS)] + MIXTURES, ids=str)
def test_ops_of_two_tensors(first, second):
    x, y = torch.broadcast_tensors(extremes(first)[:, None], extremes(second))
    assert_rows(calls("Tensor", "Tensor"), x.contiguous(), y.contiguous(), "x, y")


@pytest.mark.parametrize("number", [3, 0.3])
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, *FLOATS], ids=str)
def test_ops_of_a_tensor_and_a_number(dtype, number):
    x = extremes(dtype)
    assert_rows(calls("Tensor", "number"), x, x, f"x, {number}")
