"""Plans that are captured as graphs and replayed give what they gave step by step."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Barrier, Event

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_same, counting, environment, run_python, script

import tsfuser

# A capture that fails gives its reason in a warning.
pytestmark = pytest.mark.filterwarnings("error:tsfuser cannot capture")
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")

WIDTH = 64
WATCHED_CALLS = 4
REPLAYS_TO_PAY_OFF = 64
CLOSE = {"rtol": 1e-3, "atol": 1e-3}


@pytest.fixture(autouse=True)
def no_gradients_and_any_threads():
    gc.collect()  # the graphs of earlier tests
    with torch.no_grad(), environment(TSFUSER_REPLAY_THREADS=1):
        yield


def randn(*sizes, dtype=torch.float32):
    return torch.randn(*sizes, device=DEVICE, dtype=dtype)


def weight():
    return randn(WIDTH, WIDTH) / 8


def layers(x, a, b):
    h = (x @ a).tanh()
    h = (h @ b).tanh()
    h = (h @ a).tanh()
    return h, h @ b


def fuse(program):
    return tsfuser.optimize(script(program))


def check_calls(fused, eager, calls, **tolerances):
    """Makes all calls before it checks any, so that each argument and result has its own address and must last."""
    calls = list(calls)
    with counting() as counts:
        results = [fused(*arguments) for arguments in calls]
    print(counts)
    assert counts.fallbacks == 0
    assert counts.launches > 0
    for arguments, result in zip(calls, results, strict=True):
        assert_same(result, eager(*arguments), **(tolerances or CLOSE))
    return counts


def fresh(count, *weights, rows=8):
    return [(randn(rows, WIDTH), *weights) for _ in range(count)]


def replaying():
    """`layers`, ready to be replayed on any activations, and its weights."""
    fused, weights = fuse(layers), (weight(), weight())
    assert check_calls(fused, layers, fresh(WATCHED_CALLS, *weights)).captures == 1
    return fused, weights


def test_a_plan_that_keeps_coming_back_is_captured_once_and_its_results_last():
    fused, weights = fuse(layers), (weight(), weight())
    plain = check_calls(fused, layers, fresh(WATCHED_CALLS, *weights))
    replayed = check_calls(fused, layers, fresh(WATCHED_CALLS, *weights))
    assert (plain.captures, plain.replays) == (1, 0)
    assert (replayed.captures, replayed.replays) == (0, WATCHED_CALLS)
    assert replayed.launches == plain.launches


@pytest.mark.parametrize("switch", [{"TSFUSER_REPLAY": "0"}, {"TSFUSER_REPLAY": "OFF"}, {"TSFUSER_REPLAY_MAX_MB": "0"}])
def test_a_switch_turns_it_off(switch):
    fused, weights = replaying()
    with environment(**switch):
        counts = check_calls(fused, layers, fresh(10, *weights))
    assert (counts.captures, counts.replays) == (0, 0)


def test_a_plan_of_few_kernels_is_not_replayed():
    def short(x):
        return (x - x.mean(0)).softmax(1)

    assert check_calls(fuse(short), short, fresh(10)).captures == 0


def test_new_values_in_place_are_read():
    fused, (x, a, b) = fuse(layers), (randn(8, WIDTH), weight(), weight())
    check_calls(fused, layers, [(x, a, b)] * WATCHED_CALLS)
    for tensor in (x, a, b.data):
        tensor.mul_(-0.5)
        assert check_calls(fused, layers, [(x, a, b)]).replays == 1


def test_a_weight_that_is_replaced_or_moved_is_seen_and_replay_resumes():
    fused, (_, b) = replaying()
    other = weight()
    counts = check_calls(fused, layers, fresh(10, other, b))
    assert (counts.captures, counts.replays) == (1, 2)
    old, b.data = b.data, weight()
    counts = check_calls(fused, layers, fresh(18, other, b))
    assert (counts.captures, counts.replays) == (1, 2)
    assert old.data_ptr() != b.data_ptr()


def test_an_argument_that_moves_now_and_then_is_not_captured_for_ever():
    fused, weights = fuse(layers), (weight(), weight())
    calls = [arguments for arguments in fresh(20, *weights) for _ in range(6)]
    counts = check_calls(fused, layers, calls)
    assert counts.captures <= 3
    assert counts.replays >= len(calls) - 30


def test_sizes_that_come_back_only_a_few_times_are_soon_not_captured():
    fused, weights = fuse(layers), (weight(), weight())
    calls = [arguments for rows in range(20, 180, 8) for arguments in fresh(6, *weights, rows=rows)]
    assert check_calls(fused, layers, calls).captures == 1
    assert check_calls(fused, layers, fresh(10, *weights, rows=180)).replays == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: randn(WIDTH, 9).T,
        lambda: randn(9, 2 * WIDTH + 1)[:, 3 : WIDTH + 3],
        lambda: randn(9 * WIDTH + 1)[1:].view(9, WIDTH),
        lambda: randn(WIDTH).expand(9, WIDTH),
    ],
    ids=["transposed", "gaps", "misaligned", "expanded"],
)
def test_a_copied_argument_keeps_its_layout(make):
    a, b = weight(), weight()
    assert check_calls(fuse(layers), layers, [(make(), a, b) for _ in range(7)]).replays == 3


def test_many_arguments_and_results_of_odd_sizes_are_copied():
    def program(x, a, b, masks: list[torch.Tensor]):
        h = ((((x @ a).tanh() @ b).tanh() @ a).tanh() @ b).tanh()
        return [masks[k] & (h[0, k] > 100) | masks[k] for k in range(17)]

    def call():
        return randn(8, WIDTH), a, b, [(randn(4 * k + 3) > 0)[1:] for k in range(17)]

    a, b = weight(), weight()
    traced = torch.jit.trace(lambda *arguments: tuple(program(*arguments)), call(), check_trace=False)
    counts = check_calls(tsfuser.optimize(traced), program, [call() for _ in range(7)])
    assert counts.replays == 3


def scaled(x, a, b, scale: float):
    h, g = layers(x * scale, a, b)
    return h + g


def test_a_number_that_changes_is_never_stale():
    fused, weights = fuse(scaled), (weight(), weight())
    assert check_calls(fused, scaled, fresh(6, *weights, 0.5)).replays == 2
    changing = [(*arguments, 0.1 * k) for k, arguments in enumerate(fresh(20, *weights))]
    counts = check_calls(fused, scaled, changing)
    assert (counts.captures, counts.replays) == (0, 0)
    assert check_calls(fused, scaled, fresh(20, *weights, 2.0)).replays > 0


def accumulate(x, a, b, total):
    h, g = layers(x, a, b)
    total.add_(g)
    return h


@pytest.mark.parametrize("moves", [False, True])
def test_a_written_argument_is_written_once_in_each_call(moves):
    fused, weights = fuse(accumulate), (weight(), weight())
    totals = [randn(8, WIDTH) for _ in range(8)]
    wanted = [total.clone() for total in totals]
    with counting() as counts:
        for k, arguments in enumerate(fresh(8, *weights)):
            fused(*arguments, totals[k * moves])
            accumulate(*arguments, wanted[k * moves])
    assert_same(totals, wanted, **CLOSE)
    assert [total._version for total in totals] == [total._version for total in wanted]
    assert (counts.fallbacks, counts.replays) == (0, 0 if moves else 4)


def test_random_numbers_are_drawn_anew():
    def noisy(x, a, b):
        h, g = layers(x, a, b)
        return g + torch.rand_like(h)

    def run():
        torch.manual_seed(1)
        return torch.stack([fused(*arguments) for _ in range(8)])

    fused, arguments = fuse(noisy), (randn(8, WIDTH), weight(), weight())
    with counting() as counts:
        first = run()
    assert counts.launches > 0
    assert len(first.unique(dim=0)) == 8
    assert torch.equal(first, run())


def test_sums_over_a_whole_grid_are_replayed():
    def centred(x, a, b):
        h, g = layers(x, a, b)
        return (h - h.mean()) * g.square().mean()

    assert check_calls(fuse(centred), centred, fresh(7, weight(), weight(), rows=512)).replays == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16] if DEVICE == "cuda" else [torch.float32])
def test_convolutions_attention_and_biases_are_replayed(dtype):
    def network(x, filters, w, bias):
        h = F.max_pool2d(F.conv2d(x, filters, padding=1).relu(), 2)
        h = F.linear(h.flatten(2), w, bias).tanh().unsqueeze(0)
        return F.linear(F.scaled_dot_product_attention(h, h, h), w, bias) * 2

    weights = randn(16, 16, 3, 3, dtype=dtype) / 12, weight().to(dtype), randn(WIDTH, dtype=dtype)
    calls = [(randn(2, 16, 16, 16, dtype=dtype), *weights) for _ in range(7)]
    assert check_calls(fuse(network), network, calls, rtol=3e-2, atol=3e-2).replays == 3


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch.backends.cuda.matmul, "allow_tf32"),
        (torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
        (torch.backends.cudnn, "allow_tf32"),
        (torch.backends.cudnn, "benchmark"),
        (torch.backends.cudnn, "enabled"),
    ],
    ids=["tf32", "fp16_reduction", "cudnn_tf32", "cudnn_benchmark", "cudnn_enabled"],
)
def test_a_changed_library_setting_is_followed(owner, name, request):
    fused, weights = replaying()
    before = getattr(owner, name)
    request.addfinalizer(lambda: setattr(owner, name, before))
    setattr(owner, name, not before)
    (arguments,) = fresh(1, *weights)
    with counting() as counts:
        first = fused(*arguments)
    assert counts.replays == 0
    with counting() as counts:
        later = [fused(*arguments) for _ in range(8)]
    assert counts.replays == 1
    assert_same(later[-1], first, exact=True)


def test_gradients_come_from_the_callers_own_tensors():
    def chain(x):
        h = x.tanh()
        for _ in range(4):
            h = (h - h.mean(0)).softmax(1) * x
            h = h * h.sum(1, keepdim=True).cos() + h.flip(0).amax(0)
        return h

    fused = fuse(chain)
    with torch.enable_grad(), counting() as counts:
        inputs = [randn(48, 40).requires_grad_() for _ in range(8)]
        results = [fused(x) for x in inputs]
        for x, result in zip(inputs, results, strict=True):
            seed = torch.randn_like(result)
            assert_same(torch.autograd.grad(result, x, seed), torch.autograd.grad(chain(x), x, seed), **CLOSE)
    assert counts.fallbacks == 0
    assert counts.replays >= 4


def test_explain_sees_each_launch_of_a_plan_that_is_replayed():
    fused, weights = replaying()
    (arguments,) = fresh(1, *weights)
    counts = check_calls(fused, layers, [arguments])
    assert counts.replays == 1
    assert len(tsfuser.explain(fused, *arguments).kernels) == counts.launches


def on_new_stream():
    if DEVICE != "cuda":
        return nullcontext()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.default_stream())
    return torch.cuda.stream(stream)


@pytest.mark.parametrize("stream", [on_new_stream, nullcontext])
def test_eight_threads_share_a_model(stream):
    def work(_):
        with torch.no_grad(), stream():
            start.wait()
            check_calls(fused, layers, fresh(80, *weights))

    fused, weights, start = fuse(layers), (weight(), weight()), Barrier(8)
    with ThreadPoolExecutor(8) as threads, counting() as counts:
        list(threads.map(work, range(8)))
    assert counts.replays > 0


def test_nothing_is_captured_by_default_while_another_thread_calls_groups():
    def call_and_stay():
        with torch.no_grad():
            fused(*fresh(1, *weights)[0])

    fused, weights = fuse(layers), (weight(), weight())
    with environment(TSFUSER_REPLAY_THREADS=None), ThreadPoolExecutor(1) as other:
        other.submit(call_and_stay).result()
        assert check_calls(fused, layers, fresh(10, *weights)).captures == 0


def call_until_paid_off(fused, arguments):
    for _ in range(2 * WATCHED_CALLS + REPLAYS_TO_PAY_OFF):
        result = fused(*arguments)
    assert_same(result, layers(*arguments), **CLOSE)


def exceed_the_budget():
    """The arena is then freed, with whatever it holds for programs that outlive their tests."""
    with environment(TSFUSER_REPLAY_MAX_MB=1):
        return check_calls(fuse(layers), layers, fresh(6, weight(), weight(), rows=1024))


def test_memory_stays_within_the_budget_over_many_sizes():
    exceed_the_budget()
    fused, weights = replaying()
    # On a GPU an arena starts with cuBLAS's workspaces, and grows by whole segments.
    budget, sizes = (
        ((tsfuser.stats().replay_bytes >> 20) + 48, range(9, 2009)) if DEVICE == "cuda" else (1, range(9, 29))
    )
    reserved = 0
    with environment(TSFUSER_REPLAY_MAX_MB=budget), counting() as counts:
        for rows in sizes:
            call_until_paid_off(fused, *fresh(1, *weights, rows=rows))
            assert tsfuser.stats().replay_bytes <= budget << 20
            if DEVICE == "cuda" and rows % 100 == 9:
                torch.cuda.empty_cache()
                reserved = reserved or torch.cuda.memory_reserved()
                assert torch.cuda.memory_reserved() - reserved <= budget << 20
    assert counts.captures > len(sizes) // 2


def test_a_graph_that_is_over_the_budget_alone_is_not_kept():
    counts = exceed_the_budget()
    assert counts.replays == 0
    assert counts.replay_bytes <= 0


def test_a_deleted_model_frees_its_arena():
    def replay_and_delete():
        with torch.no_grad(), on_new_stream():
            before = tsfuser.stats().replay_bytes
            fused, _ = replaying()
            assert tsfuser.stats().replay_bytes > before
            del fused
            gc.collect()
            assert tsfuser.stats().replay_bytes == before

    with ThreadPoolExecutor(1) as new_thread:
        new_thread.submit(replay_and_delete).result()


@needs_gpu
def test_a_plan_that_keeps_the_gpu_busy_is_not_replayed():
    assert check_calls(fuse(layers), layers, fresh(6, weight(), weight(), rows=1 << 19)).captures == 0


@needs_gpu
def test_a_graph_outlasts_emptied_caches_and_dropped_workspaces():
    def deep(x, a, b):
        return ((((x @ a).tanh() @ b).tanh() @ a).tanh() @ b).tanh()

    # A long inner axis makes cuBLAS use its workspace.
    fused, a, b = fuse(deep), randn(16384, WIDTH) / 128, randn(WIDTH, 16384) / 8
    check_calls(fused, deep, [(randn(8, 16384), a, b) for _ in range(WATCHED_CALLS)])
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    bystanders = [torch.ones(size, device=DEVICE) for size in (1 << 10, 1 << 18, 1 << 20, 1 << 23) * 4]
    assert check_calls(fused, deep, [(randn(8, 16384), a, b) for _ in range(3)]).replays == 3
    assert all((tensor == 1).all() for tensor in bystanders)


@needs_gpu
def test_running_out_of_memory_frees_the_arenas_and_the_next_call_works():
    fused, weights = replaying()
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 40, device=DEVICE)
    assert tsfuser.stats().replay_bytes == 0
    assert check_calls(fused, layers, fresh(10, *weights)).replays == 2


@needs_gpu
def test_the_users_own_capture_takes_the_steps_as_they_are():
    fused, weights = replaying()
    x, graph = randn(8, WIDTH), torch.cuda.CUDAGraph()
    with counting() as counts, torch.cuda.graph(graph):
        results = [fused(x, *weights) for _ in range(6)]
    assert (counts.captures, counts.replays) == (0, 0)
    x.normal_()
    graph.replay()
    assert_same(results[-1], layers(x, *weights), **CLOSE)
    assert check_calls(fused, layers, fresh(2, *weights)).replays == 2


@needs_gpu
def test_a_model_may_be_deleted_during_the_users_own_capture():
    with on_new_stream():
        fused, _ = replaying()
    x, graph = randn(8), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del fused
        gc.collect()
        doubled = x * 2
    graph.replay()
    assert_same(doubled, x * 2)


@needs_gpu
def test_a_users_memory_pool_is_not_taken_for_the_arena():
    fused, weights, pool = fuse(layers), (weight(), weight()), torch.cuda.MemPool()
    layers(*fresh(1, *weights)[0])  # so that PyTorch's workspace does not lie in the pool
    with environment(TSFUSER_STRICT=0), torch.cuda.use_mem_pool(pool):
        check_calls(fused, layers, fresh(8, *weights))


@needs_gpu
def test_another_thread_may_draw_allocate_and_wait_for_its_stream_during_captures():
    def disturb():
        while not done.is_set():
            assert 0 <= torch.rand(1 << 16, device=DEVICE).mean().item() <= 1
            torch.cuda.empty_cache()

    fused, weights, done = fuse(layers), (weight(), weight()), Event()
    with ThreadPoolExecutor(1) as other, counting() as counts:
        disturbance = other.submit(disturb)
        try:
            for rows in range(20, 60):
                call_until_paid_off(fused, *fresh(1, *weights, rows=rows))
        finally:
            done.set()
        disturbance.result()
    assert counts.captures == 40


PROCESS = """
import sys, torch, tsfuser

source = "def f(x, w):\\n    return ((((x @ w).tanh() @ w).tanh() @ w).tanh() @ w).tanh()\\n"
fused = tsfuser.optimize(torch.jit.CompilationUnit(source).f)
torch.manual_seed(0)
x, w = torch.randn(8, 64, device=sys.argv[1]), torch.randn(64, 64, device=sys.argv[1]) / 8
results = [fused(x, w) for _ in range(7)]
torch.testing.assert_close(results[-1], results[0])
print(tsfuser.stats().replays)
"""


def test_a_process_replays_by_default_and_exits_cleanly():
    result = run_python("-c", PROCESS, DEVICE, TSFUSER_REPLAY_THREADS=None)
    assert (result.stdout.strip(), "tsfuser" in result.stderr) == ("3", False), result.stderr


@needs_gpu
@pytest.mark.parametrize(
    ("variables", "replays"),
    [
        ({"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}, "3"),
        ({"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}, "0"),
        ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, "0"),
    ],
    ids=["expandable", "malloc_async", "no_caching"],
)
def test_other_allocators_give_the_same_results(variables, replays):
    result = run_python("-c", PROCESS, DEVICE, **variables)
    assert result.stdout.strip() == replays, result.stderr
