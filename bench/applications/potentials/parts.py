"""Small programs cut down from the potentials, each timed on the GPU under eager and tsfuser.optimize.

    python parts.py                         # 5,000 atoms and 270,000 edges
    python parts.py --device cpu --atoms 4  # in the emulator

The first two programs are scatters, and the third has the pattern of TensorNet's slowest kernel. The last four are
pairs: a contraction as the libraries write it, and the same one spelt in elementwise ops and sums, which shows what
fusing it gives. The exit status is 1 if a result is not eager's.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

sys.path.append(str(Path(__file__).resolve().parents[2]))

from harness.accuracy import distance
from harness.reporting import cell, print_table
from harness.timing import steady_seconds

TOLERANCE = 1e-4
CHANNELS = 128
NEIGHBOURS = 54


def wide_scatter(messages: Tensor, to: Tensor, atoms: int) -> Tensor:
    """MACE, NequIP: rows of thousands of floats are summed by receiver."""
    index = to.unsqueeze(-1).expand_as(messages)
    return torch.zeros(atoms, messages.size(1), device=messages.device).scatter_add_(0, index, messages)


def scatter_across_layouts(features: Tensor, weights: Tensor, source: Tensor, to: Tensor) -> Tensor:
    """TensorNet: the gathered tensor has its channels innermost, and the target has them outermost."""
    messages = weights[..., None, None] * features.permute(0, 3, 1, 2).index_select(0, source)
    return torch.zeros(features.size(0), weights.size(1), 3, 3, device=weights.device).index_add(0, to, messages)


def scatter_then_norm(weights: Tensor, shapes: Tensor, to: Tensor, atoms: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """TensorNet: backward sums each edge's gathered gradient over channels, which repeats work of its atom."""
    zeros = torch.zeros(atoms, weights.size(2), 3, 3, device=weights.device)
    a = zeros.index_add(0, to, weights[0][..., None, None] * shapes[0][:, None])
    b = zeros.index_add(0, to, weights[1][..., None, None] * shapes[1][:, None])
    c = zeros.index_add(0, to, weights[2][..., None, None] * shapes[2][:, None])
    norm = torch.layer_norm((a + b + c).square().sum((-2, -1)), [weights.size(2)])
    return norm, a.permute(0, 2, 3, 1), b.permute(0, 2, 3, 1), c.permute(0, 2, 3, 1)


def small_matmul(a: Tensor, b: Tensor) -> Tensor:
    """TensorNet: 3 x 3 products, one for each atom and channel."""
    return a @ b + b @ a


def small_matmul_spelt_out(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-1) * b.unsqueeze(-3) + b.unsqueeze(-1) * a.unsqueeze(-3)).sum(-2)


def path(features: Tensor, harmonics: Tensor, weights: Tensor, coupling: Tensor, source: Tensor, to: Tensor) -> Tensor:
    """e3nn: one path of a tensor product (l = 1 with l = 2 gives l = 2), between a gather and a scatter."""
    outer = torch.einsum("eui,ej->euij", features.index_select(0, source), harmonics)
    messages = torch.einsum("euk,eu->euk", torch.tensordot(outer, coupling, ([2, 3], [0, 1])), weights)
    return torch.zeros(features.size(0), features.size(1), 5, device=weights.device).index_add(0, to, messages)


def path_spelt_out(
    features: Tensor, harmonics: Tensor, weights: Tensor, coupling: Tensor, source: Tensor, to: Tensor
) -> Tensor:
    mixed = (harmonics[:, None, :, None] * coupling).sum(2)
    messages = (features.index_select(0, source).unsqueeze(-1) * mixed.unsqueeze(1)).sum(2) * weights.unsqueeze(-1)
    return torch.zeros(features.size(0), features.size(1), 5, device=weights.device).index_add(0, to, messages)


def cases(atoms: int, device: str) -> list[tuple[str, Callable[..., object], tuple[object, ...]]]:
    def values(*shape: int) -> Tensor:
        return torch.randn(shape, device=device, requires_grad=True)

    edges = atoms * NEIGHBOURS
    ordered = torch.arange(atoms, device=device).repeat_interleave(NEIGHBOURS)
    nearby = (ordered + torch.randint(-200, 200, (edges,), device=device)) % atoms
    hub = nearby.index_fill(0, torch.randperm(edges, device=device)[:atoms], 0)  # one atom is the neighbour of all
    features = values(atoms, 3, 3, CHANNELS)
    wide, weights, square = values(edges, 2048), values(edges, CHANNELS), values(atoms, CHANNELS, 3, 3)
    coupled = (values(atoms, CHANNELS, 3), values(edges, 5), weights, values(3, 5, 5).detach(), nearby, ordered)
    return [
        ("wide_scatter, sorted", wide_scatter, (wide, ordered, atoms)),
        ("wide_scatter, unsorted", wide_scatter, (wide, nearby, atoms)),
        ("wide_scatter, one hub", wide_scatter, (wide, hub, atoms)),
        ("scatter_across_layouts", scatter_across_layouts, (features, weights, nearby, ordered)),
        ("scatter_across_layouts, one hub", scatter_across_layouts, (features, weights, hub.flip(0), hub)),
        ("scatter_then_norm", scatter_then_norm, (values(3, edges, CHANNELS), values(3, edges, 3, 3), ordered, atoms)),
        ("small_matmul", small_matmul, (square, values(*square.shape))),
        ("small_matmul_spelt_out", small_matmul_spelt_out, (square, values(*square.shape))),
        ("path", path, coupled),
        ("path_spelt_out", path_spelt_out, coupled),
    ]


def measure(program: Callable[..., object], arguments: tuple[object, ...]) -> tuple[float, float, list[Tensor]]:
    """The times of forward and of backward, and all their results."""
    returned = program(*arguments)
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    inputs = [each for each in arguments if isinstance(each, Tensor) and each.requires_grad]
    torch.manual_seed(1)
    seeds = [torch.randn(each.shape, device=each.device) for each in outputs]

    def backward() -> tuple[Tensor, ...]:
        return torch.autograd.grad(outputs, inputs, seeds, retain_graph=True)

    results = [each.detach() for each in (*outputs, *backward())]
    return steady_seconds(lambda: program(*arguments), least_calls=1), steady_seconds(backward, least_calls=1), results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--atoms", type=int, default=5000)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is the emulator")
    args = parser.parse_args()
    os.environ |= {"TSFUSER_EMULATE": "1"} if args.device == "cpu" else {}
    tsfuser = importlib.import_module("tsfuser")
    rows, errors = [], []
    for name, program, arguments in cases(args.atoms, args.device):
        eager = measure(program, arguments)
        fused = measure(tsfuser.optimize(torch.jit.script(program)), arguments)
        errors.append(distance(fused[2], eager[2]))
        times = (cell(time, ".2f", 1e3) for time in (eager[0], fused[0], eager[1], fused[1]))
        rows.append([name, *times, cell(errors[-1], ".0e")])
    print_table(["ms", "eager forward", "tsfuser forward", "eager backward", "tsfuser backward", "error"], rows)
    sys.exit(max(errors) > TOLERANCE)


if __name__ == "__main__":
    main()
