"""What a process that has not yet run a kernel, or that uses the CUDA driver itself, can rely on."""

import pytest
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
