"""Small networks of torch.nn's attention and recurrent layers, each of which PyTorch runs as one op.

compare.py traces and freezes each one. Needs a GPU and torchvision.
"""

import torch
import torchvision
from suite import Workload
from torch import Tensor, nn


class Policy(nn.Module):
    """A recurrent core and a perceptron, which turn observations into actions."""

    def __init__(self, core: nn.RNNBase) -> None:
        super().__init__()
        self.core = core
        self.head = nn.Sequential(nn.Linear(core.hidden_size, 128), nn.ELU(), nn.Linear(128, 12))

    def forward(self, observations: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        features, last = self.core(observations, state if len(state) > 1 else state[0])
        return self.head(features[-1]), *(last if len(state) > 1 else [last])


def served(name: str, model: nn.Module, dtype: torch.dtype, *shapes: tuple[int, ...]) -> Workload:
    model = model.eval().requires_grad_(False).to("cuda", dtype)
    return Workload(name, model, lambda i: tuple(i.normal(*shape, dtype=dtype) for shape in shapes), 0)


def policy(name: str, core: nn.RNNBase, steps: int, batch: int) -> Workload:
    state = [(core.num_layers, batch, core.hidden_size)] * (2 if isinstance(core, nn.LSTM) else 1)
    return served(name, Policy(core), torch.float32, (steps, batch, core.input_size), *state)


def vision_transformer() -> nn.Module:
    model: nn.Module = torchvision.models.vit_b_16()
    model.heads = nn.Linear(768, 1000)  # its own head starts as zeros, whose result would check nothing
    return model


def encoder() -> nn.Module:
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, activation="gelu", batch_first=True), 6)


torch.manual_seed(0)
GROUPS = {
    "layers": [
        served("encoder_b1", encoder(), torch.float16, (1, 64, 512)),
        served("encoder_b64", encoder(), torch.float16, (64, 256, 512)),
        served("vit_b_16_b1", vision_transformer(), torch.float16, (1, 3, 224, 224)),
        policy("lstm_step_b1", nn.LSTM(48, 256, 2), 1, 1),
        policy("lstm_8_steps_b16", nn.LSTM(48, 256, 2), 8, 16),
        policy("gru_step_b1024", nn.GRU(48, 256), 1, 1024),
    ]
}
