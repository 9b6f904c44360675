"""Checks five machine-learned potentials against eager, and times and profiles them under each backend.

python run.py OUT                                              # energy and forces
python run.py OUT --tasks train --atoms 300                    # force matching
python run.py OUT --check --tasks forces,stress,train,frozen   # results alone
python run.py OUT --check --device cpu --models schnet         # in the emulator
"""

import argparse
import itertools
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2]))

from applications import driver
from applications.report import FUSING, SCRIPTED

MODELS = ["nequip", "mace", "mace_float64", "tensornet", "schnet", "ani2x"]  # the slowest to build come first
TASKS = ["forces", "stress", "train", "frozen"]
SCRIPT_TASKS = ("stress", "frozen")  # what Inductor has no counterpart of
BACKENDS = {
    "eager": "with TorchScript off, inside e3nn too; it always runs, as it is the reference",
    "nnc": "TorchScript without tsfuser",
    "tsfuser": "TorchScript after import tsfuser",
    "optimize": "tsfuser.optimize",
    "inductor": "torch.compile of the energy, with dynamic numbers of atoms and edges",
    "inductor_static": "Inductor on a trace of the whole step, once for each size",
}
# Dynamo fails on MACE, and is untried on NequIP. TorchANI's sizes depend on values, so it has no trace.
UNSUITED = {"inductor": ("nequip", "mace", "mace_float64"), "inductor_static": ("ani2x",)}
ATOMS = {"cuda": [100, 1000, 5000], "cpu": [9]}


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.replace(",", " ").split()]


def sizes(backend: str, args: argparse.Namespace) -> dict[str, int]:
    found = {}
    for atoms in sorted(args.atoms or ATOMS[args.device]):
        if backend != "inductor_static" or atoms in args.static_atoms:
            found[str(atoms)] = atoms
        if backend != "inductor_static" and atoms in args.changing:
            found[f"{atoms} changing"] = atoms
    return found


def is_suited(model: str, task: str, backend: str) -> bool:
    return model not in UNSUITED.get(backend, ()) and (task not in SCRIPT_TASKS or backend in SCRIPTED)


def make_job(model: str, task: str, backend: str, args: argparse.Namespace) -> driver.Job:
    variables = {"PYTORCH_JIT": str(int(backend in SCRIPTED)), "TORCHINDUCTOR_COMPILE_THREADS": "3"}
    return driver.Job(
        "applications.potentials.subject:Potential", model, backend, task, sizes(backend, args), variables
    )


def main() -> None:
    parser = driver.make_parser(__doc__, MODELS, BACKENDS, warm_calls=6)
    add = parser.add_argument
    by_default = "by default forces, and with --check stress too"
    add("--tasks", type=driver.names_among(TASKS), help=f"some of {','.join(TASKS)}; {by_default}")
    add("--atoms", type=numbers, help="the sizes; by default 100,1000,5000, or 9 in the emulator")
    add("--changing", type=numbers, default=[100, 1000], help="those of the sizes that also run with changing edges")
    add("--static-atoms", type=numbers, default=[1000], help="those of the sizes that inductor_static runs")
    args = parser.parse_args()
    backends = args.backends or (FUSING if args.check else BACKENDS)
    tasks = args.tasks or (["forces", "stress"] if args.check else ["forces"])
    jobs = []
    for model, task in itertools.product(args.models, tasks):
        jobs.append(eager := make_job(model, task, "eager", args))
        for backend in backends:
            if backend != "eager" and is_suited(model, task, backend) and sizes(backend, args):
                jobs.append(job := make_job(model, task, backend, args))
                job.reference = eager
    driver.run(jobs, args)


if __name__ == "__main__":
    main()
