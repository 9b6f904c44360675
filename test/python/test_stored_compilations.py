"""What a large group was compiled to is kept on disk, and serves only the calls that it is right for."""

import pytest
import torch
from support import DEVICE, assert_same, counting, environment

import tsfuser

LONG_PROGRAM = """
def f(x, weight):
    x = x @ weight
    for _ in range(3):
{chain}
    return x.softmax(1) * {scale}
"""


@pytest.fixture
def compilations(tmp_path):
    """Gives the files that hold compilations, by their inodes. An entry that is replaced gets another."""
    with environment(TSFUSER_CACHE_DIR=tmp_path):
        yield lambda: {
            path.stat().st_ino for path in tmp_path.iterdir() if b"compilation by" in path.read_bytes()[:100]
        }


def check(rows=70, columns=40, scale=2.0, function="abs"):
    """Runs a new script, which shares nothing in memory with the earlier ones."""
    text = LONG_PROGRAM.format(chain=f"        x = (x * 0.5 - 0.25).{function}()\n" * 70, scale=scale)
    exec(text, eager := {})
    optimized = tsfuser.optimize(torch.jit.CompilationUnit(text).f)
    arguments = torch.randn(rows, 20, device=DEVICE), torch.randn(20, columns, device=DEVICE)
    with counting() as counts:
        assert_same(optimized(*arguments), eager["f"](*arguments))
    assert counts.launches > 0 and counts.fallbacks == 0


def test_an_equal_program_reads_the_compilation_also_at_a_size_nearby(compilations):
    check()
    first = compilations()
    assert len(first) == 1
    check()
    check(rows=75)
    assert compilations() == first


@pytest.mark.parametrize("change", [{"scale": 3.0}, {"function": "neg"}, {"columns": 44}, {"rows": 300}])
def test_any_other_program_has_a_compilation_of_its_own(compilations, change):
    check()
    check(**change)
    assert len(compilations()) == 2


def test_a_compilation_whose_guards_fail_is_replaced(compilations):
    def scaled(length):
        text = "def f(x):\n" + "    x = x.flip(0)\n" * 600 + "    return x * 2\n"
        exec(text, eager := {})
        x = torch.randn(length, device=DEVICE)
        with counting() as counts:
            assert_same(tsfuser.optimize(torch.jit.CompilationUnit(text).f)(x), eager["f"](x))
        assert counts.launches > 0
        return compilations()

    # Both lie above the same power of two, but only the first is small for the GPU.
    small, large = scaled(4096 * 132 - 4), scaled(4096 * 132 + 4)
    assert len(small) == len(large) == 1 and small != large
