"""The disk cache and NVRTC as whole processes meet them. test/cpp/disk_cache_test.cpp has the finer points."""

import json

import pytest
import torch
from support import DEVICE, run_python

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


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_without_nvrtc_the_program_warns_once_and_runs_unfused(tmp_path):
    *counts, errors = run(tmp_path, TSFUSER_NVRTC=tmp_path / "missing.so", TSFUSER_STRICT=None)
    assert counts == [0, 0, False]
    assert errors.count("NVRTC cannot be loaded") == 1


@pytest.mark.skipif(not torch.version.cuda, reason="this torch has no NVRTC")
def test_without_nvrtc_a_strict_program_is_told_how_to_mend_it(tmp_path):
    variables = {"TSFUSER_CACHE_DIR": tmp_path, "TSFUSER_NVRTC": tmp_path / "missing.so", "TSFUSER_EMULATOR": "nvrtc"}
    result = run_python("-c", PROGRAM + "main()", check=False, **variables)
    assert result.returncode == 1
    assert "missing.so" in result.stderr
    assert "TSFUSER_NVRTC" in result.stderr
