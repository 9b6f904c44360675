"""Random layers of message passing in the style of equivariant networks, for comparison with eager.

python tensor_products.py 0 100 [--large]   # checks these seeds
"""

import random
import sys

import torch
from torch import Tensor, nn

LARGE_POINTS = 600_000  # edges times channels, at which kernels are joined and scheduled as large ones


class Path(nn.Module):
    """Couples one block of the features with one of the harmonics. Each `form` spells that in another way."""

    form: torch.jit.Final[int]

    def __init__(self, features: slice, harmonics: slice, channels: int, chance: random.Random) -> None:
        super().__init__()
        self.features = [features.start, features.stop]
        self.harmonics = [harmonics.start, harmonics.stop]
        self.channels = channels
        self.form = chance.randrange(6)
        self.scale = chance.uniform(0.5, 2)
        shape = (features.stop - features.start) // channels, harmonics.stop - harmonics.start, chance.choice([1, 3, 5])
        self.register_buffer("table", torch.randn(shape, dtype=torch.float64) * (torch.rand(shape) < 0.3))

    def forward(self, features: Tensor, harmonics: Tensor, weights: Tensor) -> Tensor:
        edges = features.size(0)
        x = features[:, self.features[0] : self.features[1]].reshape(edges, self.channels, -1)
        y = harmonics[:, self.harmonics[0] : self.harmonics[1]]
        if self.form == 0:
            coupled = torch.einsum("ijk,eui,ej,eu->euk", self.table, x, y * self.scale, weights)
        elif self.form == 1:
            outer = torch.einsum("ej,eui->euji", y, x)
            coupled = torch.tensordot(outer, self.table * self.scale, dims=([2, 3], [1, 0])) * weights[:, :, None]
        elif self.form == 2:
            partial = torch.tensordot(y / self.scale, self.table, dims=([1], [1]))
            coupled = torch.einsum("eik,eui->euk", partial, torch.einsum("eui,eu->eui", x, weights))
        elif self.form == 3:
            coupled = torch.einsum("eu,ej->eju", x.sum(-1) * weights, y).permute(0, 2, 1)
        elif self.form == 4:
            coupled = (x * y[:, None, :1]).flip(-1).tanh() * weights[:, :, None]
        else:
            coupled = torch.einsum("ijk,eui,ej->euk", self.table, x, y).softmax(1) + weights[:, :, None]
        return coupled.reshape(edges, -1)


def blocks(widths: list[int]) -> list[slice]:
    return [slice(sum(widths[:k]), sum(widths[: k + 1])) for k in range(len(widths))]


class Layer(nn.Module):
    def __init__(self, chance: random.Random, is_large: bool) -> None:
        super().__init__()
        self.channels = chance.choice([32, 96, 128] if is_large else [1, 3, 16, 20, 32])
        features = blocks([self.channels * width for width in chance.sample([1, 2, 3, 5], chance.randint(1, 3))])
        harmonics = blocks(chance.sample([1, 3, 5, 7], chance.randint(1, 3)))
        count = chance.randint(1, 4)
        self.paths = nn.ModuleList(
            Path(chance.choice(features), chance.choice(harmonics), self.channels, chance) for _ in range(count)
        )
        self.widths = features[-1].stop, harmonics[-1].stop, count * self.channels
        self.returns_messages = chance.random() < 0.2

    def forward(self, nodes: Tensor, harmonics: Tensor, weights: Tensor, edges: Tensor) -> Tensor:
        features, bent = nodes[edges[0]], harmonics.sin()
        parts = []
        for k, path in enumerate(self.paths):
            parts.append(path(features, bent, weights[:, k * self.channels : (k + 1) * self.channels]))
        messages = torch.cat(parts, 1)
        if self.returns_messages:
            return messages
        return messages.new_zeros(nodes.size(0), messages.size(1)).index_add(0, edges[1], messages).sin()


def check(seed: int, device: str, is_large: bool = False) -> None:
    """Asserts eager's result and derivatives at two numbers of edges, from kernels and with no fallback."""
    import tsfuser

    chance = random.Random(seed)
    torch.manual_seed(seed)
    layer = Layer(chance, is_large).to(device)
    fused = tsfuser.optimize(torch.jit.script(layer))
    is_deterministic, order = chance.random() < 0.3, chance.choice([1, 2])

    def derivatives(program: nn.Module, leaves: list[Tensor], edges: Tensor) -> list[tuple[Tensor, ...]]:
        found = [(program(*leaves, edges),)]
        for _ in range(order):
            found.append(torch.autograd.grad(sum(each.sin().sum() for each in found[-1]), leaves, create_graph=True))
        return found

    nodes, most_edges = chance.choice([1, 7, 40]), chance.choice([3, 50, 3000])
    most_edges = LARGE_POINTS // layer.channels if is_large else most_edges
    for count in (most_edges, most_edges - 1):
        shapes = zip((nodes, count, count), layer.widths, strict=True)
        leaves = [(torch.randn(shape, dtype=torch.float64, device=device) / 4).requires_grad_() for shape in shapes]
        edges = torch.randint(nodes, (2, count), device=device)
        before = tsfuser.stats()
        torch.use_deterministic_algorithms(is_deterministic)
        try:
            got = derivatives(fused, leaves, edges)
        finally:
            torch.use_deterministic_algorithms(False)
        counts = tsfuser.stats() - before
        assert counts.launches > 0 and counts.fallbacks == 0
        torch.testing.assert_close(got, derivatives(layer, leaves, edges), rtol=1e-6, atol=1e-6)


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        check(number, "cuda" if torch.cuda.is_available() else "cpu", is_large="--large" in sys.argv)
        print(f"seed {number} holds", flush=True)
