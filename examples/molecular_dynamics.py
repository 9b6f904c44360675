"""Steps a hot copper crystal with an embedded-atom potential, with and without tsfuser.

    python examples/molecular_dynamics.py

Forces are the gradient of a scripted energy. The neighbour list is made anew every ten steps, so the number of pairs
keeps changing. With no GPU, set TSFUSER_EMULATE=1 and pass --cells=3 --steps=30.
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

import tsfuser

# Lengths are in angstroms, energies in eV and masses in atomic units, so a unit of time is 10.2 fs.
LATTICE = 3.61
MASS = 63.5
TEMPERATURE = 0.1
TIME_STEP = 0.2
CUTOFF = 4.8
SKIN = 0.5
STEPS_PER_LIST = 10
TOLERANCE = 1e-8

Energy = Callable[[Tensor, Tensor, Tensor, float, float], Tensor]


def energy(positions: Tensor, first: Tensor, second: Tensor, box: float, cutoff: float) -> Tensor:
    """The Sutton-Chen potential, faded out at the cutoff. Each pair is listed in both directions."""
    apart = positions.index_select(0, second) - positions.index_select(0, first)
    apart = apart - box * torch.round(apart / box)
    distance = torch.linalg.norm(apart, dim=-1)
    fade = 0.5 * (1.0 + torch.cos(math.pi * (distance / cutoff).clamp(max=1.0) ** 4))
    closeness = 3.61 / distance
    density = positions.new_zeros([positions.size(0)]).index_add(0, first, closeness**6 * fade)
    return 0.012382 * (0.5 * (closeness**9 * fade).sum() - 39.432 * density.sqrt().sum())


def neighbours(positions: Tensor, box: float) -> tuple[Tensor, ...]:
    apart = positions[:, None] - positions
    distance = torch.linalg.norm(apart - box * torch.round(apart / box), dim=-1).fill_diagonal_(math.inf)
    return tuple(index.contiguous() for index in (distance < CUTOFF + SKIN).nonzero(as_tuple=True))


def crystal(cells: int, device: str) -> tuple[Tensor, Tensor]:
    """The positions and velocities of a face-centred cubic crystal."""
    sites = [site for site in itertools.product(range(2 * cells), repeat=3) if sum(site) % 2 == 0]
    positions = torch.tensor(sites, dtype=torch.float64) * LATTICE / 2
    velocities = torch.randn(positions.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return positions.to(device), ((velocities - velocities.mean(0)) * math.sqrt(TEMPERATURE / MASS)).to(device)


@dataclass
class Run:
    energies: Tensor  # potential and kinetic together, at each new neighbour list
    pair_counts: set[int]
    steps_per_second: float


def simulate(potential: Energy, cells: int, steps: int, device: str) -> Run:
    """Leapfrog integration."""
    positions, velocities = crystal(cells, device)
    box, kick = cells * LATTICE, TIME_STEP / MASS
    energies, pair_counts = [], set()
    start = time.perf_counter()
    for step in range(steps):
        if step % STEPS_PER_LIST == 0:
            first, second = neighbours(positions, box)
            pair_counts.add(len(first))
        at = positions.detach().requires_grad_()
        total = potential(at, first, second, box, CUTOFF)
        (gradient,) = torch.autograd.grad(total, at)
        if step % STEPS_PER_LIST == 0:
            energies.append(total.detach() + 0.5 * MASS * (velocities - 0.5 * kick * gradient).square().sum())
        velocities.sub_(gradient, alpha=kick)
        positions.add_(velocities, alpha=TIME_STEP)
    found = torch.stack(energies).cpu()  # waits for the device
    return Run(found, pair_counts, steps / (time.perf_counter() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cells", type=int, default=5, help="unit cells along each edge, of four atoms each")
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    if args.cells * LATTICE < 2 * (CUTOFF + SKIN) or args.steps < 1:
        parser.error("there must be 3 cells or more, so that an atom meets only one image of another, and 1 step")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.autograd.set_multithreading_enabled(False)  # waking autograd's thread takes longer than these kernels

    def warm_run(potential: Energy) -> Run:
        simulate(potential, args.cells, min(args.steps, 5 * STEPS_PER_LIST), device)
        return simulate(potential, args.cells, args.steps, device)

    scripted = torch.jit.script(energy)
    fused = tsfuser.optimize(scripted)
    with tsfuser.enabled(False):
        runs = {"eager": warm_run(energy), "TorchScript": warm_run(scripted)}
    runs["tsfuser"] = warm_run(fused)
    if tsfuser.stats().launches == 0:
        raise SystemExit("nothing was fused: there is no GPU, and TSFUSER_EMULATE is not set")

    counts = runs["tsfuser"].pair_counts
    print(f"{4 * args.cells**3} atoms on {device}, {len(counts)} lengths of list from {min(counts)} to {max(counts)}")
    for name, run in runs.items():
        first, last = run.energies[0], run.energies[-1]
        print(f"{name:12}{run.steps_per_second:9.0f} steps/s   energy {first:.6f} -> {last:.6f} eV")
    difference = (runs["tsfuser"].energies / runs["eager"].energies - 1).abs().max().item()
    if not difference < TOLERANCE:
        raise SystemExit(f"the energies differ by {difference:.1e} of their size")
    print(f"the energies agree to {difference:.1e} of their size, with {tsfuser.stats().compiled} kernels compiled")


if __name__ == "__main__":
    main()
