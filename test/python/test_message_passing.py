"""A small equivariant potential, written as e3nn writes its layers, on extreme systems and on wrong edges."""

import pytest
import torch
from support import DEVICE, counting
from torch import Tensor, nn

import tsfuser

pytestmark = pytest.mark.xdist_group("message_passing")

CHANNELS = 8
BASIS = 4


def couplings() -> Tensor:
    """How a scalar and a vector, twice, give a scalar and a vector: by scaling, and by dot and cross products."""
    table = torch.zeros(4, 4, 4)
    table[0, 0, 0] = 1.0
    for i, j, k in [(1, 2, 3), (2, 3, 1), (3, 1, 2)]:
        table[0, i, i] = table[i, 0, i] = 3**-0.5
        table[i, i, 0] = 3**-0.5
        table[i, j, k], table[j, i, k] = 6**-0.5, -(6**-0.5)
    return table


class Potential(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(2, CHANNELS, 4))
        self.radial = nn.Parameter(torch.randn(BASIS, CHANNELS))
        self.readout = nn.Parameter(torch.randn(CHANNELS))
        self.register_buffer("table", couplings())
        self.register_buffer("frequencies", torch.arange(1.0, BASIS + 1))

    def forward(self, positions: Tensor, species: Tensor, edges: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        strain = torch.zeros(3, 3, dtype=positions.dtype, device=positions.device).requires_grad_()
        strained = positions + positions @ (0.5 * (strain + strain.t()))
        sender, receiver = edges[0], edges[1]
        vectors = strained[receiver] - strained[sender]
        lengths = torch.linalg.norm(vectors, dim=-1, keepdim=True)
        harmonics = torch.cat([torch.ones_like(lengths), vectors / lengths], dim=-1)
        weights = (torch.sin(self.frequencies * lengths) / lengths) @ self.radial
        features = self.embedding[species]
        outer = torch.einsum("zui,zj->zuij", features[sender], harmonics)
        messages = torch.einsum("zuk,zu->zuk", torch.tensordot(outer, self.table, ([2, 3], [0, 1])), weights)
        index = receiver.view(-1, 1, 1).expand_as(messages)
        features = features + torch.zeros_like(features).scatter_add_(0, index, messages) / 50.0
        energy = (torch.einsum("zui,zui->zu", features, features).log1p() @ self.readout).sum()
        gradient, virial = torch.autograd.grad([energy], [positions, strain])
        assert gradient is not None and virial is not None
        return energy, -gradient, virial


def system(atoms, edges):
    positions = torch.randn(atoms, 3, device=DEVICE).requires_grad_()
    return positions, torch.randint(2, (atoms,), device=DEVICE), edges.to(DEVICE)


def star(neighbours):
    """Atom 0 and each of the others are neighbours."""
    others = torch.arange(1, neighbours + 1)
    inward = torch.stack([others, torch.zeros_like(others)])
    return torch.cat([inward, inward.flip(0)], dim=1)


@pytest.fixture(scope="module")
def potentials():
    eager = Potential().to(DEVICE).requires_grad_(False)
    return eager, tsfuser.optimize(torch.jit.script(eager))


@pytest.mark.parametrize(
    ("atoms", "neighbours"), [(5, 0), (1, 0), (5001, 5000)], ids=["no edges", "one atom", "5,000 neighbours"]
)
def test_an_extreme_system_gets_eagers_energy_forces_and_virial(potentials, atoms, neighbours):
    eager, fused = potentials
    arguments = system(atoms, star(neighbours))
    with counting() as counts:
        results = fused(*arguments)
    assert counts.launches > 0 and counts.fallbacks == 0, tsfuser._C.last_refusal()
    for got, wanted in zip(results, eager(*arguments)):
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-5 * wanted.abs().max().item())


@pytest.mark.skipif(DEVICE == "cuda", reason="a device-side assert ends the process's use of the GPU")
@pytest.mark.parametrize("row", [0, 1], ids=["sender", "receiver"])
def test_an_edge_to_an_atom_that_does_not_exist_is_reported(potentials, row):
    _, fused = potentials
    positions, species, edges = system(5001, star(5000))
    fused(positions, species, edges)
    edges[row, 77] = len(positions)
    with counting() as counts, pytest.raises(RuntimeError, match="index"):
        fused(positions, species, edges)
    assert counts.fallbacks == 0
