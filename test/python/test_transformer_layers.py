"""The ops that torch.nn's attention and encoder layers call while they need no gradients join a group."""

import pytest
import torch
from support import DEVICE, assert_fused, assert_same, counting, normal
from torch import Tensor, nn

import tsfuser

BATCH, LENGTH, WIDTH, HEADS = 3, 9, 32, 4


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def served(module, dtype=torch.float32):
    for parameter in module.parameters():
        parameter.normal_(0, 0.2)  # the biases start as zeros, and the norms' weights as ones
    return module.to(DEVICE, dtype).eval()


def sequences(batch=BATCH, length=LENGTH, dtype=torch.float32):
    return normal(batch, length, WIDTH, dtype=dtype)


def padding(batch=BATCH, length=LENGTH):
    """True past the end of each sequence. The last one is all padding, and so its results are NaN."""
    lengths = torch.linspace(length, 0, batch, device=DEVICE)
    return torch.arange(length, device=DEVICE) >= lengths[:, None]


def causal(length=LENGTH):
    return nn.Transformer.generate_square_subsequent_mask(length, device=DEVICE)


def blind_in_one_head():
    mask = normal(BATCH * HEADS, LENGTH, LENGTH) > 1
    mask[5, 2] = True
    return mask


MASKS = {
    "none": lambda: (None, None),
    "padding": lambda: (None, padding()),
    "causal": lambda: (causal(), None),
    "both": lambda: (causal().isinf(), padding()),
    "for each head": lambda: (blind_in_one_head(), None),
}


def assert_like_eager(module, *arguments, **tolerances):
    """Returns the names of the library steps of `module`, which is frozen and has no op of its own left unfused."""
    frozen = torch.jit.freeze(torch.jit.script(module))
    assert_fused(frozen, *arguments, eager=module, **tolerances)
    told = tsfuser.explain(frozen, *arguments)
    assert len(told.groups) == 1 and not told.unfused, told
    return [step.name for step in told.library_steps]


@pytest.mark.parametrize("masks", MASKS)
@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
def test_an_encoder_layer_is_one_group(activation, norm_first, masks):
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 48, 0.1, activation, batch_first=True, norm_first=norm_first)
    steps = assert_like_eager(served(layer), sequences(), *MASKS[masks]())
    assert steps.count("scaled_dot_product_attention") == 1


class SelfAttention(nn.Module):
    def __init__(self, averages=True):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.averages = averages

    def forward(self, x: Tensor, mask: Tensor | None, padded: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self.attention(x, x, x, padded, attn_mask=mask, average_attn_weights=self.averages)


@pytest.mark.parametrize(("masks", "averages"), [("none", True), ("padding", False), ("for each head", True)])
def test_attention_gives_its_weights(masks, averages):
    assert_like_eager(served(SelfAttention(averages)), sequences(), *MASKS[masks]())


def test_weights_that_nothing_uses_are_not_computed():
    class Block(SelfAttention):
        def forward(self, x: Tensor) -> Tensor:
            return x + self.attention(x, x, x)[0]

    assert "bmm" not in assert_like_eager(served(Block()), sequences(length=40))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_op_takes_three_sources_and_a_mask_of_queries_by_keys(dtype):
    def attend(q: Tensor, k: Tensor, w: Tensor, b: Tensor, mask: Tensor) -> Tensor:
        return torch._native_multi_head_attention(q, k, k.sin(), 32, 4, w, b, w[:32], b[:32], mask, False, True, 0)[0]

    weights = normal(3 * WIDTH, WIDTH, dtype=dtype) / 8, normal(3 * WIDTH, dtype=dtype)
    assert_fused(attend, sequences(dtype=dtype), sequences(dtype=dtype), *weights, causal().isinf())


def test_a_stack_of_layers_follows_its_sizes_and_takes_nested_tensors():
    encoder = served(nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, HEADS, 48, batch_first=True), 2))
    scripted = torch.jit.script(encoder)
    with counting() as counts:
        for batch, length in (3, 9), (3, 9), (5, 12), (1, 7), (2, 1), (0, 4):
            x = sequences(batch, length)
            assert_same(scripted(x), encoder(x))
    assert counts.launches > 0
    x, padded = sequences(), padding(BATCH + 1)[:BATCH]  # the encoder packs these into a nested tensor
    for _ in range(3):
        assert_same(scripted(x, None, padded), encoder(x, None, padded))


def test_a_mask_of_the_wrong_shape_raises_eagers_error():
    layer = torch.jit.script(served(nn.TransformerEncoderLayer(WIDTH, HEADS, 48, batch_first=True)))
    x = sequences()
    for _ in range(3):
        layer(x, None, padding())
    with pytest.raises(RuntimeError, match=r"(?i)mask"):
        layer(x, None, padding(length=LENGTH + 1))
