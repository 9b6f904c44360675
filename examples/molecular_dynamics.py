"""Molecular dynamics with MACE through ASE, with and without tsfuser.

    python examples/molecular_dynamics.py                                       # copper, with random weights
    python examples/molecular_dynamics.py --model my.model --structure water.xyz

It needs mace-torch and ase. With no GPU, set TSFUSER_EMULATE=1 and pass
--cells=1 --steps=10 --channels=8 --max-ell=2 --correlation=2.
"""

import argparse
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

try:
    import ase.io
    import mace.modules  # before e3nn, whose constants torch unpickles only once mace has allowed that
    import numpy
    import torch
    from ase import Atoms, units
    from ase.build import bulk
    from ase.data import chemical_symbols
    from ase.md.verlet import VelocityVerlet
    from e3nn import o3
    from e3nn.util import jit
    from mace.calculators import MACECalculator
    from tqdm import tqdm
except ModuleNotFoundError as error:
    sys.exit(f"{error}. This example needs MACE and ASE: run `make applications`, or `pip install mace-torch`.")

import tsfuser

KELVIN = 300
CUTOFF = 5.0  # angstrom, of the model with random weights
NEIGHBOURS = 45.0  # about as many lie within the cutoff
WARM_UP_STEPS = 10  # they hold the compiling, so they are timed apart
TOLERANCES = {"float32": 1e-5, "float64": 1e-9}  # of the forces, relative to the largest
ROUNDING_SLACK = 5  # they may also differ by so many times PyTorch's own error, which cancellation can make larger


def with_tsfuser(calculator: MACECalculator) -> MACECalculator:
    """All that a program of your own needs."""
    calculator.models = [tsfuser.optimize(jit.script(model, in_place=False)) for model in calculator.models]
    return calculator


def random_model(elements: list[int], args: argparse.Namespace) -> torch.nn.Module:
    """Its repulsion between nuclei keeps the atoms apart, which random weights would not."""
    torch.manual_seed(0)
    torch.set_default_dtype(getattr(torch, args.dtype))
    return mace.modules.ScaleShiftMACE(
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
        r_max=CUTOFF,
        num_bessel=8,
        num_polynomial_cutoff=5,
        max_ell=args.max_ell,
        interaction_cls_first=mace.modules.RealAgnosticInteractionBlock,
        interaction_cls=mace.modules.RealAgnosticResidualInteractionBlock,
        num_interactions=2,
        num_elements=len(elements),
        hidden_irreps=o3.Irreps(f"{args.channels}x0e + {args.channels}x1o"),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=numpy.zeros(len(elements)),
        avg_num_neighbors=NEIGHBOURS,
        atomic_numbers=elements,
        correlation=args.correlation,
        gate=torch.nn.functional.silu,
        pair_repulsion=True,
        use_reduced_cg=False,
    )


def read_model(path: Path, elements: list[int]) -> torch.nn.Module:
    try:
        model = torch.load(path, map_location="cpu", weights_only=False)
    except Exception as error:  # unpickling can raise anything
        sys.exit(f"cannot read a model from {path}: {type(error).__name__}: {error}")
    if not all(hasattr(model, name) for name in ("r_max", "atomic_numbers", "atomic_energies_fn")):
        sys.exit(f"{path} holds a {type(model).__name__}, and not a MACE model such as mace_run_train's .model file")
    if unknown := [chemical_symbols[number] for number in elements if number not in model.atomic_numbers]:
        known = ", ".join(chemical_symbols[number] for number in model.atomic_numbers)
        sys.exit(f"{path} knows {known}, but not {', '.join(unknown)}: name other atoms with --structure")
    return model


def read_structure(path: Path) -> Atoms:
    try:
        atoms = ase.io.read(path)
    except Exception as error:  # each format's reader has errors of its own
        sys.exit(f"cannot read a structure from {path}: {type(error).__name__}: {error}")
    if len(atoms) == 0:
        sys.exit(f"{path} holds no atoms")
    return atoms


@dataclass
class Run:
    atoms: Atoms  # as they ended
    warm_up_seconds: float
    steps_per_second: float
    drift: float  # of the potential and kinetic energy together, in eV for each atom


def simulate(name: str, start: Atoms, calculator: MACECalculator, args: argparse.Namespace) -> Run:
    """Velocity Verlet with no thermostat, so the energy should stay as it is."""
    atoms = start.copy()
    atoms.calc = calculator
    dynamics = VelocityVerlet(atoms, timestep=args.time_step * units.fs)
    began = time.perf_counter()
    print(f"{name}: warming up", flush=True)
    dynamics.run(min(WARM_UP_STEPS, args.steps))
    if tsfuser.is_enabled() and tsfuser.stats().launches == 0:
        sys.exit("nothing was fused: `python -m tsfuser doctor` tells why. With no GPU, set TSFUSER_EMULATE=1")
    warmed, energy = time.perf_counter(), atoms.get_total_energy()
    for _ in tqdm(range(args.steps), name, unit="step"):
        dynamics.step()
    seconds = time.perf_counter() - warmed
    return Run(atoms, warmed - began, args.steps / seconds, (atoms.get_total_energy() - energy) / len(atoms))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--model", type=Path, help="a MACE model, pickled or scripted; loading it runs code, so it must be trusted")
    add("--head", help="which head of that model to use, if it has several")
    add("--structure", type=Path, help="the atoms, in any format that ASE reads; by default a copper crystal")
    add("--cells", type=positive, default=5, help="unit cells along each edge of that crystal, of four atoms each")
    add("--steps", type=positive, default=1000)
    add("--time-step", type=float, default=0.5, help="in femtoseconds")
    add("--dtype", choices=list(TOLERANCES), default="float64")
    add = parser.add_argument_group("the model with random weights, which runs if there is no --model").add_argument
    add("--channels", type=positive, default=128)
    add("--max-ell", type=positive, default=3, help="the highest degree of the spherical harmonics")
    add("--correlation", type=positive, default=3)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    warnings.filterwarnings("ignore", "The TorchScript type system")  # each of e3nn's layers would give this one
    atoms = read_structure(args.structure) if args.structure else bulk("Cu", cubic=True).repeat(args.cells)
    speeds = numpy.sqrt(units.kB * KELVIN / atoms.get_masses())
    atoms.set_velocities(speeds[:, None] * numpy.random.default_rng(0).normal(size=(len(atoms), 3)))
    elements = sorted(set(atoms.numbers.tolist()))
    model = read_model(args.model, elements) if args.model else random_model(elements, args)
    heads = getattr(model, "heads", ["Default"])
    if args.head not in heads and (args.head or len(heads) > 1):
        sys.exit(f"name one of the model's heads with --head: {', '.join(heads)}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.autograd.set_multithreading_enabled(False)  # waking autograd's thread is a part of a small step that shows

    def calculator(dtype: str) -> MACECalculator:
        """It converts `model` in place and sets torch's default dtype, so only the newest calculator may be used."""
        return MACECalculator(models=model, device=device, default_dtype=dtype, head=args.head)

    runs = {"with tsfuser": simulate("with tsfuser", atoms, with_tsfuser(calculator(args.dtype)), args)}
    # Two trajectories part ways through rounding alone, so the forces are compared at the end of one.
    last = runs["with tsfuser"].atoms
    with tsfuser.enabled(False):
        plain = calculator(args.dtype)
        runs["without"] = simulate("without", atoms, plain, args)
        wanted = plain.get_forces(last)
        exact = wanted if args.dtype == "float64" else calculator("float64").get_forces(last)

    print(f"\n{len(atoms)} atoms in {args.dtype} on {device}, {args.steps} steps of {args.time_step} fs")
    print(f"{'':14}{'warm-up, s':>12}{'steps/s':>10}{'drift, eV/atom':>16}")
    for name, run in runs.items():
        print(f"{name:14}{run.warm_up_seconds:12.1f}{run.steps_per_second:10.1f}{run.drift:16.2e}")
    difference, largest = abs(last.get_forces() - wanted).max(), abs(wanted).max()
    rounding = abs(wanted - exact).max()
    verdict = f"{difference:.1e} eV/A, where the largest is {largest:.1e}"
    if rounding:
        verdict += f" and PyTorch's own error against float64 is {rounding:.1e}"
    if not difference <= max(TOLERANCES[args.dtype] * largest, ROUNDING_SLACK * rounding):
        sys.exit(f"the forces differ by {verdict}")
    print(f"the forces agree to {verdict}")


if __name__ == "__main__":
    main()
