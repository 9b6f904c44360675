"""The emulator poses as other GPUs than the H100, and as a part of one."""

import pytest
import torch
from support import ROOT, run_python

GPUS = ["t4", "a100", "l4", "b200"]
PROGRAMS_ON_EACH = 15


def posing(*words):
    """The variables for a process that runs in the emulator, even where there is a GPU."""
    checks = ["separate_memory", "nvrtc"] if torch.version.cuda else ["separate_memory"]
    return {"TSFUSER_EMULATE": 1, "TSFUSER_EMULATOR": ",".join([*words, *checks])}


@pytest.mark.parametrize("gpu", GPUS)
def test_every_regression_case_holds(gpu):
    result = run_python(ROOT / "test/cases/check.py", "--device", "cpu", "--optimize", **posing(gpu))
    assert "cases hold" in result.stdout


@pytest.mark.parametrize("gpu", GPUS)
def test_random_programs_behave_as_in_eager(gpu):
    seeds = ["--first", GPUS.index(gpu) * PROGRAMS_ON_EACH, "--count", PROGRAMS_ON_EACH]
    campaign = ROOT / "test/python/random_campaign.py"
    result = run_python(campaign, "--device", "cpu", "--jobs", 1, *seeds, TSFUSER_CACHE_MAX_MB=1024, **posing(gpu))
    assert f"{PROGRAMS_ON_EACH} programs" in result.stdout and " 0 failed" in result.stdout


# A row this long is spread over a cluster of 8 blocks, where there are such clusters.
LONG_ROWS = """
import torch, tsfuser

SOURCE = '''
def normalise(x):
    return (x * 2).softmax(1)

def count_and_normalise(x, calls):
    calls.add_(1)
    return (x * 2 + calls.sum(0).amax()).softmax(1)
'''
torch.manual_seed(0)
unit, x, calls = torch.jit.CompilationUnit(SOURCE), torch.randn(2, 100_000), torch.zeros(30, 300)

def largest_cluster(fused, *arguments):
    results = []
    kernels = tsfuser._C.record_launches(lambda: results.append(fused(*arguments)))
    torch.testing.assert_close(results, [(x * 2).softmax(1)])
    assert tsfuser.stats().fallbacks == 0
    return max(max(kernel.cluster) for kernel in kernels)
"""


@pytest.mark.parametrize(("gpu", "sizes"), [("b200", [8]), ("l4", [1]), ("partition", [1, 2])])
def test_clusters_are_no_larger_than_the_driver_places(gpu, sizes):
    result = run_python("-c", LONG_ROWS + "print(largest_cluster(tsfuser.optimize(unit.normalise), x))", **posing(gpu))
    assert int(result.stdout) in sizes


def test_a_write_is_never_done_twice_when_a_launch_is_refused():
    ending = """
fused = tsfuser.optimize(unit.count_and_normalise)
try:
    fused(x, calls)
except RuntimeError as error:
    print(error)
assert calls.eq(1).all(), "the kernel before the refused one has written once"
calls.fill_(-1)
assert largest_cluster(fused, x, calls) <= 2 and not calls.any()
"""
    assert "cannot place the clusters of 4 blocks" in run_python("-c", LONG_ROWS + ending, **posing("partition")).stdout
