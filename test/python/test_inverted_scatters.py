"""Scatters that sort their updates and sum them in registers: for determinism, or where that is faster."""

import pytest
import torch
from snippets import Snippet, check_gradients, integers, normal
from support import DEVICE, assert_same, environment, single_ops

import tsfuser

RAGGED = "ragged_reduction"
needs_emulator = pytest.mark.skipif(DEVICE == "cuda", reason="needs the emulator")


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def emulating(words):
    return environment(TSFUSER_EMULATOR=words + ",nvrtc" * bool(torch.version.cuda))


def schedulers(snippet):
    with single_ops():
        return [kernel.scheduler for kernel in tsfuser.explain(snippet.scripted, *snippet.arguments.values()).kernels]


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return integers(-8, 9, shape).float()


def operands():
    return {"x": normal(5, 3), "v": normal(40, 3), "i": integers(4, (40,)), "j": integers(3, (40, 3))}


@pytest.mark.parametrize(
    "text",
    [
        "x.index_add(0, i, v.sin() * x[j[:, 0]]).cos()",
        "x.t().index_add(1, i, v.t() * 2)",
        "x[:, 0].index_add(0, i, torch.ones_like(v[:, 0]) * 0.1)",
        "x.scatter_add(0, i[:, None].expand_as(v), v * 2)",
        "x.scatter_add(0, j, v * 2)",
        "x.index_put([i - 5, j[:, 1]], v[:, 0] * 2, accumulate=True)",
        "x.index_add(0, i, v).index_add(0, j[:, 0], -v)",
        "x[:1].index_add(0, i * 0, v * 2)",
        "x.index_add(0, i[:1], v[:1] * 2).index_add(0, i, v)",
        "x[:, 0].index_add(0, i, v.repeat(1, 9).sum(1))",
        "x.repeat(1, 9).index_add(0, i, v.repeat(1, 9).softmax(1))",
        "x[:, 0].cumsum(0).index_add(0, i.cumsum(0) % 5, v[:, 0] * 2).cumsum(0)",
        "f = torch.fft.fft(v).real; torch.fft.fft(torch.fft.fft(x).real.index_add(0, (f[:, 0] > 0) + i % 3, f)).real",
        "x.half().index_add(0, i[:4], v[:4].half()), x.double().index_add(0, i, v.double())",
    ],
)
def test_a_deterministic_scatter_stays_fused_and_gives_the_same_bits(deterministic, text):
    arguments = operands()
    snippet = Snippet(text, **arguments)
    snippet.check_fused(None)
    assert RAGGED in schedulers(snippet)
    first = snippet.scripted(*arguments.values())
    # Atomics that meet would then come in the opposite order.
    with environment(TSFUSER_EMULATOR="reverse"):
        assert_same(Snippet(text, **arguments).scripted(*arguments.values()), first, exact=True)


@pytest.mark.parametrize(
    "text",
    ["x[i] * x[j[:, 0]] * v", "x.gather(0, j) * v", "F.embedding(j, x).sin() * v[:, None]", "x.repeat(8, 1) * v"],
)
def test_the_backward_of_a_gather_stays_fused_and_deterministic(deterministic, text):
    assert check_gradients(text, **operands()).fallbacks == 0


def test_scatters_with_one_index_share_a_kernel(deterministic):
    snippet = Snippet("x.index_add(0, i, v.sin()), (x * 2).index_add(0, i, v.cos())", **operands())
    snippet.check_fused(None)
    assert schedulers(snippet).count(RAGGED) == 1


@pytest.mark.parametrize("channels", [1, 5, 256])
def test_a_deterministic_scatter_takes_any_number_of_updates_for_a_target(deterministic, channels):
    def system(targets, index):
        return {"x": whole_numbers(targets, channels), "i": index, "v": whole_numbers(len(index), channels)}

    snippet = Snippet("x.index_add(0, i, v * 2)", **system(30, integers(20, (50,))))
    hub = torch.cat([integers(30, (100,)), integers(7, 8, (5000 // channels,))])
    for targets, index in [(30, integers(20, (50,))), (30, hub), (2, hub % 2), (30, integers(30, (0,)))]:
        snippet.check_fused(None, **system(targets, index))


@needs_emulator
@pytest.mark.parametrize("bad", ["i", "k"])
def test_a_deterministic_scatter_reports_an_index_out_of_range(deterministic, bad):
    arguments = {"x": normal(5, 3), "i": integers(5, (40,)), "k": integers(5, (40,))}
    snippet = Snippet("x.index_add(0, i, x.index_select(0, k))", **arguments)
    assert RAGGED in schedulers(snippet)
    arguments[bad][17] = 5
    with pytest.raises(RuntimeError, match="index"):
        snippet.scripted(*arguments.values())


@needs_emulator
def test_many_wide_updates_are_summed_before_they_are_added():
    """The targets' counts lie about the ends of chunks, and one is a hub."""
    counts = torch.tensor([0, 1, 63, 64, 65, 0, 127, 128, 129, 5000, 0, 191, 192, 193, 2039, 0])
    index = torch.repeat_interleave(counts)[torch.randperm(8192)]
    parts = ", ".join(f"(w * h[:, {k}:{k + 1}])[:, :, None]" for k in range(4))
    text = f"x.index_add(0, i, torch.cat([{parts}], 2))"
    with emulating("tiny"):
        snippet = Snippet(
            text, x=whole_numbers(512, 96, 4), i=index, w=whole_numbers(8192, 96), h=whole_numbers(8192, 4)
        )
        snippet.check_fused(None)
        assert schedulers(snippet).count(RAGGED) == 1
