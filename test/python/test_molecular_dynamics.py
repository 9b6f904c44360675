"""The routes of docs/molecular-dynamics.md, with narrow models from the real packages.

MACE and NequIP change torch's settings and the environment when they are imported, so each test has its own process.
"""

import pytest
from support import ROOT, run_python
from third_party import needs_applications

pytestmark = pytest.mark.xdist_group("molecular_dynamics")  # the tests of MACE share most of their kernels

EXAMPLE = ROOT / "examples" / "molecular_dynamics.py"

PRELUDE = f"""
import os, sys
from argparse import Namespace
import pytest, torch, tsfuser
from support import DEVICE, counting
from tsfuser.__main__ import main as command_line

os.chdir(sys.argv[1])

def assert_fused_and_close(call, wanted, tolerance, fallbacks=0):
    with counting() as counts:
        results = call()
    assert counts.launches > 20 and counts.fallbacks == fallbacks, (counts, tsfuser._C.last_refusal())
    for name, value in wanted.items():
        assert abs(value).max() > 0 and abs(results[name] - value).max() <= tolerance * abs(value).max(), name

def save_narrow_mace():
    sys.path.append({str(EXAMPLE.parent)!r})
    from molecular_dynamics import random_model
    torch.save(random_model([29], Namespace(dtype="float64", channels=8, max_ell=2, correlation=2)), "my.model")
"""

NAMED_FILES = """
save_narrow_mace()
import ase, ase.build, molecular_dynamics

def run(*arguments):
    sys.argv[1:] = [*arguments, "--cells=1", "--steps=1"]
    molecular_dynamics.main()

ase.build.molecule("H2O").write("water.xyz")
torch.save({"weight": torch.ones(2)}, "checkpoint.pt")
for arguments, message in [
    (["--model=absent.model"], "cannot read a model from absent.model.*No such file"),
    (["--model=water.xyz"], "cannot read a model from water.xyz"),
    (["--model=checkpoint.pt"], "checkpoint.pt holds a dict, and not a MACE model"),
    (["--model=my.model", "--structure=water.xyz"], "my.model knows Cu, but not H, O"),
    (["--model=my.model", "--head=other"], "heads with --head: Default"),
    (["--structure=absent.xyz"], "cannot read a structure from absent.xyz.*No such file"),
]:
    with pytest.raises(SystemExit, match=message):
        run(*arguments)
ase.build.bulk("Cu", cubic=True).write("copper.xyz")
run("--model=my.model", "--structure=copper.xyz")
"""

MACE_FILES = """
save_narrow_mace()
import ase.build
from e3nn.util import jit
from mace.calculators import LAMMPS_MACE, MACECalculator
from mace.cli import create_lammps_model

atoms = ase.build.bulk("Cu", cubic=True)
atoms.rattle(0.1)
calculator = MACECalculator("my.model", device=DEVICE)
(eager,) = calculator.models
is_local = torch.tensor([True, True, True, False], device=DEVICE)

def data():
    return calculator._atoms_to_batch(atoms).to_dict()

with tsfuser.enabled(False):
    for_ase = eager(data(), compute_force=True, compute_stress=True)
    for_lammps = LAMMPS_MACE(eager).to(DEVICE)(data(), is_local, True)

sys.argv[1:] = ["my.model"]
create_lammps_model.main()
assert command_line(["optimize", "my.model-lammps.pt", "lammps.pt"]) == 0
loaded = torch.jit.load("lammps.pt", map_location=DEVICE)
# The pair style reads these.
assert (loaded.r_max.item(), loaded.num_interactions.item(), loaded.atomic_numbers.tolist()) == (5.0, 2, [29])
assert loaded.model.node_embedding.linear.weight.dtype == torch.float64
assert_fused_and_close(lambda: loaded(data(), is_local, True), for_lammps, 1e-10)

tsfuser.optimize(jit.script(eager)).save("scripted.pt")
frozen = torch.jit.freeze(torch.jit.load("scripted.pt", map_location=DEVICE).eval())
wanted = {name: for_ase[name] for name in ("energy", "forces", "stress")}
assert_fused_and_close(lambda: frozen(data(), compute_force=True, compute_stress=True), wanted, 1e-10)
"""

NEQUIP_FILE = """
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
import ase.build, pathlib
from nequip.ase import NequIPCalculator
from nequip.scripts import deploy

pathlib.Path("model.yaml").write_text('''
    {r_max: 4.0, type_names: [Cu], num_types: 1, avg_num_neighbors: 18.0, num_layers: 2, l_max: 1, parity: false,
     num_features: 8, allow_tf32: false, model_builders: [SimpleIrrepsConfig, EnergyModel, StressForceOutput]}
''')
torch.manual_seed(0)  # some random weights give forces that nearly cancel
deploy.main(["build", "--model", "model.yaml", "deployed.pth"])
assert command_line(["optimize", "deployed.pth", "fused.pth"]) == 0
original, converted = (deploy.load_deployed_model(name, freeze=False)[1] for name in ("deployed.pth", "fused.pth"))
assert converted == original and converted["type_names"] == "Cu"

atoms = ase.build.bulk("Cu", cubic=True)
atoms.rattle(0.1)

def properties(name):
    calculator = NequIPCalculator.from_deployed_model(name, device=DEVICE)
    calculator.calculate(atoms)
    return calculator.results

with tsfuser.enabled(False):
    wanted = {name: value for name, value in properties("deployed.pth").items() if name in ("forces", "stress")}
assert len(wanted) == 2
# The harmonics are scaled in place. The script may ask for their gradient, so PyTorch does that write.
assert_fused_and_close(lambda: properties("fused.pth"), wanted, 1e-5, fallbacks=1)
"""


@needs_applications
def test_the_example_runs_mace_with_random_weights():
    narrow = ["--channels=8", "--max-ell=2", "--correlation=2"]
    lines = run_python(EXAMPLE, "--cells=1", "--steps=3", *narrow).stdout.splitlines()
    fused_drift, plain_drift = (float(line.split()[-1]) for line in lines[-3:-1])
    assert abs(fused_drift) < 1e-6
    assert fused_drift == pytest.approx(plain_drift, rel=0.02, abs=1e-14)
    assert lines[-1].startswith("the forces agree")


@needs_applications
def test_the_example_takes_the_users_files_and_says_what_is_wrong_with_them(tmp_path):
    assert "the forces agree" in run_python("-c", PRELUDE + NAMED_FILES, tmp_path).stdout


def test_the_example_names_a_missing_package():
    code = f"import runpy, sys; sys.modules['mace'] = None; runpy.run_path({str(EXAMPLE)!r})"
    message = run_python("-c", code, check=False).stderr
    assert "pip install mace-torch" in message
    assert "Traceback" not in message


@needs_applications
def test_saved_mace_models_take_eagers_forces_and_stress_inside_the_script(tmp_path):
    run_python("-c", PRELUDE + MACE_FILES, tmp_path)


@needs_applications
def test_a_converted_nequip_keeps_its_metadata_forces_and_stress(tmp_path):
    run_python("-c", PRELUDE + NEQUIP_FILE, tmp_path)
