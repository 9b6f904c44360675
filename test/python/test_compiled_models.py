"""Third-party models, unchanged, under torch.compile. They are tiny in the emulator, and of real sizes on a GPU."""

import copy
import importlib.util
import sys

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, ROOT, counting

sys.path.append(str(ROOT / "bench"))

from applications.potentials import models as potentials
from harness.accuracy import distance


def size(full, tiny):
    return full if DEVICE == "cuda" else tiny


@pytest.fixture(autouse=True)
def fresh_dynamo_without_tf32(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def assert_trains_like_eager(eager, loss_of, batches, rate):
    """Holds every loss, the last gradients, and the parameters and buffers against eager's."""

    def train(model, forward):
        optimizer, losses = torch.optim.SGD(model.parameters(), rate, momentum=0.9), []
        for batch in batches:
            optimizer.zero_grad()
            loss = loss_of(forward, *batch)
            with counting() as backward:
                loss.backward()
            optimizer.step()
            losses.append(loss.item())
        kinds = [p.grad for p in model.parameters()], model.state_dict().values()
        return losses, [torch.cat([t.double().flatten() for t in kind]) for kind in kinds], backward.launches

    own = copy.deepcopy(eager)
    with counting() as counts:
        losses, tensors, backward_launches = train(own, torch.compile(own, backend="tsfuser"))
    eager_losses, eager_tensors, _ = train(eager, eager)
    assert losses == pytest.approx(eager_losses, rel=1e-3)
    assert distance(tensors, eager_tensors) < 5e-3
    assert counts.fallbacks == 0
    assert counts.launches > len(batches) * backward_launches > 0


def test_generate_gives_eagers_tokens_while_its_cache_grows(device):
    transformers = pytest.importorskip("transformers")
    width = size(512, 32)
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=11 * width // 4,
        num_hidden_layers=size(4, 1),
        num_attention_heads=size(8, 4),
        num_key_value_heads=2,
        vocab_size=size(32000, 100),
        initializer_range=width**-0.5,
        eos_token_id=None,
        pad_token_id=0,
    )
    model = transformers.LlamaForCausalLM(config).to(device).eval()
    prompts = torch.randint(1, config.vocab_size, (2, size(20, 5)), device=device)
    prompts[0, :2] = config.pad_token_id

    def generate(tokens):
        options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
        return model.generate(prompts, attention_mask=prompts != 0, max_new_tokens=tokens, **options)

    wanted = generate(size(48, 8))
    assert len(wanted.sequences[0, prompts.size(1) :].unique()) > 2, "one repeated token would check little"
    model.forward = torch.compile(model.forward, backend="tsfuser")
    generate(4)
    with torch.compiler.set_stance("fail_on_recompile"), counting() as counts:
        got = generate(len(wanted.logits))
    assert got.sequences.tolist() == wanted.sequences.tolist()
    assert distance(got.logits, wanted.logits) < 1e-4
    assert counts.launches > len(wanted.logits)
    assert counts.fallbacks == 0


def test_a_timm_model_trains_with_eagers_losses(device):
    def loss_of(model, pictures, labels):
        return F.cross_entropy(model(pictures), labels)

    timm = pytest.importorskip("timm")
    scale = size({}, {"channel_multiplier": 0.25})
    model = timm.create_model(size("efficientnet_b0", "test_efficientnet"), num_classes=10, **scale).to(device)
    shape = size((16, 3, 128, 128), (4, 3, 33, 33))
    batches = [
        (torch.randn(shape, device=device), torch.randint(10, shape[:1], device=device)) for _ in range(size(6, 2))
    ]
    assert_trains_like_eager(model, loss_of, batches, rate=1e-4)


def test_schnet_trains_on_forces_while_its_edges_change(device):
    def loss_of(model, positions, *rest):
        energy = model(positions.requires_grad_(), *rest)
        (gradient,) = torch.autograd.grad(energy, positions, create_graph=True)
        return 0.01 * (energy / len(positions)).square() + (gradient - positions.detach().sin()).square().mean()

    if not importlib.util.find_spec("schnetpack"):
        pytest.skip("schnetpack is not installed")
    frames = [potentials.water(atoms, device) for atoms in size((300, 330, 360) * 2, (6, 9))]
    assert_trains_like_eager(potentials.build("schnet", device, script=False, train=True), loss_of, frames, rate=1e-3)
