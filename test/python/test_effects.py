"""Carving moves nodes. It must never move one across a write or a side effect that it would notice."""

import random

import pytest
import torch
import torch.nn.functional as F
from graphs import outline, programs_of, warm_graph
from support import assert_same, copy_of, counting, script
from torch import Tensor

import tsfuser


@pytest.fixture
def pair(device):
    return torch.randn(4, 4, device=device), torch.randn(4, 4, device=device)


def unfusible_write(a: Tensor, b: Tensor) -> Tensor:
    before = a.sin() + 1
    a.cumsum_(0)
    return before * a + b


def write_before_a_product(a: Tensor, b: Tensor) -> Tensor:
    h = a + 1
    h[0].mul_(2)
    product = h @ b
    h.add_(1)
    return product * h


def write_through_a_list(a: Tensor, b: Tensor) -> Tensor:
    h = a + 1
    held = [h, b]
    before = h * 2
    held[int(b.dim()) - 2].cumsum_(0)
    return before + h


def write_through_an_alias_that_no_schema_shows(a: Tensor, b: Tensor) -> Tensor:
    h = a + 1
    alias = torch.einsum("ij->ji", h)
    before = h.sin()
    alias.cumsum_(0)
    return before + b


def write_through_the_result_of_a_product_with_out(a: Tensor, b: Tensor) -> Tensor:
    h = a + 1
    alias = torch.mm(a, b, out=h)
    before = h.sin()
    alias.cumsum_(0)
    return before + b


def write_in_a_loop(a: Tensor, b: Tensor) -> Tensor:
    before = a * 2 + 1
    row = b
    for _ in range(a.size(0)):
        row.copy_(row @ b * 0.1)
        row = a
    return before + a


def hidden_write_of_running_statistics(a: Tensor, b: Tensor) -> Tensor:
    mean, variance = b[0].clone(), b[1].abs()
    before = mean @ b
    normal = F.batch_norm(a, mean, variance, training=True)
    return normal + before + mean @ a


def change_of_shape(a: Tensor, b: Tensor) -> Tensor:
    h = a + 1
    rank = h.dim()
    h.unsqueeze_(0)
    return h * rank + h.dim()


def writes_to_equal_results(a: Tensor, b: Tensor) -> Tensor:
    h = a @ b
    first = h.softmax(0)
    first.cumsum_(0)
    torch.manual_seed(0)  # it parts the two groups
    second = h.softmax(0)
    second.cumsum_(1)
    return first @ second


def equal_accumulators(a: Tensor, b: Tensor) -> Tensor:
    h = a @ b
    first = torch.zeros_like(h)
    for _ in range(a.size(0)):
        first += a * 2
    torch.manual_seed(0)
    second = torch.zeros_like(h)
    for _ in range(a.size(0)):
        second += b * 3
    return first @ second


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    "program",
    [
        unfusible_write,
        write_before_a_product,
        write_through_a_list,
        write_through_an_alias_that_no_schema_shows,
        write_through_the_result_of_a_product_with_out,
        write_in_a_loop,
        hidden_write_of_running_statistics,
        change_of_shape,
        writes_to_equal_results,
        equal_accumulators,
    ],
)
def test_reads_and_writes_keep_their_order(assert_fused, pair, program, optimize):
    assert_fused(program, *pair, optimize=optimize, atol=1e-4, rtol=1e-4)


def test_no_gradient_passes_through_no_grad(pair):
    def partly(a: Tensor, b: Tensor) -> Tensor:
        h = a.sin() * b
        with torch.no_grad():
            scale = a.cos() + 2
        return h * scale + 1

    a, b = pair[0].requires_grad_(), pair[1]
    optimized = tsfuser.optimize(script(partly))
    assert outline(optimized.graph) == [("sin", "mul", "cos", "add", "mul", "add")]
    assert_same(*(torch.autograd.grad(f(a, b).sum(), a) for f in (optimized, partly)))


def test_work_under_no_grad_is_not_shared_with_work_outside(pair):
    def twice(a: Tensor) -> Tensor:
        with torch.no_grad():
            constant = a.sin() * 2
        live = a.sin() * 2
        return constant.kron(live)

    a = pair[0].requires_grad_()
    optimized = tsfuser.optimize(script(twice))
    for _ in range(3):
        with counting() as counts:
            assert_same(*(torch.autograd.grad(f(a).sum(), a) for f in (optimized, twice)))
        assert counts.launches == 2


def test_a_write_does_not_pass_an_error(pair):
    def guarded(a: Tensor, b: Tensor) -> Tensor:
        h = a * 2 + 1
        if bool(b.isnan().any()):
            raise ValueError("not a number")
        return a.add_(h).mul_(2)

    scripted = script(guarded)
    warm_graph(scripted, *copy_of(pair))
    a = pair[0].clone()
    with pytest.raises(torch.jit.Error, match="not a number"):
        scripted(a, pair[1] * float("nan"))
    assert torch.equal(a, pair[0])


def test_a_print_sees_the_values_of_its_time(device, capfd):
    def noisy(a: Tensor) -> Tensor:
        a.add_(1).mul_(2)
        print(int(a))
        return a.add_(1).mul_(2)

    optimized = tsfuser.optimize(script(noisy))
    assert len(programs_of(optimized.graph)) == 2
    assert optimized(torch.zeros(1, device=device)).item() == 6
    assert capfd.readouterr().out.split() == ["2"]


def test_groups_that_write_draw_or_alias_are_neither_shared_nor_dropped(device):
    def twice(a: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
        a.add_(1).mul_(1)
        first = (torch.rand_like(a) + 1) @ w
        torch.manual_seed(3)
        a.add_(1).mul_(1)
        return first, (torch.rand_like(a) + 1) @ w

    optimized = tsfuser.optimize(script(twice))
    for _ in range(3):
        torch.manual_seed(0)
        a = torch.zeros(4, 4, device=device)
        first, second = optimized(a, torch.eye(4, device=device))
        assert a.unique().tolist() == [2]
        assert not torch.equal(first, second)


STATEMENTS = [
    "{new} = {a} * 0.5 + {b}",
    "{new} = torch.tanh({a})",
    "{new} = {a} @ {b} * 0.1",
    "{new} = torch.cumsum({a}, 0)",
    "{new} = {a}.t()",
    "{new} = {a}.contiguous()",
    "{new} = torch.cat([{a}[:1], {b}[1:]])",
    "{new} = {a}.split(4)[0]",
    "{new} = {a} / {b}.size(0)",
    "{new} = {a} if flag else {b}.cos()",
    "{new} = {a} @ {a} if flag else {b}",
    "{new} = {a}.mul_(0.5)",
    "{new} = {a}; {a}[1].add_(1)",
    "{new} = {a}.cumsum_(1)",
    "{new} = {a}; assert {b}.dim() == 2",
    "{new} = {a}; held.append({b})",
    "{new} = held[-1]",
]


def random_source(generator):
    names, lines = ["x", "y"], ["def program(x: Tensor, y: Tensor, flag: bool):", "held = [x]"]
    for k in range(generator.randint(5, 30)):
        a, b = (generator.choice(names[-generator.choice((2, 9)) :]) for _ in range(2))
        names.append(f"v{k}")
        lines += generator.choice(STATEMENTS).format(new=names[-1], a=a, b=b).split("; ")
    return "\n    ".join([*lines, f"return {', '.join([*generator.sample(names, 3), names[-1]])}\n"])


def test_random_programs_compute_the_same_after_carving(pair):
    groups = 0
    for seed in range(150):
        source, scope = random_source(random.Random(seed)), {"torch": torch, "Tensor": Tensor}
        exec(source, scope)
        optimized = tsfuser.optimize(torch.jit.CompilationUnit(source).program)
        groups += len(programs_of(optimized.graph))
        got, want = copy_of(pair), copy_of(pair)
        with tsfuser.enabled(False):  # the order is at stake here, not the kernels
            results = optimized(*got, seed % 2 == 0)
        expected = scope["program"](*want, seed % 2 == 0)
        torch.testing.assert_close((results, got), (expected, want), equal_nan=True, msg=source)
    assert groups > 150
