"""0-dim CPU tensors beside device tensors. They are read on the host at each call, and passed by value."""

import pytest
import torch
from support import DEVICE, assert_fused, assert_same, counting, environment, script
from torch import Tensor

import tsfuser


@pytest.fixture(autouse=True)
def scalars_on_the_host():
    with environment(TSFUSER_EMULATOR="host_scalars,separate_memory"):
        yield


def decay(x: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
    keep = 1 - rate
    return x.sin() * keep + rate, keep


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int32])
def test_a_host_tensor_is_read_anew_and_gives_host_results(dtype):
    fused, x, rate = tsfuser.optimize(script(decay)), torch.randn(3, 5, device=DEVICE), torch.tensor(2, dtype=dtype)
    with counting() as counts:
        for _ in range(3):
            assert_same(fused(x, rate.add_(1)), decay(x, rate))
    assert counts.launches == 3 and counts.compiled <= 1
    (kernel,) = tsfuser.explain(fused, x, rate).kernels
    assert kernel.source.count("Global<") == 2


def test_host_tensors_serve_as_bounds_and_fills():
    def bounded(x: Tensor, limit: Tensor) -> Tensor:
        return torch.where(x > limit, limit, x).masked_fill(x < -limit, limit) / limit

    assert_fused(bounded, torch.randn(20, device=DEVICE), torch.tensor(0.5), kernels=1)


def test_traced_sizes_are_host_tensors():
    def heads(x):
        return x.view(x.size(0), x.size(1) // 4, 4).sin() / x.size(1)

    fused = tsfuser.optimize(torch.jit.trace(heads, torch.randn(3, 8, device=DEVICE)))
    with counting() as counts:
        for shape in [(3, 8), (5, 8), (5, 12), (2, 20)]:
            x = torch.randn(shape, device=DEVICE)
            assert_same(fused(x), heads(x))
    assert (counts.launches, counts.fallbacks) == (4, 0)


def test_backward_sees_a_host_tensor_as_it_was():
    x, rate = torch.randn(5, device=DEVICE, requires_grad=True), torch.tensor(0.25)
    result = tsfuser.optimize(script(decay))(x, rate)[0]
    rate.add_(1)
    assert result.grad_fn.name() == "tsfuser::FusedBackward"
    assert_same(torch.autograd.grad(result.sum(), x)[0], x.detach().cos() * 0.75)


def test_a_host_tensor_gets_its_gradient_from_pytorch():
    arguments = torch.randn(5, device=DEVICE, requires_grad=True), torch.tensor(0.25, requires_grad=True)
    assert_same(
        *(torch.autograd.grad(f(*arguments)[0].sum(), arguments) for f in (tsfuser.optimize(script(decay)), decay))
    )


def test_a_host_tensor_may_be_written():
    def count(x: Tensor, step: Tensor) -> Tensor:
        step.add_(1)
        return x.sin() * step + 1

    fused, x, step = tsfuser.optimize(script(count)), torch.randn(5, device=DEVICE), torch.tensor(0.0)
    for expected in (1.0, 2.0, 3.0):
        assert_same(fused(x, step), x.sin() * expected + 1)
        assert step == expected


@pytest.mark.parametrize("axis", [0, 1], ids=["symbol", "constant"])
def test_a_size_that_is_moved_to_the_device_is_not_read_on_the_host(axis):
    def shifted(x):
        return (x + torch.as_tensor(x.size(axis), device=x.device)).relu() * 2

    x = torch.randn(32, 8, device=DEVICE)
    fused = tsfuser.optimize(torch.jit.trace(shifted, x, check_trace=False))
    with counting() as counts:
        for _ in range(3):
            assert_same(fused(x), shifted(x))
    assert counts.launches == 3


def test_a_host_tensor_that_a_later_call_moves_away_is_not_read():
    def scaled(x: Tensor, rate: Tensor, where: torch.device) -> Tensor:
        return (x * (rate + 1).to(where, torch.float32)).relu()

    x, rate = torch.randn(5, device=DEVICE), torch.tensor(0.5)
    # Without `separate_memory` the CPU that is named is the host, as it is beside a GPU.
    with environment(TSFUSER_EMULATOR="host_scalars"):
        fused = tsfuser.optimize(script(scaled))
        with counting() as counts:
            assert_same(fused(x, rate, torch.device("cpu")), scaled(x, rate, "cpu"))
        assert (counts.launches, counts.fallbacks) == (1, 0)
        assert_same(fused(x, rate, x.device), scaled(x, rate, x.device))
        with pytest.raises(RuntimeError, match="meta"):
            fused(x, rate, torch.device("meta"))
