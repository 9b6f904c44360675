"""A constant that is mostly zeros costs only its nonzeros, and a changed one gives the new result."""

import io

import pytest
import tensor_products
import torch
from support import DEVICE, assert_fused, assert_same, counting, environment
from torch import Tensor, nn

import tsfuser


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, device=DEVICE, dtype=dtype)


def sparse(*shape, share=0.15, dtype=torch.float64):
    table = normal(*shape, dtype=dtype) * (torch.rand(shape, device=DEVICE) < share)
    table.view(-1)[1] = 0.75
    return table


class WithTable(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.register_buffer("table", table)


class Bilinear(WithTable):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.einsum("ijk,eui,ej->euk", self.table, x, y).sin()


class InPairs(WithTable):
    """The order that a search for dense factors chooses. It takes the table with one operand first."""

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        partial = torch.tensordot(y, 0.5 * self.table, dims=([1], [1]))
        return torch.einsum("eik,eui->euk", partial, x).sin()


class Polynomial(WithTable):
    """A cubic form by Horner's rule, with coefficients that depend on the row."""

    def forward(self, x: Tensor, weights: Tensor) -> Tensor:
        total = torch.einsum("ijkp,ep,euk->euij", self.table, weights, x)
        total = torch.einsum("euij,euj->eui", total, x)
        return torch.einsum("eui,eui->eu", total + 1, x)


class Messages(WithTable):
    def forward(self, nodes: Tensor, harmonics: Tensor, weights: Tensor, edges: Tensor) -> Tensor:
        x = nodes[edges[0]].view(harmonics.size(0), -1, 3)
        coupled = torch.einsum("ijk,eui,ej->euk", self.table, x, harmonics) * weights[:, :, None]
        messages = torch.cat([coupled.flatten(1), x[:, :, 0] * weights], dim=1)
        return messages.new_zeros(nodes.size(0), messages.size(1)).index_add(0, edges[1], messages).tanh()


def bilinear_case(dtype=torch.float64, kind=Bilinear):
    return kind(sparse(3, 20, 18, dtype=dtype)), (normal(7, 24, 3, dtype=dtype), normal(7, 20, dtype=dtype))


def messages_case(edges=40, nodes=6):
    index = torch.randint(nodes, (2, edges), device=DEVICE)
    return Messages(sparse(3, 5, 7)), (normal(nodes, 32 * 3), normal(edges, 5), normal(edges, 32), index)


CASES = {
    "bilinear": bilinear_case,
    "float32": lambda: bilinear_case(torch.float32),
    "in pairs": lambda: bilinear_case(kind=InPairs),
    "polynomial": lambda: (Polynomial(sparse(6, 6, 6, 4, share=0.05)), (normal(5, 20, 6), normal(5, 4))),
    "messages": messages_case,
}


def optimized(module):
    return tsfuser.optimize(torch.jit.script(module))


def kernels_hold_table(program, *arguments):
    told = tsfuser.explain(program, *arguments)
    return any("0.75" in kernel.source or "0.375" in kernel.source for kernel in told.kernels)


@pytest.mark.parametrize("way", ["imported", "optimized", "frozen", "loaded"])
@pytest.mark.parametrize("case", CASES)
def test_a_table_is_written_into_the_kernels(case, way):
    module, arguments = CASES[case]()
    program = torch.jit.script(module.eval())
    program = torch.jit.freeze(program) if way == "frozen" else program
    if way == "loaded":
        file = io.BytesIO()
        torch.jit.save(tsfuser.optimize(program), file)
        program = torch.jit.load(io.BytesIO(file.getvalue()))
    program = tsfuser.optimize(program) if way in ("optimized", "frozen") else program
    assert_fused(program, *arguments, eager=module)
    assert kernels_hold_table(program, *arguments)
    assert tsfuser.explain(program, *arguments).library_steps == []


@pytest.mark.parametrize("case", [case for case in CASES if case != "float32"])
def test_first_and_second_derivatives_are_eagers(case):
    module, arguments = CASES[case]()
    leaves = [argument.requires_grad_() for argument in arguments if argument.is_floating_point()]

    def derivatives(function):
        first = torch.autograd.grad(function(*arguments).sin().sum(), leaves, create_graph=True)
        return first, torch.autograd.grad(sum(each.sin().sum() for each in first), leaves)

    with counting() as counts:
        got = derivatives(optimized(module))
    assert counts.launches > 0 and counts.fallbacks == 0
    torch.testing.assert_close(got, derivatives(module))


CHANGES = {
    "in place": lambda module: module.table.mul_(2),
    "through data": lambda module: module.table.data[0, 0].fill_(3),
    "replaced": lambda module: setattr(module, "table", sparse(3, 20, 18)),
    "resized": lambda module: setattr(module, "table", sparse(3, 20, 19)),
    "transposed": lambda module: setattr(module, "table", sparse(18, 20, 3).permute(2, 1, 0)),
    "not a number": lambda module: module.table.data[0, 0, 0].fill_(torch.nan),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_table_gives_the_new_result(change):
    module, arguments = bilinear_case()
    program = optimized(module)
    for _ in range(6):  # enough for replay
        program(*arguments)
    for _ in range(2):
        CHANGES[change](program)
        with counting() as counts:
            got = program(*arguments)
        assert counts.launches > 0 and counts.fallbacks == 0
        assert_same(got, Bilinear(program.table)(*arguments))


def test_a_table_that_keeps_changing_is_not_compiled_again():
    module, arguments = bilinear_case()
    program = optimized(module)
    for _ in range(3):
        program(*arguments)
        program.table.mul_(1.5)
    with counting() as counts:
        assert_same(program(*arguments), Bilinear(program.table)(*arguments))
    assert counts.compiled == 0 and counts.launches > 0


def test_a_buffer_that_the_script_writes_is_read_anew():
    class Decaying(WithTable):
        def forward(self, x: Tensor, y: Tensor) -> Tensor:
            result = torch.einsum("ijk,eui,ej->euk", self.table, x, y).sin()
            self.table.mul_(0.5)
            return result

    module, arguments = bilinear_case(kind=Decaying)
    program, eager = optimized(module), Decaying(module.table.clone())
    with counting() as counts:
        for _ in range(4):
            assert_same(program(*arguments), eager(*arguments))
    assert counts.launches > 0


def test_layers_that_are_alike_may_hold_different_tables():
    modules = [Bilinear(sparse(3, 20, 18)) for _ in range(2)]
    programs, (_, arguments) = [optimized(module) for module in modules], bilinear_case()
    for _ in range(2):
        for module, program in zip(modules, programs, strict=True):
            assert_fused(program, *arguments, eager=module)
    assert all(kernels_hold_table(program, *arguments) for program in programs)


def test_a_group_with_a_table_is_built_once_while_torchscript_warms_up(capfd):
    optimized = tsfuser.optimize(torch.jit.script(Bilinear(sparse(3, 5, 7))))
    printed = []
    with environment(TSFUSER_DUMP="cuda_kernel"):
        for _ in range(3):
            optimized(normal(6, 8, 3), normal(6, 5))
            printed.append("__global__" in capfd.readouterr().out)
    assert printed == [True, False, False]


def test_a_table_that_needs_gradients_gets_them_at_its_zeros_too():
    module, arguments = bilinear_case()
    program = optimized(module)
    program(*arguments)
    program.table.requires_grad_()
    eager = Bilinear(program.table)
    with counting() as counts:
        got = torch.autograd.grad(program(*arguments).sum(), program.table)
    assert counts.launches > 0
    torch.testing.assert_close(got, torch.autograd.grad(eager(*arguments).sum(), program.table))


def test_an_argument_is_no_table():
    def bilinear(table: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return torch.einsum("ijk,eui,ej->euk", table, x, y).sin()

    module, arguments = bilinear_case()
    assert_fused(bilinear, module.table, *arguments, optimize=True)
    assert not kernels_hold_table(bilinear, module.table, *arguments)


def test_a_nan_spreads_only_through_nonzeros():
    module, (x, y) = bilinear_case()
    module.table[:, 4] = 0
    module.table[0, 4, 2] = 1
    y[3, 4] = torch.nan
    got = optimized(module)(x, y)
    assert got.isnan().nonzero()[:, [0, 2]].unique(dim=0).tolist() == [[3, 2]]


@pytest.mark.parametrize("table", [torch.zeros(3, 20, 18), torch.eye(20, 18).expand(3, 20, 18)], ids=["zeros", "eye"])
def test_plain_tables(table):
    _, arguments = bilinear_case()
    module = Bilinear(table.to(DEVICE, torch.float64))
    assert_fused(optimized(module), *arguments, eager=module)


@pytest.mark.parametrize(("edges", "nodes"), [(1, 1), (300, 2)])
def test_odd_systems(edges, nodes):
    module, arguments = messages_case(edges, nodes)
    assert_fused(optimized(module), *arguments, eager=module)


def test_no_message_is_stored():
    module, arguments = messages_case(edges=4000, nodes=20)
    told = tsfuser.explain(optimized(module), *arguments)
    message_bytes = 4000 * 32 * 8 * 8
    assert 0 < sum(kernel.bytes_moved for kernel in told.kernels) < 2 * message_bytes


@pytest.mark.parametrize("seed", [4, 5, 9, 12, 17])
def test_random_layers_of_message_passing(seed):
    tensor_products.check(seed, DEVICE)


def test_the_gradients_of_a_layer_share_one_kernel():
    module, arguments = messages_case(edges=20000, nodes=500)
    for argument in arguments[:3]:
        argument.requires_grad_()
    told = tsfuser.explain(optimized(module), *arguments)
    per_edge = [kernel for kernel in told.backward.kernels if kernel.bytes_moved > 20000 * 32 * 8]
    assert [kernel.scheduler for kernel in per_edge] == ["inner_reduction"]
    gradients = (torch.autograd.grad(each(*arguments).sum(), arguments[:3]) for each in (optimized(module), module))
    torch.testing.assert_close(*gradients)


def by_species(species: Tensor, weight: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    matrices = torch.tensordot(species, weight, dims=([1], [1]))
    return torch.einsum("nuv,nuk->nvk", matrices, x), matrices


def test_a_large_partial_product_is_not_made():
    def layer(species: Tensor, weight: Tensor, x: Tensor) -> Tensor:
        return by_species(species, weight, x)[0].sin()

    arguments = normal(50, 2), normal(64, 2, 64), normal(50, 64, 5)
    assert_fused(layer, *arguments, optimize=True, atol=1e-10)
    told = tsfuser.explain(layer, *arguments)
    assert max(step.bytes_moved for step in told.kernels + told.library_steps) < 50 * 64 * 64 * 8


def test_a_returned_partial_product_keeps_its_gradient():
    arguments = normal(50, 2).requires_grad_(), normal(64, 2, 64), normal(50, 64, 5)

    def gradient(program):
        result, matrices = program(*arguments)
        return torch.autograd.grad(result.sin().sum(), matrices)

    assert_same(gradient(tsfuser.optimize(torch.jit.script(by_species))), gradient(by_species), atol=1e-10)


@pytest.mark.parametrize("kind", [Bilinear, InPairs])
def test_no_edges_give_an_empty_result_and_zero_gradients(kind):
    class Summed(nn.Module):
        def __init__(self):
            super().__init__()
            self.product = bilinear_case(kind=kind)[0]

        def forward(self, nodes: Tensor, y: Tensor, edges: Tensor) -> Tensor:
            messages = self.product(nodes[edges[0]], y)[:, :, :3]
            return nodes.index_add(0, edges[1], messages).cos()

    module, arguments = Summed(), (normal(2, 24, 3).requires_grad_(), normal(0, 20).requires_grad_())
    edges = torch.zeros(2, 0, dtype=torch.int64, device=DEVICE)
    result = assert_fused(optimized(module), *arguments, edges, eager=module)
    assert result.requires_grad
    gradients = (torch.autograd.grad(each(*arguments, edges).sum(), arguments) for each in (optimized(module), module))
    assert_same(*gradients)


def test_an_index_out_of_range_is_reported():
    module, (*features, edges) = messages_case()
    edges[1, 7] = 6
    if DEVICE != "cpu":
        pytest.skip("a device-side assertion would end the CUDA context of all later tests")
    with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)"):
        optimized(module)(*features, edges)


def test_the_second_number_of_edges_compiles_nothing():
    module, arguments = messages_case(edges=400, nodes=50)
    program = optimized(module)
    program(*arguments)
    _, arguments = messages_case(edges=412, nodes=50)
    with counting() as counts:
        assert_same(program(*arguments), module(*arguments))
    assert counts.launches > 0 and counts.compiled == counts.disk_hits == 0


def test_a_change_is_seen_among_many_tables():
    class Term(WithTable):
        def forward(self, x: Tensor) -> Tensor:
            return torch.einsum("ik,ek->ei", self.table, x)

    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.terms = nn.ModuleList(Term(k * torch.eye(3, device=DEVICE, dtype=torch.float64)) for k in range(1, 71))

        def forward(self, x: Tensor) -> Tensor:
            total = x
            for term in self.terms:
                total = total + term(x)
            return total

    module, x = Sum(), normal(50, 3)
    program = optimized(module)
    assert_fused(program, x, kernels=3, eager=module, atol=1e-9)
    module.terms[-1].table.data[0, 1] = 5
    assert_fused(program, x, kernels=3, eager=module, atol=1e-9)
