"""python -m tsfuser run"""

import pytest
from support import run_python

from tsfuser.__main__ import main

LIBRARY = """
import torch

def load(path):
    return torch.jit.load(path)
"""
PROGRAM = """
import sys
import torch
import library

def shifted(x):
    return x + 1

class Wave(torch.nn.Module):
    def forward(self, x):
        return shifted(x).sin() * 2

def with_local_class():
    def doubled(x):
        return x * 2

    @torch.jit.script
    class Pair:
        def __init__(self, x: torch.Tensor):
            self.x = doubled(x)

    @torch.jit.script
    def wave(x):
        return shifted(Pair(x).x / 2).sin() * 2

    return wave

if __name__ == "__main__":
    path, device, option = sys.argv[1:]
    torch.manual_seed(0)
    x = torch.randn(4, device=device, requires_grad=True)
    torch.jit._script.script(Wave()).save(path)
    for made in (torch.jit.script(Wave()), torch.jit.trace(Wave(), x), library.load(path), with_local_class()):
        torch.testing.assert_close(made(x), Wave()(x))
        print(made(x).grad_fn.name(), torch.jit.script(made) is made, option)
    raise ValueError("the program's own")
"""


def test_what_an_unchanged_program_scripts_traces_or_loads_is_optimized(device, tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    (script := tmp_path / "my program.py").write_text(PROGRAM)
    result = run_python("-m", "tsfuser", "run", script, tmp_path / "wave.pt", device, "--help", check=False)
    assert result.stdout.splitlines() == ["tsfuser::FusedBackward True --help"] * 4, result.stderr
    assert result.returncode == 1
    assert "my program.py" in result.stderr
    assert "ValueError: the program's own" in result.stderr


def test_a_missing_script_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["run", str(tmp_path / "absent.py")])
    assert "there is no file" in capsys.readouterr().err
