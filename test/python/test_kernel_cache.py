"""The disk cache and NVRTC as whole processes meet them. test/cpp/disk_cache_test.cpp has the finer points."""

import json
from pathlib import Path

import pytest
import torch
from support import DEVICE, build_library, run_python

import tsfuser

needs_nvrtc = pytest.mark.skipif(not torch.version.cuda, reason="this torch has no NVRTC")

PROGRAM = f"""
import json, os, torch, tsfuser

def check(source):
    function = torch.jit.CompilationUnit("def f(x):\\n    return " + source + "\\n").f
    x = torch.rand(1000, device={DEVICE!r})
    for _ in range(3):
        torch.testing.assert_close(function(x), eval(source))

def main():
    check("x.sin() * x + 1")
    check("x.exp() / (x + 2)")
    stats = tsfuser.stats()
    print(json.dumps([stats.compiled, stats.disk_hits, stats.launches > 0]), flush=True)
"""


def run(folder, ending="main()", **variables):
    """The kernels compiled, the disk hits, whether any kernel ran, and what was written to stderr."""
    variables = {"TSFUSER_CACHE_DIR": folder, "TSFUSER_EMULATOR": None, "PYTHONWARNINGS": "always"} | variables
    result = run_python("-c", PROGRAM + ending, **variables)
    return *json.loads(result.stdout), result.stderr


def test_a_second_process_compiles_only_what_was_damaged(tmp_path):
    assert run(tmp_path)[:3] == (2, 0, True)
    damaged = next(tmp_path.iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-1])
    *counts, errors = run(tmp_path)
    assert counts == [1, 1, True]
    assert "tsfuser" not in errors
    assert run(tmp_path)[:3] == (0, 2, True)


def test_an_untrusted_folder_warns_once_and_the_program_is_still_fused(tmp_path):
    tmp_path.chmod(0o777)
    *counts, errors = run(tmp_path)
    assert counts == [2, 0, True]
    assert errors.count("other users can write") == 1
    assert list(tmp_path.iterdir()) == []


def test_eight_forked_processes_share_a_cold_folder(tmp_path):
    forks = """
children = []
for _ in range(8):
    if (child := os.fork()) == 0:
        check("x.sin() * x + 1")
        check("x.exp() / (x + 2)")
        raise SystemExit(tsfuser.stats().launches == 0)
    children.append(child)
assert [os.waitpid(child, 0)[1] for child in children] == [0] * 8
main()
"""
    assert run(tmp_path, forks)[:3] == (0, 2, True)
    assert len(list(tmp_path.iterdir())) == 2


@needs_nvrtc
@pytest.mark.parametrize(
    ("source", "cause"),
    [(None, "NVRTC cannot be loaded"), ('extern "C" int nvrtcVersion(int*, int*) { return 0; }', "is too old")],
    ids=["missing", "ancient"],
)
def test_without_a_usable_nvrtc_the_program_warns_once_and_runs_unfused(tmp_path, source, cause):
    library = build_library(tmp_path, source) if source else tmp_path / "missing.so"
    *counts, errors = run(tmp_path / "cache", TSFUSER_NVRTC=library, TSFUSER_EMULATOR="nvrtc", TSFUSER_STRICT=None)
    assert counts == [0, 0, False]
    assert errors.count(cause) == 1


# Every other function is found in the real NVRTC, which this is linked to.
KNOWS_ONLY_TURING = """
extern "C" int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }
extern "C" int nvrtcGetSupportedArchs(int* known) { known[0] = 75; return 0; }
"""


@needs_nvrtc
def test_an_nvrtc_older_than_the_gpu_warns_once_and_gives_ptx(tmp_path):
    if DEVICE == "cuda" and torch.cuda.get_device_capability() <= (7, 5):
        pytest.skip("needs a GPU newer than Turing")
    real = Path(tsfuser._C.diagnose_cuda().nvrtc_path)
    stub = build_library(tmp_path, KNOWS_ONLY_TURING, f"-Wl,--no-as-needed,-rpath,{real.parent}", real)
    ending = 'check("(x.softmax(0) + x).to(torch.bfloat16)"); main()'
    variables = {"TSFUSER_NVRTC": stub, "TSFUSER_EMULATOR": "nvrtc,no_clusters", "CUDA_CACHE_DISABLE": 1}
    *counts, errors = run(tmp_path / "cache", ending, **variables)
    assert counts == [3, 0, True]
    assert sum(b".target sm_75" in file.read_bytes() for file in (tmp_path / "cache").iterdir()) == 3
    # The emulator only checks that the PTX can be made.
    assert errors.count("is older than the GPU") == (DEVICE == "cuda")


@needs_nvrtc
def test_without_nvrtc_a_strict_program_is_told_how_to_mend_it(tmp_path):
    variables = {"TSFUSER_CACHE_DIR": tmp_path, "TSFUSER_NVRTC": tmp_path / "missing.so", "TSFUSER_EMULATOR": "nvrtc"}
    result = run_python("-c", PROGRAM + "main()", check=False, **variables)
    assert result.returncode == 1
    assert "missing.so" in result.stderr
    assert "TSFUSER_NVRTC" in result.stderr


# Like the NVRTC of a CUDA 13.0 wheel, this opens its builtins by name, and does not tell the loader where to look.
NEEDS_ITS_BUILTINS = """
#include <dlfcn.h>
extern "C" int nvrtcVersion(int* major, int* minor) { *major = 12; *minor = 3; return 0; }
extern "C" int nvrtcGetNumSupportedArchs(int* count) { *count = 1; return 0; }
extern "C" int nvrtcGetSupportedArchs(int* known) {
  known[0] = 75;
  return dlopen("libnvrtc-builtins.so.12.3", RTLD_NOW) ? 0 : 7;
}
"""


@needs_nvrtc
def test_another_nvrtc_finds_the_builtins_that_lie_beside_it(tmp_path):
    real, builtins = Path(tsfuser._C.diagnose_cuda().nvrtc_path), "libnvrtc-builtins.so.12.3"
    build_library(tmp_path, "", f"-Wl,-soname,{builtins}", name=builtins)
    stub = build_library(tmp_path, NEEDS_ITS_BUILTINS, f"-Wl,--no-as-needed,-rpath,{real.parent}", real)
    variables = {"TSFUSER_NVRTC": stub, "TSFUSER_EMULATOR": "nvrtc,t4", "CUDA_CACHE_DISABLE": 1}
    assert run(tmp_path / "cache", **variables)[:3] == (2, 0, True)
