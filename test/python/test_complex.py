"""Complex tensors fuse as pairs of reals, and Fourier transforms are library steps."""

import pytest
import torch
from library_checks import node_names
from snippets import Snippet, compile_snippet
from support import DEVICE, assert_same, counting, environment, normal, script
from torch import Tensor

import tsfuser

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def complexes(*shape, dtype=torch.complex64, **options):
    return normal(*shape, dtype=dtype, **options)


def check_gradients(text, order=2, **arguments):
    """Asserts eager's results and derivatives from one autograd node, and only views around it."""
    eager, scripted = compile_snippet(text, arguments)
    leaves = [each.requires_grad_() for each in arguments.values()]

    def derivatives(function):
        found = last = list(function(*leaves))
        for _ in range(order):
            reals = [torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in last]
            loss = sum(each.sin().sum() for each in reals)
            last = torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
            found = [*found, *last]
        return found

    with counting() as counts:
        got = derivatives(tsfuser.optimize(scripted))
    assert counts.launches > 0 and counts.fallbacks == 0
    torch.testing.assert_close(got, derivatives(eager), rtol=1e-7, atol=1e-7)
    views = ("View", "Permute", "Conj", "AsStrided")
    assert [name for name in node_names(got[0]) if not name.startswith(views)] == ["tsfuser::FusedBackward"]


ARITHMETIC = [
    "(z * w.conj() + x).abs(), (z / w - x * w).angle(), (-z).exp() / x",
    "p = torch.polar(x.abs(), -x); torch.complex(x, p.imag).reciprocal() + p.real, torch.add(z, p, alpha=2).square()",
    "torch.view_as_real(z.t().reshape(-1)[1::2] * 2) + 1, torch.view_as_complex(torch.stack([x, -x], -1)) * w",
]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("text", ARITHMETIC)
def test_complex_arithmetic_fuses(text, optimize):
    snippet = Snippet(text, optimize, z=complexes(5, 3).t(), w=complexes(7)[1:6], x=normal(3, 5))
    snippet.check_fused(None)
    snippet.check_fused(None, z=complexes(2, 2), w=complexes(2, dtype=torch.complex128), x=normal(2, 1))


@pytest.mark.parametrize("text", ARITHMETIC)
def test_complex_arithmetic_has_eagers_derivatives(text):
    z, w = complexes(3, 5, dtype=torch.complex128), complexes(5, dtype=torch.complex128) + 2
    check_gradients(text, z=z, w=w, x=normal(3, 5, dtype=torch.float64).abs() + 1)


def test_views_of_complex_tensors_are_eagers():
    text = "y = z * 2; y.real.mul_(x); z.imag.add_(x); y.conj(), y.imag[1:], z.t(), y.conj().resolve_conj(), y"
    snippet = Snippet(text, True, z=complexes(4, 3), x=normal(3))
    snippet.check_fused(None)
    assert [each.is_conj() for each in snippet.scripted(complexes(4, 3), normal(3))] == [True] + [False] * 4


def test_division_and_magnitudes_keep_their_range():
    values = [0, 1e-30 + 1e-30j, 1e30 - 2e30j, 3 - 4j, -1e-38j]
    z = torch.tensor(values, device=DEVICE)
    Snippet("z / z, (z * 0 + 1) / z, z.abs(), z.angle()", True, z=z).check_fused(None)


def test_a_magnitude_and_a_phase_have_no_gradient_at_zero():
    z = torch.tensor([0, 1j, 2], device=DEVICE, dtype=torch.complex128)
    check_gradients("z.abs() + z.angle() + 1", order=1, z=z)


def test_other_ops_on_complex_tensors_are_left_to_pytorch():
    text = "y = (z * x).log(); y.mul_(z); (y * 2).abs() + z.conj().imag * 1j"
    for optimize in (False, True):
        counts = Snippet(text, optimize, z=complexes(6), x=normal(6)).check()
        assert counts.launches > 0 and (optimize or counts.fallbacks <= 1)


TRANSFORMS = [
    "torch.fft.irfft(torch.fft.rfft(x.sin(), 12) * z[:, :7], 9, -1, 'ortho')",
    "torch.fft.ifft(torch.fft.fft(x * 2, None, 0) * z, 7, 1, 'forward'), torch.fft.ifft(x.cos())",
    "torch.fft.irfft2(torch.fft.rfft2(x * 2).conj() * 2), torch.fft.ifftn(torch.fft.fftn(x, [4, -1]) + z[0])",
    "torch.stft((x * 2).flatten(), 8, 3, 5, x[0, :5], True, 'reflect', False, None, True).abs()",
]


@pytest.mark.parametrize("text", TRANSFORMS)
def test_transforms_are_steps_of_one_group_with_derivatives(text):
    eager, scripted = compile_snippet(text, {"x": normal(1), "z": normal(1)})
    fused = tsfuser.optimize(scripted)
    for rows, columns in ((3, 8), (5, 11), (6, 10)):
        arguments = normal(rows, columns), complexes(rows, columns)
        with counting() as counts:
            assert_same(fused(*arguments), eager(*arguments), **CLOSE)
        assert counts.launches > 0 and counts.fallbacks == 0
    told = tsfuser.explain(fused, *arguments)
    assert len(told.groups) == 1 and not told.unfused
    check_gradients(text, x=normal(3, 8, dtype=torch.float64) / 4, z=complexes(3, 8, dtype=torch.complex128) / 4)


def test_a_transform_is_replayed_only_while_its_plan_lasts():
    def spectrum(x: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(x.sin()).square()).tanh()

    fused = tsfuser.optimize(script(spectrum))
    if DEVICE == "cuda":
        torch.backends.cuda.cufft_plan_cache.clear()
    with environment(TSFUSER_REPLAY_THREADS=1), counting() as counts:
        for call in range(12):
            x = normal(3, 400) / 20
            assert_same(fused(x), spectrum(x), **CLOSE)
            if call == 7 and DEVICE == "cuda":
                torch.backends.cuda.cufft_plan_cache.clear()
                spectrum(x)  # as many plans as before, but other ones
    assert 0 < counts.replays < 8 if DEVICE == "cuda" else counts.replays == 8
