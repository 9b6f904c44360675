"""python -m tsfuser: demo, doctor, cache and paths. test_saved_modules.py has `optimize`."""

from pathlib import Path

import pytest
import torch
from support import environment, run_python, script
from torch import Tensor

import tsfuser
from tsfuser.__main__ import main


def test_the_demo_needs_no_switch():
    output = run_python("-m", "tsfuser", "demo", TSFUSER_EMULATE=None).stdout
    assert "__global__" in output
    assert "results match eager's" in output
    assert ("times faster" in output) == torch.cuda.is_available()


def test_the_doctor_reports_each_part_and_runs_a_kernel(capsys):
    assert main(["doctor"]) == 0
    lines = capsys.readouterr().out.splitlines()
    subjects = [line.split()[1] for line in lines if not line.startswith(" ")]
    assert list(dict.fromkeys(subjects)) == ["tsfuser", "torch", "NVRTC", "driver", "GPU", "cache", "fusion", "kernel"]
    assert lines[-1].startswith("ok")


def test_the_doctor_says_how_to_mend_what_is_wrong(tmp_path):
    (tmp_path / "file").touch()
    variables = {"PYTORCH_JIT_USE_NNC_NOT_NVFUSER": 1, "TSFUSER_CACHE_DIR": tmp_path / "file" / "cache"}
    result = run_python("-m", "tsfuser", "doctor", check=False, TSFUSER_NVRTC=tmp_path / "missing.so", **variables)
    assert result.returncode == 1
    assert "Unset PYTORCH_JIT_USE_NNC_NOT_NVFUSER" in result.stdout
    assert "Set TSFUSER_CACHE_DIR" in result.stdout
    assert "set TSFUSER_NVRTC" in result.stdout or not torch.version.cuda


def test_the_cache_is_described_and_only_its_own_files_are_cleared(tmp_path, capsys, device):
    def unseen(a: Tensor) -> Tensor:
        return a * 3.0517578125 + 7.8125

    (tmp_path / "notes.txt").write_text("mine")
    with environment(TSFUSER_CACHE_DIR=tmp_path):
        tsfuser.optimize(script(unseen))(torch.ones(4, device=device))
        for action in ("info", "clear", "info"):
            assert main(["cache", action]) == 0
    before, cleared, after = capsys.readouterr().out.splitlines()
    assert before.startswith(str(tmp_path))
    assert "0 kernels" not in before + cleared
    assert "0 kernels" in after
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_paths_exist(capsys):
    assert main(["paths"]) == main(["paths", "library"]) == 0
    *named, library = capsys.readouterr().out.splitlines()
    paths = dict(line.split(": ") for line in named)
    assert paths["library"] == library
    assert Path(library).is_file()
    assert (Path(paths["cmake"]) / "lib/cmake/tsfuser/tsfuserConfig.cmake").is_file()


def test_an_unknown_command_lists_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        main(["mend"])
    assert "doctor" in capsys.readouterr().err
