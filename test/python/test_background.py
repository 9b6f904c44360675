"""With compiling in the background, a call that needs a new variant runs unfused."""

import gc
import threading

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_same, counting, environment, normal, run_python, script
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

import tsfuser


@pytest.fixture(autouse=True)
def in_background():
    assert tsfuser.set_background_compiling(True) is False
    yield
    assert tsfuser.set_background_compiling(False) is True
    tsfuser.wait_for_compiling()


def blend(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sin() + x


def is_fused(fused, eager, *arguments, **tolerances):
    """Whether one call ran fused. Either way it must give eager's result."""
    with counting() as counts:
        result = fused(*arguments)
    assert_same(result, eager(*arguments), **tolerances)
    assert counts.fallbacks > 0 or counts.launches > 0
    return counts.fallbacks == 0


def assert_fused_after_waiting(fused, eager, *arguments, **tolerances):
    assert not is_fused(fused, eager, *arguments, **tolerances)
    tsfuser.wait_for_compiling()
    assert is_fused(fused, eager, *arguments, **tolerances)


def test_each_new_variant_runs_unfused_until_it_is_ready():
    fused = tsfuser.optimize(script(blend))
    assert_fused_after_waiting(fused, blend, normal(20, 4), normal(4))
    assert is_fused(fused, blend, normal(21, 4), normal(4))
    assert_fused_after_waiting(fused, blend, normal(4, 21).t()[1:], torch.tensor(2.0))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_variant_is_for_the_modes_of_the_caller(mode):
    def layer(x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x * 2, weight).relu()

    fused, weight = tsfuser.optimize(script(layer)), normal(24, 32).requires_grad_()
    with mode(), torch.autocast(DEVICE, torch.float16):
        assert_fused_after_waiting(fused, layer, normal(20, 32), weight, rtol=0.02, atol=0.02)


def test_the_caller_may_change_and_free_its_arguments_and_its_program():
    def spread(x: Tensor, sizes: list[int]) -> Tensor:
        return x.cos().expand(sizes) * 3

    fused, dropped, x = tsfuser.optimize(script(spread)), tsfuser.optimize(script(blend)), normal(5)
    memory = StorageWeakRef(x.untyped_storage())
    fused(x, [3, 5])
    dropped(x, x.int())
    x.resize_(2, 7)
    del x, dropped
    gc.collect()
    assert memory.expired()
    tsfuser.wait_for_compiling()
    assert is_fused(fused, spread, normal(5), [3, 5])


def test_complex_arguments_need_one_wait():
    def power(z: Tensor) -> Tensor:
        return (z * z).abs()

    assert_fused_after_waiting(tsfuser.optimize(script(power)), power, normal(6, dtype=torch.complex64))


def test_a_table_that_changes_during_the_build_gives_the_new_result():
    class Coupling(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.eye(20, device=DEVICE).expand(3, 20, 20).clone())

        def forward(self, x: Tensor, y: Tensor) -> Tensor:
            return torch.einsum("ijk,eui,ej->euk", self.table, x, y).sin()

    model, arguments = Coupling(), (normal(7, 24, 3), normal(7, 20))
    fused = tsfuser.optimize(script(model))
    assert not is_fused(fused, model, *arguments)
    for _ in range(4):
        model.table.data.mul_(1.5)
        tsfuser.wait_for_compiling()
        ran_fused = is_fused(fused, model, *arguments, rtol=1e-4, atol=1e-4)
    assert ran_fused


def test_gradients_random_numbers_and_explain_wait():
    def noisy(x: Tensor, training: bool) -> Tensor:
        return F.dropout(x.sin(), 0.5, training)

    assert is_fused(tsfuser.optimize(script(blend)), blend, normal(9).requires_grad_(), normal(9))
    fused = tsfuser.optimize(script(noisy))
    with counting() as counts:
        fused(normal(9), True)
    assert (counts.launches, counts.fallbacks) == (1, 0)
    assert_fused_after_waiting(fused, noisy, normal(9), False)
    told = tsfuser.explain(blend, normal(9).double(), normal(9))
    assert len(told.kernels) == 1 and not told.unfused


def test_a_call_that_eager_refuses_raises_before_and_after_the_build():
    fused = tsfuser.optimize(script(blend))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="must match the size"):
            fused(normal(3), normal(4))
        tsfuser.wait_for_compiling()


@pytest.mark.skipif(DEVICE != "cpu", reason="it takes the emulator's compiler away")
def test_a_strict_failure_is_raised_by_the_next_call():
    def unique(x: Tensor) -> Tensor:
        return x.tan() * 0.318 + 41

    fused = tsfuser.optimize(script(unique))
    with environment(PATH="/nonexistent"):
        assert not is_fused(fused, unique, normal(4))
        tsfuser.wait_for_compiling()
        with pytest.raises(RuntimeError, match="needs a C\\+\\+ compiler"):
            fused(normal(4))


@pytest.mark.skipif(DEVICE != "cuda", reason="it needs a GPU")
def test_a_captured_call_is_fused_while_a_build_goes_on():
    fused, other, x = tsfuser.optimize(script(blend)), tsfuser.optimize(script(blend)), normal(33, 7, 2)
    graph = torch.cuda.CUDAGraph()
    other(x.half(), x.bfloat16())
    with counting() as counts, torch.cuda.graph(graph):
        result = fused(x, x)
        tsfuser.wait_for_compiling()
    graph.replay()
    assert (counts.launches, counts.fallbacks) == (1, 0)
    assert_same(result, blend(x, x))


def test_threads_share_the_builds():
    def scaled(x: Tensor) -> Tensor:
        return (x * 3).softmax(-1)

    fused, right = tsfuser.optimize(script(scaled)), []

    def serve(first):
        for rows in range(first, 40, 4):
            x = normal(rows, 8)
            right.append(torch.allclose(fused(x), scaled(x), atol=1e-5))

    threads = [threading.Thread(target=serve, args=(20 + k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    tsfuser.wait_for_compiling()
    assert right == [True] * 20
    assert is_fused(fused, scaled, normal(23, 8))


LEAVING = f"""
import ctypes, os, torch, tsfuser

function = tsfuser.optimize(torch.jit.CompilationUnit("def f(x):\\n    return (x * 2).softmax(-1)\\n").f)
for rank in range(1, 6):
    function(torch.rand([3] * rank, device={DEVICE!r}))
print(tsfuser.stats().fallbacks, flush=True)
"""
FORKING = """
if (child := os.fork()) == 0:
    x = torch.rand(2, 2).double()
    function(x), tsfuser.wait_for_compiling(), function(x)
    raise SystemExit(tsfuser.stats().launches != 1)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize(
    "ending", [FORKING if DEVICE == "cpu" else "", "ctypes.CDLL(None).exit(0)"], ids=["python", "c"]
)
def test_a_process_may_end_while_it_compiles(ending, tmp_path):
    result = run_python("-c", LEAVING + ending, timeout=120, TSFUSER_BACKGROUND=1, TSFUSER_CACHE_DIR=tmp_path)
    assert result.stdout == "5\n"
