"""A short loop with a fixed number of trips is unrolled into its group. Any other has its body fused."""

import pytest
import torch
from support import DEVICE, assert_fused, assert_same, counting, script
from torch import Tensor

import tsfuser


def normal(*shape):
    return torch.randn(shape, device=DEVICE, dtype=torch.float64)


def newton(x: Tensor) -> Tensor:
    root = x.abs() + 1
    for _ in range(5):
        root = 0.5 * (root + x.abs() / root)
    return root - 1


def over_columns(x: Tensor) -> Tensor:
    total = x[:, 0]
    sums: list[Tensor] = []
    for k in range(x.size(1)):
        total = total.tanh() + x[:, k] * k
        sums.append(total)
    return torch.stack(sums, 1)


def while_halving(x: Tensor) -> Tensor:
    while x.size(1) > 1:
        half = x.size(1) // 2
        x = x[:, :half].sin() + x[:, half:]
    return x


def with_break(x: Tensor) -> Tensor:
    for k in range(10):
        if k == 3:
            break
        x = x.sin() + k
    return x


def through_containers(x: Tensor) -> Tensor:
    features = {"0": x}
    pairs = [(x, 1.0), (x.cos(), 2.0)]
    for k in range(len(pairs)):
        value, scale = pairs[k]
        features[f"{k + 1}"] = features[f"{k}"].sin() + value * scale
    total = x
    for each in features.values():
        total = total * each
    return total


PROGRAMS = [newton, over_columns, while_halving, with_break, through_containers]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_short_loop_is_one_kernel(program, optimize):
    assert_fused(program, normal(50, 4), kernels=1, optimize=optimize)


@pytest.mark.parametrize("program", PROGRAMS)
def test_its_gradient_is_eagers(program):
    x = normal(50, 4).requires_grad_()
    with counting() as counts:
        got = torch.autograd.grad(tsfuser.optimize(script(program))(x).sin().sum(), x)
    assert counts.launches > 0 and counts.fallbacks == 0
    assert_same(got, torch.autograd.grad(program(x).sin().sum(), x))


def repeated(x: Tensor, times: int) -> Tensor:
    for k in range(times):
        x = x.sin() + k
    return x * 2


@pytest.mark.parametrize("optimize", [False, True])
def test_changing_numbers_of_trips_share_the_kernel_of_the_body(optimize):
    fused, x = tsfuser.optimize(script(repeated)) if optimize else script(repeated), normal(50)
    for times in (11, 11, 11, 12, 13):
        assert_same(fused(x, times), repeated(x, times))
    with counting() as counts:
        for times in (0, 11, 70, 100):
            assert_same(fused(x, times), repeated(x, times))
    assert counts.launches >= 20 and counts.compiled == counts.fallbacks == 0


def test_a_loop_over_a_size_that_changes_gives_each_size_its_result():
    fused = tsfuser.optimize(script(over_columns))
    with counting() as counts:
        for columns in (4, 5, 1, 70, 4):
            x = normal(50, columns)
            assert_same(fused(x), over_columns(x))
    assert counts.launches > 0 and counts.fallbacks == 0


def test_a_loop_that_the_values_end_has_its_body_fused():
    def until_small(x: Tensor) -> Tensor:
        while bool(x.abs().max() > 0.1):
            x = x.sin() * 0.5
        return x

    assert_fused(until_small, normal(50), optimize=True)


def test_a_missing_key_raises_eagers_error():
    def lookup(x: Tensor) -> Tensor:
        features = {"0": x.sin()}
        for k in range(2):
            x = x * features[f"{k}"]
        return x

    with pytest.raises(RuntimeError, match="KeyError"):
        tsfuser.optimize(script(lookup))(normal(3))


def test_a_recurrence_over_a_sequence_of_any_length_has_one_kernel():
    def recurrent(sequence: Tensor, weight: Tensor) -> Tensor:
        state = sequence[0]
        for k, step in enumerate(sequence.unbind(0)):
            state = (state @ weight + step * k).tanh()
        return state

    fused, weight = tsfuser.optimize(script(recurrent)), normal(40, 40)
    fused(normal(3, 20, 40), weight)
    with counting() as counts:
        for length in range(1, 6):
            sequence = normal(length, 20, 40)
            assert_same(fused(sequence, weight), recurrent(sequence, weight))
    assert (counts.launches, counts.compiled, counts.fallbacks) == (15, 0, 0)
