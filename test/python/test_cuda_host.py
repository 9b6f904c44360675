"""What a process that has not yet run a kernel, or that uses the CUDA driver itself, can rely on."""

import pytest
import torch
from support import DEVICE, run_python

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")

# The program takes scratch memory, tickets and the generator's state, and its result does not depend on the draw.
PROGRAM = """
import torch, tsfuser

SOURCE = '''
def centre(x):
    h = x.tanh() + (torch.rand_like(x) > 2)
    return h - h.mean()
'''
fused = tsfuser.optimize(torch.jit.CompilationUnit(SOURCE).centre)
torch.manual_seed(0)
x = torch.randn(1 << 22, device="cuda")

def check(result):
    assert tsfuser.stats().launches > 0 and tsfuser.stats().fallbacks == 0
    torch.testing.assert_close(result, x.tanh() - x.tanh().mean(), rtol=1e-4, atol=1e-4)
"""

CONTEXTS = """
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL, byref, c_void_p

driver = CDLL("libcuda.so.1")

def ask(function, *arguments):
    context = c_void_p()
    assert function(byref(context), *arguments) == 0
    return context.value

def context_stack():
    contexts = []
    while ask(driver.cuCtxGetCurrent):
        contexts.insert(0, ask(driver.cuCtxPopCurrent_v2))
    for context in contexts:
        assert driver.cuCtxPushCurrent_v2(c_void_p(context)) == 0
    return contexts

def call_with(stack):
    assert context_stack() == stack
    result = fused(x)
    assert context_stack() == stack
    return result

torch.cuda.synchronize()
primary = context_stack()
own = ask(driver.cuCtxCreate_v2, 0, 0)
results = [call_with([*primary, own]) for _ in ("cold", "warm")]
assert ask(driver.cuCtxPopCurrent_v2) == own
assert driver.cuCtxDestroy_v2(c_void_p(own)) == 0
results.append(call_with(primary))
with ThreadPoolExecutor(1) as new_thread:
    results.append(new_thread.submit(call_with, []).result())
for result in results:
    check(result)
"""

FIRST_CAPTURE = """
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = fused(x)
assert tsfuser.stats().compiled > 0
for shift in range(3):
    x.normal_(shift)
    graph.replay()
    check(result)
"""


def run(ending, folder):
    # Without its cache PyTorch's allocator calls the runtime to free memory, and so makes a context current.
    run_python("-c", PROGRAM + ending, TSFUSER_CACHE_DIR=folder, PYTORCH_NO_CUDA_MEMORY_CACHING=None)


def test_the_context_stack_is_left_as_it_was_with_a_hosts_own_context_or_none(tmp_path):
    run(CONTEXTS, tmp_path)


def test_the_first_call_of_a_process_may_be_captured(tmp_path):
    run(FIRST_CAPTURE, tmp_path)


SOFTMAX = """
softmax = tsfuser.optimize(torch.jit.CompilationUnit("def f(x):\\n    return (x * 2).softmax(1)\\n").f)
rows = x[:200_000].view(2, -1)
"""

GREEN_CONTEXT = """
from torch.cuda.green_contexts import GreenContext

softmax(rows)  # its plan, which may have clusters, is made for the whole GPU
torch.cuda.synchronize()

green = GreenContext.create(num_sms=8, device_id=0)
green.set_context()
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    results = fused(x), softmax(rows), x.cos()
    torch.cuda.synchronize()
green.pop_context()
check(results[0])
torch.testing.assert_close(results[1], (rows * 2).softmax(1))

# A green context has a default stream of its own, and PyTorch's kernel is on that one.
events = [event for event in profile.events() if event.device_type.name == "CUDA"]
ours, theirs = ({event.device_resource_id for event in events if word in event.name} for word in ("fused", "cos"))
assert ours and ours == theirs, (ours, theirs)
"""


@pytest.mark.skipif(
    tuple(map(int, (torch.version.cuda or "0").split("."))) < (12, 8), reason="PyTorch's green contexts need CUDA 12.8"
)
def test_kernels_run_in_the_callers_green_context(tmp_path):
    run(SOFTMAX + GREEN_CONTEXT, tmp_path)


CAPTURED_CLUSTERS = """
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = softmax(rows)
graph.replay()
torch.testing.assert_close(result, (rows * 2).softmax(1))
(kernel,) = tsfuser.explain(softmax, rows).kernels
assert max(kernel.cluster) == 8
"""


def test_a_whole_gpu_places_the_largest_clusters_and_may_be_asked_under_capture(tmp_path):
    if torch.cuda.get_device_capability() not in [(9, 0), (10, 0)]:
        pytest.skip("needs a data-centre GPU with clusters")
    run(SOFTMAX + CAPTURED_CLUSTERS, tmp_path)
