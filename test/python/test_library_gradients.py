"""Convolutions, pooling and attention are part of a group's autograd node, and their gradients are library steps."""

import copy

import pytest
import torch
import torch.nn.functional as F
from library_checks import assert_same_gradients, node_names
from support import DEVICE, assert_same, counting, environment, normal, script
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

import tsfuser

ONE_NODE = ["tsfuser::FusedBackward"]
CLOSE = {"rtol": 1e-3, "atol": 1e-3}


pytestmark = pytest.mark.usefixtures("full_precision")


def doubles(*shapes):
    return [normal(*shape, dtype=torch.float64) / 2 for shape in shapes]


def gradients(result, leaves):
    seed = torch.linspace(-1, 1, result.numel(), device=DEVICE).sin().view(result.shape).to(result.dtype)
    return torch.autograd.grad(result, list(leaves), seed)


# Each has its input, its weight and its bias.
CONVOLUTIONS = {
    "strided": (lambda *t: F.conv2d(*t, stride=(2, 3), padding=(1, 2)), (2, 3, 8, 9), (4, 3, 3, 2), (4,)),
    "grouped": (lambda *t: F.conv1d(*t, padding="same", dilation=2, groups=2), (4, 9), (6, 2, 4), (6,)),
    "transposed": (lambda *t: F.conv_transpose3d(*t, 2, 1, 1), (1, 2, 3, 2, 4), (2, 3, 2, 3, 2), (3,)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_has_derivatives_of_higher_orders(name):
    convolve, *shapes = CONVOLUTIONS[name]

    def program(x, weight, bias):
        return convolve(x * 2, weight, bias)

    order = 2 if name == "transposed" else 3  # eager has no third derivative with an output_padding
    nodes = assert_same_gradients(program, *doubles(*shapes), order=order, trace=True)
    assert [name for name in nodes if "View" not in name] == ONE_NODE


# Smaller windows, and adaptive ones that shrink their input, would be generated code.
WINDOWS = {
    "maxima": lambda x: F.adaptive_max_pool2d(F.max_pool2d(x, 8, 2, 3), [4, 2]),
    "means": lambda x: F.adaptive_avg_pool2d(F.avg_pool2d(x, 8, 2, 3, ceil_mode=True), [5, 2]),
    "borders": lambda x: torch.ops.aten.replication_pad2d(
        torch.ops.aten.reflection_pad2d(x, [1, 2, 0, 1]), [2, 0, 1, 1]
    ),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_pooling_and_padding_have_derivatives_of_higher_orders(name):
    def program(x):
        return WINDOWS[name](x * 2)

    x = doubles((2, 3, 7, 9))[0].contiguous(memory_format=torch.channels_last)
    assert assert_same_gradients(program, x, order=3, trace=True) == ONE_NODE


def test_only_the_ops_that_have_no_rule_are_left_to_autograd():
    def program(x: Tensor, weight: Tensor) -> Tensor:
        h = F.conv2d(x * 2, weight).tanh()
        h = F.unfold(h, [1, 1]).view_as(h)
        h = F.conv2d(h * 2, weight, padding="same")  # its padding is uneven
        return F.conv2d(h.sin(), weight) * 2

    nodes = assert_same_gradients(program, *doubles((2, 3, 18, 4), (3, 3, 2, 2)), order=1)
    assert [name for name in nodes if "Conv" in name or "Im2Col" in name] == ["ConvolutionBackward0", "Im2ColBackward0"]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, bias=False), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 20))

    def forward(self, x):
        h = self.stem(x)
        out = self.block(h)
        out += h
        return self.head(out.relu_())


def test_a_training_step_of_a_residual_network_is_two_plans():
    model = Residual().to(DEVICE, memory_format=torch.channels_last)
    twin = copy.deepcopy(model)
    fused = tsfuser.optimize(torch.jit.script(twin))
    with environment(TSFUSER_REPLAY_THREADS=1), counting() as counts:
        for _ in range(8):
            x = normal(4, 3, 13, 13).contiguous(memory_format=torch.channels_last)
            got, want = fused(x), model(x)
            assert node_names(got) == ONE_NODE
            assert_same(gradients(got, twin.parameters()), gradients(want, model.parameters()), **CLOSE)
            assert_same((got, *twin.buffers()), (want, *model.buffers()), **CLOSE)
    assert counts.launches > 0 and counts.fallbacks == 0
    assert counts.captures == 2 and counts.replays >= 4
    told = tsfuser.explain(fused, x)
    assert not told.unfused and len(told.groups) == len(told.backward.groups) == 1


def test_a_residual_that_is_added_in_place_after_a_group_has_ended_fuses():
    def block(x: Tensor, weight: Tensor) -> Tensor:
        out = x.sin() * 2
        out += F.unfold(F.conv2d(x.cos(), weight), [1, 1]).view_as(x)
        return F.conv2d(out.relu_(), weight)

    nodes = assert_same_gradients(block, *doubles((2, 3, 17, 2), (3, 3, 1, 1)), order=2)
    assert set(nodes) == {*ONE_NODE, "Im2ColBackward0"}


def test_a_write_without_gradients_after_a_group_has_ended_keeps_the_history():
    def shifted(x: Tensor) -> Tensor:
        out = x.sin() * 2
        with torch.no_grad():
            out += x.msort() * 2
            out *= 3
        return out * x.cos()

    assert_same_gradients(shifted, *doubles((3, 4)), order=1)


def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.max_pool2d(F.conv2d(x.sin(), weight, bias, padding="same").tanh(), 2) * 2


def test_the_gradients_of_a_convolution_follow_new_sizes_and_autocast():
    fused = tsfuser.optimize(script(convolve))
    for batch, side, is_narrow in ((2, 6, False), (3, 9, False), (5, 8, False), (2, 6, True)):
        leaves = [(normal(*shape) / 4).requires_grad_() for shape in ((batch, 3, side, side), (4, 3, 3, 3), (4,))]
        with counting() as counts:
            with torch.autocast(DEVICE, torch.bfloat16, is_narrow):
                got, want = fused(*leaves), convolve(*leaves)
            # Backward has forward's dtypes, whatever autocast is at the time.
            with torch.autocast(DEVICE, torch.bfloat16, not is_narrow):
                found = gradients(got, leaves)
        assert counts.launches > 0 and counts.fallbacks == 0 and node_names(got) == ONE_NODE
        slack = 0.1 if is_narrow else 1e-3
        assert_same((got, found), (want, gradients(want, leaves)), rtol=slack, atol=slack)


def attend(x: Tensor, weight: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor:
    q, k, v = F.linear(x, weight).view(x.size(0), x.size(1), 3, 2, 16).permute(2, 0, 3, 1, 4).unbind(0)
    return F.scaled_dot_product_attention(q * 2, k, v, mask, is_causal=is_causal).transpose(1, 2).flatten(2).tanh()


def projected(length=13, dtype=torch.float32):
    return [(normal(*shape, dtype=dtype) / 2).requires_grad_() for shape in ((2, length, 20), (96, 20))]


KERNELS = [(SDPBackend.FLASH_ATTENTION, torch.bfloat16)]
if DEVICE == "cuda":
    KERNELS += [(SDPBackend.EFFICIENT_ATTENTION, torch.float32), (SDPBackend.EFFICIENT_ATTENTION, torch.float16)]
    KERNELS += [(SDPBackend.CUDNN_ATTENTION, torch.float16), (SDPBackend.CUDNN_ATTENTION, torch.bfloat16)]


@pytest.mark.parametrize("masking", ["causal", "bool", "float"])
@pytest.mark.parametrize(("kernel", "dtype"), KERNELS, ids=str)
def test_attention_has_the_gradients_of_its_fused_kernel(kernel, dtype, masking):
    length = 64 if kernel == SDPBackend.CUDNN_ATTENTION else 13
    leaves, scores = projected(length, dtype), normal(2, 1, length, length, dtype=dtype)
    shown = scores > -0.5
    shown[0, 0, 1] = False  # kernels differ on a row that is all hidden
    arguments = *leaves, {"causal": None, "bool": shown, "float": scores}[masking], masking == "causal"
    fused = tsfuser.optimize(script(attend))
    with sdpa_kernel(kernel):
        try:
            want = attend(*arguments)
        except RuntimeError:
            pytest.skip("this kernel does not take these arguments on this device")
        with counting() as counts:
            results = [fused(*arguments) for _ in range(7)]
    assert counts.launches > 0 and counts.fallbacks == 0
    wanted = gradients(want, leaves)
    slack = 1e-3 if dtype == torch.float32 else 0.03 * max(each.nan_to_num().abs().max().item() for each in wanted)
    for got in results:  # the later ones are replays
        assert node_names(got) == ONE_NODE
        assert_same(got, want, rtol=0.05, atol=0.05)
        assert_same(gradients(got, leaves), wanted, rtol=0, atol=slack)


def test_attention_takes_grouped_queries_and_saved_tensors_in_any_layout():
    def grouped(q: Tensor, k: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q.sin(), k, k.cos(), scale=0.3, enable_gqa=True) * 2

    dtype = torch.float16 if DEVICE == "cuda" else torch.float32
    leaves = [normal(*shape, dtype=dtype, requires_grad=True) for shape in ((2, 4, 5, 16), (2, 2, 7, 16))]
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().mT.contiguous().mT, lambda t: t):
        got = tsfuser.optimize(script(grouped))(*leaves)
    assert node_names(got) == ONE_NODE
    torch.testing.assert_close(gradients(got, leaves), gradients(grouped(*leaves), leaves), rtol=0.03, atol=0.03)


def test_attention_stays_in_its_node_as_the_batch_changes():
    fused, weight = tsfuser.optimize(script(attend)), projected()[1]
    for batch in (3, 5, 1, 7):
        x, mask = normal(batch, 13, 20, requires_grad=True), normal(batch, 1, 1, 13) > -1
        got = fused(x, weight, mask, False)
        assert node_names(got) == ONE_NODE
        assert_same(gradients(got, [x, weight]), gradients(attend(x, weight, mask, False), [x, weight]), **CLOSE)


def test_attention_has_a_second_derivative_where_eager_has():
    fused, leaves = tsfuser.optimize(script(attend)), projected()

    def first_derivative(program):
        return torch.autograd.grad(program(*leaves, None, True).square().sum(), leaves[0], create_graph=True)[0]

    for program in (attend, fused):
        first = first_derivative(program)
        with pytest.raises(RuntimeError, match=r"derivative for aten::_scaled_dot_product\w+ is not implemented"):
            gradients(first, leaves)
    with sdpa_kernel(SDPBackend.MATH), counting() as counts:
        got, want = (gradients(first_derivative(program), leaves) for program in (fused, attend))
    assert counts.launches > 0 and counts.fallbacks == 0
    assert_same(got, want, rtol=1e-2, atol=1e-2)


def test_attention_is_left_to_autograd_once_its_sizes_change_or_its_mask_is_trained():
    fused = tsfuser.optimize(script(attend))
    for length, is_trained in ((13, True), (9, False), (7, False)):
        leaves, mask = projected(length), normal(length, length, requires_grad=is_trained)
        trained = [*leaves, mask] if is_trained else leaves
        with counting() as counts:
            got = fused(*leaves, mask, False)
        assert counts.launches > 0 and counts.fallbacks == 0
        assert (node_names(got) == ONE_NODE) == (length == 9)
        assert_same(gradients(got, trained), gradients(attend(*leaves, mask, False), trained), **CLOSE)


def test_attention_over_a_few_rows_of_tokens_stays_in_its_node_until_their_length_changes():
    def embed_and_attend(tokens: Tensor, table: Tensor) -> Tensor:
        x = F.embedding(tokens, table).unflatten(2, (2, 16)).transpose(1, 2)
        return F.scaled_dot_product_attention(x, x.sin(), x, is_causal=True).transpose(1, 2).flatten(2) * 2

    fused, table = tsfuser.optimize(script(embed_and_attend)), normal(50, 32, requires_grad=True)
    for batch, length, is_one_node in (2, 24, True), (4, 24, True), (2, 30, False), (3, 19, False):
        tokens = torch.randint(50, (batch, length), device=DEVICE)  # shaped like a list of edges
        with counting() as counts:
            got, want = fused(tokens, table), embed_and_attend(tokens, table)
        assert counts.launches > 0 and counts.fallbacks == 0
        assert (node_names(got) == ONE_NODE) == is_one_node
        assert_same((got, gradients(got, [table])), (want, gradients(want, [table])), **CLOSE)


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        return op(*arguments, **(options or {}))


def test_a_backward_pass_that_runs_unfused_has_the_same_steps():
    def program(x: Tensor, weight: Tensor) -> Tensor:
        h = F.max_pool2d(F.conv2d(x, weight, padding=1), 2)
        return F.scaled_dot_product_attention(h * 2, h, h)

    leaves = [(normal(*shape) / 3).requires_grad_() for shape in ((2, 3, 6, 16), (4, 3, 3, 3))]
    got, want = tsfuser.optimize(script(program))(*leaves), program(*leaves)
    with counting() as counts, Passing():
        found = gradients(got, leaves)
    assert counts.fallbacks == 1 and node_names(got) == ONE_NODE
    assert_same(found, gradients(want, leaves), **CLOSE)


def test_a_large_model_has_a_node_for_each_bucket_of_parameters():
    def layers(x: Tensor, weights: list[Tensor]) -> Tensor:
        for k in range(7):
            x = F.linear(x, weights[k]).tanh()
        return x

    x, weights = normal(80, 2176), [(normal(2176, 2176) / 50).requires_grad_() for _ in range(7)]  # of 18 MiB each
    fused = tsfuser.optimize(torch.jit.trace(lambda x, *weights: layers(x, weights), (x, *weights)))
    with counting() as counts:
        got = fused(x, *weights)
    assert counts.launches > 0 and counts.fallbacks == 0
    assert [node_names(got).count(name) for name in (*ONE_NODE, "MmBackward0")] == [3, 2]
    assert_same(gradients(got, weights), gradients(layers(x, weights), weights), **CLOSE)


def test_a_node_ends_where_the_least_crosses():
    def gated(x: Tensor, first: Tensor, second: Tensor, gate: Tensor, up: Tensor) -> Tensor:
        h = F.linear(F.linear(x, first).tanh(), second).tanh()
        opening = F.linear(h, gate).sigmoid()
        return opening * F.linear(h, up)

    weights = [(normal(2048, 2048) / 50).requires_grad_() for _ in range(4)]  # of 16 MiB each
    (end,) = tsfuser.explain(tsfuser.optimize(script(gated)), normal(80, 2048), *weights).unfused
    assert "opening =" in end.source and "many parameters" in end.reason


def test_backward_is_given_the_operands_of_its_steps_where_computing_them_costs_more():
    def residual(x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        h = ((x @ first).sin() + x.cos()).relu()  # backward needs both its sources, and it too in several kernels
        return h @ second

    leaves = [normal(*shape, requires_grad=True) for shape in [(60, 400), (400, 400), (400, 410)]]
    steps = tsfuser.explain(tsfuser.optimize(script(residual)), *leaves).backward.groups[0].steps
    assert [isinstance(step, tsfuser.LibraryStep) for step in steps[:2]] == [True, True]


def test_the_steps_of_backward_come_in_the_reverse_order_of_the_program():
    """Then a layer's large gradients are not held while the other layers have their turn."""

    def layers(x: Tensor, basis: Tensor, mixing: Tensor, filters: Tensor) -> Tensor:
        for k in range(3):
            x = (x @ mixing[k]) * (basis @ filters[k])
        return x.sin()

    leaves = normal(30, 20, requires_grad=True), normal(30, 24, requires_grad=True)
    told = tsfuser.explain(tsfuser.optimize(script(layers)), *leaves, normal(3, 20, 20), normal(3, 24, 20))
    steps = [step for step in told.backward.groups[0].steps if isinstance(step, tsfuser.LibraryStep)]
    assert [step.operand_sizes[1][1] for step in steps] == [24, 20] * 3


def test_the_gradient_of_residual_blocks_is_stored_in_16_bits_with_channels_last():
    def blocks(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
        for _ in range(4):
            x = torch.relu(F.conv2d(x, weight) * scale + x)
        return F.conv2d(x, weight)

    shapes = (8, 32, 64, 64), (32, 32, 1, 1), (32, 1, 1)
    x, weight, scale = (normal(*shape, dtype=torch.bfloat16) / 8 for shape in shapes)
    leaves = [t.requires_grad_() for t in (x.contiguous(memory_format=torch.channels_last), weight, scale)]
    fused = tsfuser.optimize(torch.jit.trace(blocks, leaves))
    seed = torch.randn_like(leaves[0])
    for got, want in zip(*(torch.autograd.grad(f(*leaves), leaves, seed) for f in (fused, blocks))):
        assert (got - want).float().norm() < 0.02 * want.float().norm()
    kernels = tsfuser.explain(fused, *leaves).backward.kernels
    assert kernels and all(kernel.scheduler != "transpose" for kernel in kernels)
    assert all(kernel.vector_width == 8 for kernel in kernels if kernel.bytes_moved >= x.nbytes)


def test_arithmetic_on_a_traced_size_does_not_divide_a_node():
    def layers(x: Tensor, *weights: Tensor) -> Tensor:
        for weight in weights:
            x = F.linear(x, weight).tanh()
            x = torch.cat([x[:, x.size(1) // 2 :], x[:, : x.size(1) // 2]], 1)
        return x

    arguments = normal(8, 2176), *(normal(2176, 2176, requires_grad=True) for _ in range(4))
    told = tsfuser.explain(tsfuser.optimize(torch.jit.trace(layers, arguments)), *arguments)
    assert [op.op for op in told.unfused] == ["aten::linear"] and told.kernels
