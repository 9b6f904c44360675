"""Third-party models from bench/applications, at tiny sizes in the emulator: eager's results, in so many kernels."""

import json

import pytest
from support import run_python
from third_party import APPLICATIONS, needs_applications

# The kernels that tsfuser launches in one steady call, and the groups that it runs unfused. A change to carving,
# segmenting or what forward saves may move them. A count that rises needs a reason.
COUNTS = {
    ("schnet", "forces", "optimize"): (52, 0),
    ("schnet", "train", "optimize"): (138, 0),
    ("tensornet", "frozen", "optimize"): (38, 0),
    ("lstm_loop", "", "tsfuser"): (20, 0),
    ("mfcc", "", "tsfuser"): (3, 0),
    ("llama_step", "", "tsfuser"): (9, 0),
    ("llama_step", "", "compile"): (9, 0),
}

pytestmark = needs_applications


def figures_of(backend, folder):
    records = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    return {name: value for record in records if record["backend"] == backend for name, value in record.items()}


@pytest.mark.parametrize(("model", "task", "backend"), COUNTS)
def test_an_application_gives_eagers_results(model, task, backend, tmp_path):
    script = ["potentials/run.py", "--tasks", task, "--atoms", 6] if task else ["serving/measure.py"]
    chosen = ["--models", model, "--backends", backend, "--device", "cpu", "--check", "--warm-calls", 3]
    run_python(APPLICATIONS / script[0], tmp_path, *script[1:], *chosen, TSFUSER_EMULATOR="separate_memory")
    figures = figures_of(backend, tmp_path)
    assert figures["error"] <= 1e-5
    assert (figures["kernels"], figures["fallbacks"]) == COUNTS[model, task, backend]


def test_a_measured_run_checks_the_stress_and_starts_again_from_its_disk_cache(tmp_path):
    chosen = ["--models=schnet", "--tasks=stress", "--backends=optimize", "--atoms=6", "--changing=6"]
    quick = ["--device=cpu", "--warm-calls=1", "--profile="]
    run = run_python(APPLICATIONS / "potentials/run.py", tmp_path, *chosen, *quick, TSFUSER_EMULATOR="separate_memory")
    figures = figures_of("optimize", tmp_path)
    assert figures["error"] <= 1e-5
    assert figures["kernels"] > 0 and figures["fallbacks"] == figures["compiled_again"] == 0
    assert "warm cache" in run.stdout and "new number of edges" in run.stdout


FROZEN_ERROR = f"""
import sys, pytest, torch, tsfuser
sys.path.append({str(APPLICATIONS.parent)!r})
from applications.potentials import models

frozen = torch.jit.freeze(models.build("mace", "cpu", script=True))
positions, species, edges, shifts = models.water(3, "cpu")
with pytest.raises(RuntimeError, match="must match the size"):
    tsfuser.optimize(frozen)(positions, species, edges, shifts[1:])
"""


def test_a_frozen_model_raises_its_errors_with_a_traceback():
    """Its inlined nodes point to functions that freezing has freed, and the traceback asks those for their names."""
    run_python("-c", FROZEN_ERROR, TSFUSER_EMULATE=1)
