"""Third-party models from bench/applications, at tiny sizes in the emulator: eager's results, in so many kernels."""

import importlib.metadata
import json

import pytest
from packaging.requirements import Requirement
from support import ROOT, run_python

# The kernels that tsfuser launches in one steady call, and the groups that it runs unfused. A change to carving,
# segmenting or what forward saves may move them. A count that rises needs a reason.
COUNTS = {
    ("schnet", "forces", "optimize"): (53, 0),
    ("schnet", "train", "optimize"): (135, 0),
    ("tensornet", "frozen", "optimize"): (45, 0),
    ("lstm_loop", "", "tsfuser"): (20, 0),
    ("llama_step", "", "tsfuser"): (9, 0),
}

APPLICATIONS = ROOT / "bench/applications"


def missing_packages():
    lines = [line for file in APPLICATIONS.glob("requirements*.txt") for line in file.read_text().splitlines()]
    for wanted in (Requirement(line) for line in lines if not line.startswith("#")):
        found = next(iter(importlib.metadata.distributions(name=wanted.name)), None)
        if not (found and wanted.specifier.contains(found.version, prereleases=True)):
            yield str(wanted)


MISSING = ", ".join(missing_packages())
pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"`make applications` must first install {MISSING}")


@pytest.mark.parametrize(("model", "task", "backend"), COUNTS)
def test_an_application_gives_eagers_results(model, task, backend, tmp_path):
    script = ["potentials/run.py", "--tasks", task, "--atoms", 6] if task else ["serving/measure.py"]
    chosen = ["--models", model, "--backends", backend, "--device", "cpu", "--check", "--warm-calls", 3]
    run_python(APPLICATIONS / script[0], tmp_path, *script[1:], *chosen, TSFUSER_EMULATOR="separate_memory")
    records = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    figures = {name: value for record in records if record["backend"] == backend for name, value in record.items()}
    assert figures["error"] <= 1e-5
    assert (figures["kernels"], figures["fallbacks"]) == COUNTS[model, task, backend]
