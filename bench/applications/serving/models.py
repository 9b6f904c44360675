"""Third-party programs as a server runs them, with random weights.

Each is imported from its own package: torchvision, torchaudio, transformers or kornia.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from suite import Arguments, Inputs
from torch import Tensor, float16, float32, nn

Program = Callable[..., Any]

FLOAT32_TOLERANCE = 1e-4
FLOAT16_TOLERANCE = 2e-2
# For models that magnify rounding in float32. Changing kornia's inputs by one rounding moves its results by 2e-4.
MAGNIFIED_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Case:
    eager: Program
    to_torchscript: Callable[[], Program]
    arguments: Arguments
    checked: Callable[[Any], Any] = lambda result: result  # the part of a result that is held against eager's


@dataclass(frozen=True)
class Workload:
    build: Callable[[Inputs], Case]
    compiled: bool = False  # torch.compile is among its default backends
    tolerance: float = FLOAT32_TOLERANCE  # of the distance from eager's results, at the full size
    convolves_in_float32: bool = False  # which cuDNN rounds to TF32 by default


def half(i: Inputs) -> torch.dtype:
    return float16 if i.device == "cuda" else float32


def pixels(i: Inputs, *shape: int) -> Tensor:
    return torch.rand(shape, device=i.device)


def served(i: Inputs, make: Callable[[], nn.Module], dtype: torch.dtype = float32) -> nn.Module:
    with torch.device(i.device):
        model = make()
    return model.eval().requires_grad_(False).to(i.device, dtype)


def scripted(model: nn.Module, *arguments: Any, checked: Callable[[Any], Any] = lambda result: result) -> Case:
    return Case(model, lambda: torch.jit.freeze(torch.jit.script(model.eval())), arguments, checked)


def traced(model: nn.Module, *arguments: Any) -> Case:
    return Case(model, lambda: torch.jit.freeze(torch.jit.trace(model.eval(), arguments, check_trace=False)), arguments)


def calibrate(model: nn.Module, run: Callable[[], Any]) -> None:
    """Gives batch norms the statistics of one run, so that random weights neither blow up nor die out."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
    run()
    model.eval()


# torchvision


def resnet18(i: Inputs) -> Case:
    from torchvision import models

    side = i.size(224, 32)
    model = served(i, models.resnet18, half(i)).to(memory_format=torch.channels_last)
    return scripted(model, i.normal(1, 3, side, side, dtype=half(i)).contiguous(memory_format=torch.channels_last))


def raft_small(i: Inputs) -> Case:
    from torchvision.models import optical_flow

    first, second = (2 * pixels(i, 1, 3, i.size(256, 128), i.size(384, 128)) - 1 for _ in range(2))
    return scripted(served(i, optical_flow.raft_small), first, second, i.size(12, 2))


def best_scores(result: Any) -> Tensor:
    """Random weights give near ties, which rounding may reorder; so boxes are not compared. Script adds the losses."""
    detections = result[1] if isinstance(result, tuple) else result
    return detections[0]["scores"][:20]


def detector(i: Inputs, make: Callable[[], nn.Module], side: int) -> Case:
    model = served(i, make)
    calibrate(model, lambda: model([pixels(i, 3, side, side) for _ in range(i.size(8, 2))]))
    return scripted(model, [pixels(i, 3, side, side)], checked=best_scores)


def ssdlite(i: Inputs) -> Case:
    from torchvision.models import detection

    options = {"weights_backbone": None, "num_classes": i.size(21, 3)}
    return detector(i, lambda: detection.ssdlite320_mobilenet_v3_large(**options), 320)


# transformers


class Encoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state


class DecoderStep(nn.Module):
    """One token, with the key-value cache passed in and out as tensors."""

    def __init__(self, model: nn.Module) -> None:
        from transformers import DynamicCache  # in forward, this import would break Dynamo's graph

        super().__init__()
        self.model, self.cache_type = model, DynamicCache

    def forward(self, token: Tensor, position: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = self.cache_type()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids=token, position_ids=position, past_key_values=cache, use_cache=True).logits
        return logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


def padded_sentence(i: Inputs) -> tuple[Tensor, Tensor]:
    length = i.size(128, 8)
    return i.integers(1000, 1, length), (torch.arange(length, device=i.device) < 0.8 * length).long()[None]


def bert(i: Inputs) -> Case:
    from transformers import BertConfig, BertModel

    config = BertConfig(
        num_hidden_layers=i.size(12, 1), hidden_size=i.size(768, 48), intermediate_size=i.size(3072, 64)
    )
    return traced(served(i, lambda: Encoder(BertModel(config)), half(i)), *padded_sentence(i))


def llama_step(i: Inputs) -> Case:
    from transformers import LlamaConfig, LlamaForCausalLM

    layers, width, seen = i.size(8, 2), i.size(1024, 64), i.size(255, 5)
    sizes = {"hidden_size": width, "intermediate_size": 11 * width // 4, "num_hidden_layers": layers}
    config = LlamaConfig(**sizes, num_attention_heads=16, num_key_value_heads=4, vocab_size=i.size(32000, 1000))
    past = [i.normal(1, 4, seen, width // 16, dtype=half(i)) for _ in range(2 * layers)]
    model = served(i, lambda: DecoderStep(LlamaForCausalLM(config)), half(i))
    return traced(model, i.integers(1000, 1, 1), torch.full((1, 1), seen, device=i.device), *past)


# torchaudio


class EmformerStep(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, chunk: Tensor, lengths: Tensor, states: list[list[Tensor]]
    ) -> tuple[Tensor, Tensor, list[list[Tensor]]]:
        return self.model.infer(chunk, lengths, states)


def mfcc(i: Inputs) -> Case:
    from torchaudio import transforms

    model = transforms.MFCC(16000, 40, melkwargs={"n_fft": 400, "hop_length": 160, "n_mels": 64})
    return scripted(model.to(i.device), i.normal(1, i.size(160_000, 1600)))


def emformer_step(i: Inputs) -> Case:
    from torchaudio.models import Emformer

    width = i.size(512, 16)
    context = {"segment_length": 4, "left_context_length": 30, "right_context_length": 1, "activation": "gelu"}
    model = served(i, lambda: EmformerStep(Emformer(width, 8, 4 * width, i.size(8, 2), **context)))
    lengths, states = torch.tensor([5], device=i.device), None
    for _ in range(10):  # fills the left context
        _, _, states = model.model.infer(i.normal(1, 5, width), lengths, states)
    return scripted(model, i.normal(1, 5, width), lengths, states)


def lstm_loop(i: Inputs) -> Case:
    """The layer-normed LSTM of torchaudio's RNN-T predictor: a Python loop over time."""
    from torchaudio.models.rnnt import _CustomLSTM

    width, batch = i.size(512, 8), 4
    model = served(i, lambda: _CustomLSTM(width, width, layer_norm=True))
    return scripted(model, i.normal(i.size(50, 20), batch, width), [i.normal(batch, width), i.normal(batch, width)])


# kornia


class Features(nn.Module):
    """Warps a picture, then finds its edges and corners."""

    def forward(self, picture: Tensor, homography: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        import kornia

        # Not warp_perspective: it writes to a tensor that a trace holds as a constant, so any trace of it is wrong.
        warped = kornia.geometry.homography_warp(picture, homography, (int(picture.size(2)), int(picture.size(3))))
        smooth = kornia.filters.gaussian_blur2d(kornia.color.rgb_to_grayscale(warped), (5, 5), (1.5, 1.5))
        return kornia.color.rgb_to_lab(warped), kornia.filters.sobel(smooth), kornia.feature.harris_response(smooth)


def kornia_features(i: Inputs) -> Case:
    sys.modules.setdefault(
        "kornia_rs", mock.MagicMock()
    )  # kornia imports this reader of files, and never calls it here
    homography = torch.tensor([[[0.9, 0.1, 0.02], [-0.1, 0.9, 0.01], [0.05, 0.0, 1.0]]], device=i.device)
    return traced(Features(), pixels(i, 1, 3, i.size(480, 12), i.size(640, 16)), homography)


WORKLOADS = {
    "resnet18": Workload(resnet18, compiled=True, tolerance=FLOAT16_TOLERANCE),
    "raft_small": Workload(raft_small, tolerance=MAGNIFIED_TOLERANCE, convolves_in_float32=True),
    "ssdlite": Workload(ssdlite, tolerance=MAGNIFIED_TOLERANCE, convolves_in_float32=True),
    "bert": Workload(bert, compiled=True, tolerance=FLOAT16_TOLERANCE),
    "llama_step": Workload(llama_step, compiled=True, tolerance=FLOAT16_TOLERANCE),
    "mfcc": Workload(mfcc, compiled=True),
    "emformer_step": Workload(emformer_step),
    "lstm_loop": Workload(lstm_loop),
    "kornia_features": Workload(kornia_features, tolerance=MAGNIFIED_TOLERANCE, convolves_in_float32=True),
}
