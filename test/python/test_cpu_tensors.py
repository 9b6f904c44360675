"""Small tensors that a script makes on the CPU are made on the device, or not at all."""

import io

import pytest
import torch
from graphs import nodes_of, outline, warm_graph
from support import DEVICE, assert_fused, assert_same, environment, normal, script
from torch import Tensor

import tsfuser


def carved_for_a_gpu(program):
    with environment(TSFUSER_EMULATE=0):
        return tsfuser.optimize(script(program))


def masked(scores: Tensor) -> Tensor:
    mask = torch.zeros(scores.size(1), scores.size(2)).to(dtype=torch.bool, device=scores.device)
    mask[-1, :1] = True
    return scores.masked_fill(mask.unsqueeze(0), -1e8).softmax(-1)


def positions(x: Tensor) -> Tensor:
    steps = torch.arange(x.size(2)) * 0.5
    first = (steps + 1).to(x.device)
    second = steps.cos().unsqueeze(0).expand(x.size(1), -1).to(x)
    return x * first + second


def shapes(x: Tensor) -> Tensor:
    empty = torch.empty((), device="cpu")
    shape = torch.broadcast_tensors(empty.expand(x.shape[:-1]), empty.expand(x.shape[1:-1]))[0].shape
    return (x[0].broadcast_to(shape + [-1]) * x).sin()


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("program", [masked, positions, shapes])
def test_a_tensor_made_of_sizes_is_part_of_one_kernel(program, optimize):
    eager = torch.jit.script(program) if program is shapes else program  # only TorchScript adds a list to a shape
    with tsfuser.enabled(False):
        x = normal(2, 3, 4)
        want = eager(x)
    assert_fused(program, x, kernels=1, optimize=optimize, eager=lambda _: want)
    (group,) = outline(carved_for_a_gpu(program).graph)
    assert isinstance(group, tuple)


def test_ops_that_do_not_fuse_run_on_the_device_too():
    def grid(x: Tensor) -> Tensor:
        steps = torch.linspace(-1, 1, x.size(0))
        return x + torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1).to(x.device)

    (linspace,) = (node for node in nodes_of(carved_for_a_gpu(grid).graph) if node.kind() == "aten::linspace")
    assert str(linspace.namedInput("device").type()) == "Device"
    assert_fused(grid, normal(3, 3, 2), optimize=True)


def test_a_broadcast_of_shapes_outside_a_group_is_saved():
    def shape_of(x: Tensor, y: Tensor) -> list[int]:
        empty = torch.empty((), device="cpu")
        return torch.broadcast_tensors(empty.expand(x.shape), empty.expand(y.shape))[1].shape

    file = io.BytesIO()
    torch.jit.save(tsfuser.optimize(script(shape_of)), file)
    assert torch.jit.load(io.BytesIO(file.getvalue()))(normal(3, 1), normal(4)) == [3, 4]


def written_before(x: Tensor) -> Tensor:
    steps = torch.ones(x.size(0))
    doubled = steps * 2
    steps[0].add_(1)
    return x + (doubled + steps).to(x.device)


def written_after(x: Tensor) -> Tensor:
    steps = torch.ones(x.size(0))
    steps.to(x.device).add_(x)
    return x + (steps + 1).to(x.device)


def written_in_a_loop(x: Tensor) -> Tensor:
    steps = torch.ones(x.size(0))
    for _ in range(x.size(0)):
        x = x + steps.to(x.device).add_(1)
    return x


def resized(x: Tensor) -> Tensor:
    sizes = [x.size(0)]
    steps = torch.ones(sizes)
    for _ in range(x.size(0)):
        sizes.append(1)
    return x + steps.to(x.device) * len(sizes)


def drawn(x: Tensor) -> Tensor:
    torch.manual_seed(0)
    return x + torch.rand(x.size(0)).to(x.device)


@pytest.mark.parametrize("program", [written_before, written_after, written_in_a_loop, resized, drawn])
def test_a_tensor_that_would_differ_is_still_made_on_the_cpu(program):
    x = normal(3)
    fused = carved_for_a_gpu(program)
    assert {"ones", "rand"} & {step for step in outline(fused.graph) if isinstance(step, str)}
    assert_same(fused(x), program(x))


def test_a_traced_size_that_is_moved_to_the_device_is_a_parameter():
    def causal(x):
        past = torch.as_tensor(x.size(0)).to(x.device)
        return (torch.arange(x.size(1), device=x.device) + past) * x

    with environment(TSFUSER_EMULATOR="host_scalars,separate_memory"):
        fused = tsfuser.optimize(torch.jit.trace(causal, normal(2, 3), check_trace=False))
        for rows in (2, 5, 6):
            assert_fused(fused, normal(rows, 3), kernels=1, eager=causal)


def test_a_traced_size_that_passes_through_the_cpu_is_a_parameter():
    @torch.jit.script
    def shift(x: Tensor, past: Tensor) -> Tensor:
        return (torch.arange(x.size(1), device=x.device) + past.to(x.device)) * x

    def causal(x):
        return shift(x, torch.as_tensor(x.size(0) - 1).to("cpu"))

    fused = carved_for_a_gpu(torch.jit.trace(causal, normal(2, 3), check_trace=False))
    (group,) = outline(fused.graph)
    assert isinstance(group, tuple)
    with environment(TSFUSER_EMULATOR="host_scalars,separate_memory"):
        for rows in (2, 5, 6):
            assert_fused(fused, normal(rows, 3), kernels=1, eager=causal)


class Shifted(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return (x.sin() + torch.linspace(-1, 1, 100).to(x.device)).relu() * 2


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_a_constant_on_the_cpu_is_copied_without_a_wait():
    x, frozen = normal(100), torch.jit.freeze(torch.jit.script(Shifted().eval()))
    assert_fused(frozen, x, eager=Shifted())
    assert "to" in outline(warm_graph(frozen, x))
    torch.cuda.set_sync_debug_mode("error")
    try:
        frozen(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
