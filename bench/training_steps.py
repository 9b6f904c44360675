"""Training steps of whole networks under autocast: the loss, and the gradients of all parameters.

    python compare.py --suite training_steps --backends eager,inductor,optimize

compare.py traces each network. TorchScript's own autodiff fails on the Llama's mixed dtypes, so the backends `nnc` and
`tsfuser` can run only the ResNet. Needs a GPU, torchvision and transformers.
"""

import torch
import torchvision
import transformers
from suite import Arguments, Inputs, Workload
from torch import Tensor, nn


class Loss(nn.Module):
    """The forward half of a step. A trace of it holds autocast's conversions."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16, cache_enabled=False):
            result = self.model(inputs)
            logits = result if isinstance(result, Tensor) else result.logits
            # A trace misses the conversion that autocast makes inside cross_entropy, and would give a bfloat16 loss.
            return nn.functional.cross_entropy(logits.flatten(0, -2).float(), labels)


def resnet50(batch: int) -> Workload:
    def labelled_pictures(i: Inputs) -> Arguments:
        return i.normal(batch, 3, 224, 224).contiguous(memory_format=torch.channels_last), i.integers(1000, batch)

    model = Loss(torchvision.models.resnet50()).to("cuda", memory_format=torch.channels_last)
    return Workload(f"train_resnet50_b{batch}", model, labelled_pictures, 0)


def llama(batch: int, length: int) -> Workload:
    def labelled_tokens(i: Inputs) -> Arguments:
        return i.integers(1000, batch, length), i.integers(1000, batch * length)

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 6, "num_attention_heads": 16}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, use_cache=False))
    return Workload(f"train_llama_b{batch}", Loss(model).to("cuda"), labelled_tokens, 0)


torch.manual_seed(0)
GROUPS = {"training": [resnet50(64), llama(8, 1024)]}
