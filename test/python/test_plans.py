"""What a warm group costs when sizes change, under threads, and over many calls."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from snippets import compile_snippet
from support import DEVICE, ROOT, assert_same, counting, environment, normal, run_python, script
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import tsfuser

needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


def blend(x: Tensor, gain: Tensor) -> Tensor:
    return torch.tanh(x) * gain + x


def centre(x: Tensor) -> Tensor:
    h = x.tanh()
    return h - h.mean()


def noisy(x: Tensor) -> Tensor:
    return torch.rand_like(x) + x


def optimized(program):
    return tsfuser.optimize(script(program))


def test_a_new_batch_size_compiles_nothing():
    fused, gain = optimized(blend), normal(24)
    fused(normal(20, 24), gain)
    with counting() as counts:
        for rows in range(2, 600, 7):
            x = normal(rows, 24)
            assert_same(fused(x, gain), blend(x, gain))
    assert (counts.compiled, counts.disk_hits, counts.fallbacks) == (0, 0, 0)
    assert counts.launches == len(range(2, 600, 7))


def test_sizes_that_arrive_as_arguments_take_few_kernels():
    def spread(x: Tensor, shape: list[int], count: int) -> Tensor:
        return (x.expand(shape) + 1) / count

    fused = optimized(spread)
    with counting() as counts:
        for n in range(2, 100):
            x = normal(1, 8)
            assert_same(fused(x, [n, 8], n + 1), spread(x, [n, 8], n + 1))
    assert counts.launches == 98 and counts.compiled + counts.disk_hits <= 3


LEAST, GREATEST = -(1 << 63), (1 << 63) - 1


@pytest.mark.filterwarnings("ignore:Truncating the start/stop/step of slice")
@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x[k:].sin() + 1", [LEAST, 2, GREATEST, -2]),
        ("x[:k].sin() + 1", [2, LEAST, GREATEST, -2]),
        ("x[: int(k >= -5) + 1].sin() + 1", [-9, GREATEST, 3, LEAST]),
        ("x.diagonal(k).sin() + 1", [1, GREATEST, -GREATEST]),
    ],
)
def test_an_int_at_the_end_of_its_range_shares_no_variant_with_others(text, values):
    x = normal(6, 4)
    eager, scripted = compile_snippet(text, {"x": x, "k": 0})
    fused = tsfuser.optimize(scripted)
    with counting() as counts:
        for k in values:
            assert_same(fused(x, k), eager(x, k))
    assert counts.launches > 0


def test_a_dispatch_mode_sees_the_ops():
    class Listening(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **(kwargs or {}))

    seen, fused, x = [], optimized(blend), normal(5)
    fused(x, x)
    with Listening():
        fused(x, x)
    assert torch.ops.aten.tanh.default in seen


def test_an_inference_tensor_is_written_only_in_inference_mode():
    def bump(x: Tensor) -> Tensor:
        return x.mul_(2).add_(1)

    fused = optimized(bump)
    with torch.inference_mode(), counting() as counts:
        x = torch.ones(5, device=DEVICE)
        assert fused(x).tolist() == [3.0] * 5
    assert counts.launches == 1
    with pytest.raises(RuntimeError, match=r"[Ii]nference tensor"):
        fused(x)


def test_a_write_does_not_reach_a_lazy_clone():
    def bump(x: Tensor) -> Tensor:
        return x.mul_(2).add_(1)

    original = torch.ones(5, device=DEVICE)
    with counting() as counts:
        assert optimized(bump)(original._lazy_clone()).tolist() == [3.0] * 5
    assert counts.launches == 1 and original.tolist() == [1.0] * 5


def test_dumps_show_the_source_the_launch_and_the_bandwidth(capfd):
    with environment(TSFUSER_DUMP="cuda_kernel,launch_param,dump_eff_bandwidth"):
        optimized(blend)(normal(5), normal(5))
    printed = capfd.readouterr().out
    assert "__global__" in printed and "grid (1, 1, 1)" in printed and "GB/s" in printed


def on_streams_of_their_own(function, jobs):
    """Calls `function` on each input of each job, with a thread for each job. They all start at once."""
    start = threading.Barrier(len(jobs))

    def work(inputs):
        with torch.cuda.stream(torch.cuda.Stream()) if DEVICE == "cuda" else nullcontext():
            start.wait()
            return [function(x) for x in inputs]

    synchronize = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None
    synchronize()
    with ThreadPoolExecutor(len(jobs)) as pool:
        results = list(pool.map(work, jobs))
    synchronize()
    return results


def test_sixteen_threads_share_a_cold_program_and_compile_each_kernel_once():
    def layer(x: Tensor, gain: Tensor) -> Tensor:
        return torch.softmax(x * gain + 0.1234, -1)

    fused, gain = optimized(layer), normal(24)
    jobs = [[normal(20 + 3 * k + step, 24) for step in range(8)] for k in range(16)]
    with counting() as counts:
        results = on_streams_of_their_own(lambda x: fused(x, gain), jobs)
    assert_same(results, [[layer(x, gain) for x in inputs] for inputs in jobs])
    sources = {k.source for inputs in jobs for x in inputs[::7] for k in tsfuser.explain(fused, x, gain).kernels}
    assert counts.launches == 16 * 8 and counts.compiled + counts.disk_hits == len(sources)


class Centred(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(normal(8).double())

    def forward(self, x: Tensor) -> Tensor:
        return centre(x * self.gain + 0.4321)


def test_sixteen_threads_train_one_cold_module_at_sizes_that_need_new_variants(tmp_path):
    def step(module, x):
        y = module(x)
        return y.detach(), *torch.autograd.grad(y, x, x.detach())

    eager = Centred()
    fused = tsfuser.optimize(torch.jit.script(eager))
    scale = 1024 if DEVICE == "cuda" else 1  # enough for the mean to take many blocks, and so the stream's tickets
    shapes = [[(scale * (20 + k), 2 + (k + n) % 3, 8) for n in range(3)] for k in range(16)]
    jobs = [[normal(*shape).double().requires_grad_() for shape in job] for job in shapes]
    with environment(TSFUSER_CACHE_DIR=tmp_path, TSFUSER_EMULATOR=None), counting() as counts:
        results = on_streams_of_their_own(lambda x: step(fused, x), jobs)
    assert_same(results, [[step(eager, x) for x in inputs] for inputs in jobs], rtol=1e-9, atol=1e-9)
    assert counts.launches >= 2 * 16 * 3 and counts.fallbacks == 0
    assert 0 < counts.compiled == len(list(tmp_path.iterdir())) and counts.disk_hits == 0


PROCESSES = """
import multiprocessing, sys, torch, tsfuser

def layer(x):
    return torch.softmax(x * 0.5 + 1, -1)

def work(start):
    torch.manual_seed(0)
    x = torch.randn(9, 40, device=sys.argv[1])
    fused = tsfuser.optimize(torch.jit.script(layer))
    start.wait()
    torch.testing.assert_close(fused(x), layer(x))
    assert tsfuser.stats().launches == 1

context = multiprocessing.get_context("fork")
start = context.Barrier(8)
children = [context.Process(target=work, args=(start,)) for _ in range(8)]
for child in children:
    child.start()
for child in children:
    child.join()
assert [child.exitcode for child in children] == [0] * 8
work(context.Barrier(1))
assert (tsfuser.stats().compiled, tsfuser.stats().disk_hits) == (0, 1)
"""


def test_eight_forked_processes_share_one_cache_and_exit_cleanly(tmp_path):
    (tmp_path / "processes.py").write_text(PROCESSES)
    result = run_python(tmp_path / "processes.py", DEVICE, TSFUSER_CACHE_DIR=tmp_path / "cache", TSFUSER_EMULATOR=None)
    assert "tsfuser" not in result.stderr


def test_two_ranks_train_to_eagers_losses(tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    example = [ROOT / "examples" / "distributed_training.py", "--backend=gloo", "--steps=4", "--width=24", "--check"]
    result = run_python(*launcher, *loopback, *example, TSFUSER_CACHE_DIR=tmp_path, GLOO_SOCKET_IFNAME="lo")
    assert result.stdout.count("losses match eager's") == 2


@needs_gpu
def test_a_call_takes_no_device_memory_beyond_its_output():
    fused, x, gain = optimized(blend), normal(1024, 1024), normal(1024)
    fused(x, gain)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    fused(x, gain)
    assert (torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated()) == (before + x.nbytes, before)


@needs_gpu
def test_out_of_memory_raises_pytorchs_error_and_the_next_call_works():
    fused, one = optimized(blend), normal(1, 1)
    with pytest.raises(RuntimeError, match="out of memory"):
        fused(one.expand(1 << 18, 1 << 19), one)
    with counting() as counts:
        assert_same(fused(one.expand(3, 4), one), blend(one.expand(3, 4), one))
    assert counts.launches == 1


@pytest.mark.skipif(DEVICE != "cuda" or torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_device_is_that_of_the_inputs_and_the_current_one_is_kept():
    x = torch.randn(100, device="cuda:1")
    with counting() as counts:
        assert_same(optimized(blend)(x, x), blend(x, x))
    assert counts.launches == 1 and torch.cuda.current_device() == 0


@needs_gpu
@pytest.mark.parametrize("warm", [True, False])
def test_a_grid_reduction_is_captured_and_replayed(warm):
    def cold_centre(x: Tensor) -> Tensor:
        return centre(x * 0.37)

    program = centre if warm else cold_centre
    fused, x, graph = optimized(program), normal(1 << 22), torch.cuda.CUDAGraph()
    if warm:
        fused(x)
    with counting() as counts, torch.cuda.graph(graph):
        result = fused(x)
    assert counts.launches > 0
    for shift in range(3):
        x.normal_(shift)
        graph.replay()
        assert_same(result, program(x))


@needs_gpu
def test_two_graphs_of_one_grid_reduction_are_replayed_side_by_side():
    fused, inputs = optimized(centre), [normal(1 << 22) + shift for shift in range(2)]
    graphs, results = [torch.cuda.CUDAGraph() for _ in inputs], []
    for graph, x in zip(graphs, inputs):
        with torch.cuda.graph(graph):
            results.append(fused(x))
    on_streams_of_their_own(torch.cuda.CUDAGraph.replay, [[graph] * 200 for graph in graphs])
    assert_same(results, [centre(x) for x in inputs])


@needs_gpu
def test_each_replay_draws_fresh_numbers_that_the_seed_repeats():
    fused, x, graph = optimized(noisy), torch.zeros(1000, device=DEVICE), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fused(x)
    draws = []
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        graph.replay()
        draws.append(result.clone())
    assert torch.equal(draws[0], draws[2]) and (draws[0] != draws[1]).sum() > 990
    torch.manual_seed(1)
    assert torch.equal(fused(x), draws[0])


@needs_gpu
def test_a_captured_training_step_sees_its_own_mask():
    def dropped(x: Tensor) -> Tensor:
        return torch.dropout(x, 0.5, True) * 3

    fused, x, graph = optimized(dropped), torch.ones(1000, device=DEVICE, requires_grad=True), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fused(x)
        (gradient,) = torch.autograd.grad(result, x, torch.ones_like(x))
    for _ in range(3):
        graph.replay()
        assert torch.equal(gradient, result) and 400 < result.count_nonzero() < 600


def test_a_batch_and_a_length_that_both_change_cross_the_limit_of_small_kernels_without_a_variant():
    def scaled(x: Tensor, weight: Tensor) -> Tensor:
        return x * weight + 0.375

    fused, weight = tsfuser.optimize(script(scaled)), torch.randn(512, device=DEVICE)
    for batch, length in (2, 20), (3, 30), (4, 25):
        fused(torch.randn(batch, length, 512, device=DEVICE), weight)
    x = torch.randn(7, 160, 512, device=DEVICE)
    with counting() as counts:
        assert_same(fused(x, weight), scaled(x, weight))
    assert (counts.compiled + counts.disk_hits, counts.launches) == (0, 1)
