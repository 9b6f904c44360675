"""An error inside a group is eager's error, and names the line of the op that raised it."""

import inspect
import io
import re

import pytest
import torch
import torch.nn.functional as F
from graphs import programs_of
from support import DEVICE, assert_same, counting, script
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import tsfuser


class Attention(nn.Module):
    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        h = x.sin() * 2
        h = torch.jit.annotate(Tensor, h @ w)  # 100% naïve
        h = F.scaled_dot_product_attention(h, h, h)
        return h.tanh() + 1


FIRST_LINE = inspect.getsourcelines(Attention.forward)[1]


def normal(*shape):
    return torch.randn(shape, device=DEVICE, dtype=torch.float64)


def reloaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


def traced(module):
    return torch.jit.trace(module, (normal(1, 2, 3, 4), normal(4, 4)))


WAYS = {
    "scripted": script,
    "optimized": lambda module: tsfuser.optimize(script(module)),
    "optimized and loaded": lambda module: reloaded(tsfuser.optimize(script(module))),
    "loaded": lambda module: reloaded(script(module)),
    "traced": traced,
    "traced and loaded": lambda module: reloaded(traced(module)),
}


@pytest.fixture(params=WAYS)
def warm(request):
    """The module, its arguments, and whether it knows the text of its lines."""
    fused, arguments = WAYS[request.param](Attention()), (normal(1, 2, 3, 4), normal(4, 4))
    with counting() as counts:
        for _ in range(2):
            fused(*arguments)
    assert counts.launches > 0
    return fused, arguments, "traced" not in request.param


def test_an_error_of_a_library_step_names_its_line_and_the_next_call_works(warm):
    fused, arguments, has_text = warm
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION), counting() as counts:  # no such kernel takes float64
        with pytest.raises(RuntimeError) as eagers:
            Attention()(*arguments)
        with pytest.raises(RuntimeError) as raised:
            fused(*arguments)
    assert counts.fallbacks == 0
    origin = f"raised by aten::scaled_dot_product_attention at {__file__}:{FIRST_LINE + 3}"
    assert str(eagers.value).splitlines()[0] in str(raised.value)
    assert origin + ": h = F.scaled_dot_product_attention(h, h, h)" * has_text in str(raised.value)
    assert_same(fused(*arguments), Attention()(*arguments))


def test_an_error_that_the_build_foresees_names_its_line(warm):
    fused, (x, _), has_text = warm
    with pytest.raises(RuntimeError, match="cannot be multiplied") as raised:
        fused(x, normal(5, 4))
    last_traceback = str(raised.value).rpartition("Traceback")[2]
    assert re.search(rf"{re.escape(__file__)}\D+{FIRST_LINE + 2}\b", last_traceback)
    assert ("h = torch.jit.annotate(Tensor, h @ w)  # 100% naïve" in last_traceback) == has_text


def test_the_lines_are_comments_that_the_first_readers_pass_over():
    (program,) = programs_of(tsfuser.optimize(script(Attention())).graph)
    assert program.isascii()
    assert "annotate" not in program
    assert len(re.findall(r"^# source: ", program, re.MULTILINE)) == 4


def test_an_op_that_a_fallback_leaves_out_has_its_own_line():
    def late(x: Tensor, w: Tensor) -> Tensor:
        h = (x * 2).neg()
        return (h @ w).abs() + 1

    numbers = torch.ones(3, 3, dtype=torch.complex64, device=DEVICE)
    (product,) = tsfuser.explain(tsfuser.optimize(script(late)), numbers, numbers).unfused
    assert product.source == "return (h @ w).abs() + 1"
