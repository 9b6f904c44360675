"""Lists, dicts and attributes do not cut a group, and every read of one still sees the last store."""

import random

import pytest
import torch
from graphs import outline, programs_of, warm_graph
from support import DEVICE, assert_fused, assert_same, normal, script
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map_only

import tsfuser


def on_copies(program):
    """TorchScript works on a copy of a Python list or dict."""
    return lambda *arguments: program(*(a.copy() if isinstance(a, list | dict) else a for a in arguments))


def groups_of(program):
    return [step for step in outline(tsfuser.optimize(script(program)).graph) if isinstance(step, tuple)]


@pytest.mark.parametrize("optimize", [False, True])
def test_a_store_into_one_list_does_not_unfuse_the_cat_of_another(optimize):
    def step(x: Tensor, y: Tensor, state: list[Tensor]) -> Tensor:
        z = torch.cat([x, y]).relu() + 1
        state[0] = z
        return z

    assert_fused(step, normal(3), normal(3), [normal(6)], kernels=1, optimize=optimize, eager=on_copies(step))
    assert groups_of(step) == [("cat", "relu", "add")]


def test_results_that_pass_through_a_dict_stay_in_one_group():
    def layers(data: dict[str, Tensor]) -> dict[str, Tensor]:
        data["y"] = data["x"][data["j"]] * 2
        data["z"] = data["y"].sin() * data["w"]
        if "z" in data:
            data["x"] = data["z"] + data["y"]
        return data

    data = {"x": normal(5, 3), "j": torch.tensor([4, 0], device=DEVICE), "w": normal(3)}
    assert_fused(layers, data, eager=on_copies(layers))
    assert tsfuser.explain(layers, data).groups[0].ops[:4] == ["aten::index", "aten::mul", "aten::sin", "aten::mul"]


def test_under_optimize_a_stored_tensor_keeps_its_whole_gradient():
    def layers(data: dict[str, Tensor]) -> dict[str, Tensor]:
        h = data["x"].sin() * 2
        data["h"] = h
        data["y"] = (data["h"].cos() * h).sum()
        return data

    x = normal(3, requires_grad=True)
    got, want = (f({"x": x}) for f in (tsfuser.optimize(script(layers)), layers))
    assert got["h"].grad_fn.name() == got["y"].grad_fn.name() == "tsfuser::FusedBackward"
    assert_same(*(torch.autograd.grad(data["y"], (data["h"], x)) for data in (got, want)))


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.gain, self.scales = normal(3), normal(3), True

    def forward(self, x: Tensor) -> Tensor:
        before = self.last
        self.last = x.sin() + before
        h = self.last * 2
        if self.scales:
            h = h * self.gain
        return h + before


def test_attributes_do_not_cut_a_group():
    eager, x = Remembering(), normal(3)
    fused = torch.jit.script(eager)
    assert len(programs_of(warm_graph(fused, x))) == 1
    fused.last = eager.last
    for scales in (True, False, True):
        fused.scales = eager.scales = scales
        assert_same((fused(x), fused.last), (eager(x), eager.last))
    assert len(tsfuser.explain(fused, x).kernels) == 1


def test_a_split_that_leaves_a_branch_is_fused():
    def layers(filters: Tensor, x: Tensor) -> Tensor:
        parts = [filters] * 2 if filters.size(1) == 3 else torch.split(filters.exp() * 2, 3, -1)
        return (x * parts[0]).cumsum(0).sin() * parts[1]

    assert "split" in groups_of(layers)[0]
    for width in (3, 6):
        assert_fused(layers, normal(5, width), normal(5, 3), optimize=True)


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_a_tuple_that_leaves_a_branch_cuts_no_group(mode):
    def parts(x: Tensor, mode: int) -> tuple[Tensor, tuple[Tensor | None, int]]:
        h = x.sin()
        if mode == 0:
            return h * 2, (None, 0)
        if mode > 2:
            raise ValueError("no such mode")
        inner: tuple[Tensor | None, int] = (h + 1, mode) if mode == 1 else (h.exp(), h.dim())
        return h - 1, inner

    assert_fused(parts, normal(4, 5), mode, kernels=1)
    assert len(groups_of(parts)) == 1


def test_tuples_from_outside_are_taken_apart_before_the_branches_that_use_them():
    class Norm(nn.Module):
        def __init__(self):
            super().__init__()
            self.axes, self.is_on = (0, (1, 2)), True

        def forward(self, x: Tensor, state: tuple[Tensor, int]) -> Tensor:
            h = x.sin()
            if self.is_on:
                first, (second, _) = self.axes
                h = h.transpose(first, second) * state[0] + (state[1] if any([first, second]) else 0)
            return h + 1

    module = Norm()
    scripted = torch.jit.script(module)
    for axes in (0, (1, 2)), (2, (1, 0)), (0, (0, 0)):
        module.axes = scripted.axes = axes
        assert_fused(scripted, normal(4, 4, 4), (normal(4), 3), eager=module, kernels=1)


def test_the_constant_indices_of_a_frozen_module_cut_no_group():
    class Reorder(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("order", torch.randperm(5, device=DEVICE))

        def forward(self, x: Tensor) -> Tensor:
            return x.sin()[:, self.order] * x[self.order[:4] % 4]

    module = Reorder().eval()
    frozen, x = torch.jit.freeze(torch.jit.script(module)), normal(4, 5)
    assert_fused(frozen, x, eager=module, kernels=1)
    assert not tsfuser.explain(frozen, x).unfused


def test_a_reversed_list_is_fused():
    def backwards(x: Tensor) -> Tensor:
        return torch.stack(x.unbind(0)[::-1]) + 1

    assert_fused(backwards, normal(3, 2), kernels=1)


HEADER = "def program(x, d: dict[str, Tensor], e: dict[str, Tensor], given: list[Tensor], name: str, flag: bool):"
STATEMENTS = [
    "{new} = {a} * 0.5 + {b}",
    "{new} = torch.cumsum({a}, 0)",
    "{new} = {a}.mul_(0.5)",
    "{new} = {dict}[{key}]",
    "{new} = {dict}[{key}]",
    "{new} = {dict}[name]",
    "{new} = {dict}['r'] if 'r' in {dict} else {a}.sin()",
    "{new} = torch.stack(list({dict}.values())).sum(0)",
    "{new} = {a}.cos(); {dict}[{key}] = {new}",
    "{new} = {a}.cos(); {dict}['r'] = {new}",
    "{new} = {a}.neg(); {dict}[name] = {new}",
    "{new} = {a}.neg(); {dict}.update({{'q': {new}}})",
    "{new} = {dict}.pop('r', {a})",
    "{new} = {a}.sin(); if flag:;     {dict}[{key}] = {new}",
    "{new} = {a}; for _ in range({a}.size(0)):;     {dict}[{key}] = {dict}[{key}] + {b}",
    "{new} = {a}.abs(); {list}.append({new})",
    "{new} = {a}.abs(); {list}[0] = {new}",
    "{new} = {list}[-1] + {list}[0]",
    "{new} = torch.stack({list}).sum(0)",
]


def random_source(generator):
    names = ["x"]
    lines = [HEADER, "held = [x]", "same = d if flag else e", "other = given if flag else [x]"]
    for k in range(generator.randint(5, 25)):
        a, b = generator.choices(names[-4:], k=2)
        names.append(f"v{k}")
        places = {
            "dict": generator.choice(["d", "d", "e", "same"]),
            "list": generator.choice(["held", "given", "other"]),
            "key": generator.choice(["'p'", "'q'"]),
        }
        lines += generator.choice(STATEMENTS).format(new=names[-1], a=a, b=b, **places).split("; ")
    return "\n    ".join([*lines, f"return {', '.join(names[-5:])}, held\n"])


@pytest.mark.parametrize("optimize", [False, True])
def test_random_programs_over_containers_compute_the_same_after_carving(optimize):
    groups = 0
    for seed in range(150):
        source, scope = random_source(random.Random(seed)), {"torch": torch, "Tensor": Tensor}
        exec(source, scope)
        arguments = normal(3), {"p": normal(3), "q": normal(3)}, {"p": normal(3), "q": normal(3)}, [normal(3)]
        scripted = torch.jit.CompilationUnit(source).program
        scripted = tsfuser.optimize(scripted) if optimize else scripted
        # The order is at stake here, not the kernels. Groups run unfused on a tensor that has a tangent.
        with forward_ad.dual_level():
            for flag in (True, False, seed % 2 == 0):
                duals = tree_map_only(Tensor, lambda t: forward_ad.make_dual(t.clone(), t.clone()), arguments)
                results = scripted(*duals, "p", flag)
        groups += len(programs_of(torch.jit.last_executed_optimized_graph()))
        torch.testing.assert_close(results, scope["program"](*arguments, "p", flag), msg=source)
    assert groups > 150


@pytest.mark.parametrize("optimize", [False, True])
def test_a_dict_that_the_script_makes_and_drops_cuts_no_group(optimize):
    def layers(x: Tensor, edges: Tensor) -> Tensor:
        data = {"x": x.sin(), "j": edges[1], "w": x, "w": x.cos()}  # noqa: F601
        data["y"] = data["x"][data["j"]] * data["w"][data["j"]]
        return data["y"].tanh()

    assert_fused(layers, normal(5, 3), torch.randint(5, (2, 7), device=DEVICE), kernels=1, optimize=optimize)
    assert len(groups_of(layers)) == 1


def test_a_key_that_is_no_constant_may_replace_any_entry():
    def layers(x: Tensor, key: str) -> Tensor:
        data = {"x": x.sin() * 2, key: x.cos() * 3}
        return data["x"].tanh() + 1

    for key in "xy":
        assert_fused(layers, normal(5), key, optimize=True)


@pytest.mark.parametrize("optimize", [False, True])
def test_stores_into_a_list_of_sizes_cut_no_group(optimize):
    def scatter(x: Tensor, index: Tensor, rows: int) -> tuple[Tensor, Tensor, list[int]]:
        h = x.sin()
        sizes = list(h.shape)
        before = h.new_ones(sizes) + h
        sizes[0] = rows
        total = h.new_zeros(sizes).index_add(0, index, h)
        sizes[-1] = 1
        sizes[-2] = sizes[-2] * h.size(-1)
        return before, total.cos().view(sizes), sizes

    for rows in (4, 6):
        assert_fused(scatter, normal(7, 2, 3), torch.randint(4, (7,), device=DEVICE), rows, optimize=optimize)
    assert len(groups_of(scatter)) == 1


def test_a_store_into_a_list_of_sizes_counts_only_where_it_runs():
    def widen(x: Tensor, trips: int) -> Tensor:
        sizes = list(x.shape)
        for _ in range(trips):
            sizes[0] = sizes[0] + 1
        return x.new_ones(sizes) * x.sum()

    for trips in (0, 2):
        assert_fused(widen, normal(3, 2), trips, optimize=True)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_store_past_the_end_of_a_list_of_sizes_raises(shape):
    def widen(x: Tensor) -> Tensor:
        sizes = list(x.shape)
        if x.dim() == 0:
            first = list(x.shape)
            first[0] = 2
            return x.new_ones(first) * x
        second = sizes[:]
        second[1] = 2
        return x.new_ones(second) * x.sum()

    with pytest.raises((RuntimeError, IndexError), match="out of range"):
        tsfuser.optimize(script(widen))(normal(*shape))


def test_a_tuple_sees_a_later_store_into_its_list_of_sizes():
    def pair(x: Tensor) -> tuple[tuple[Tensor, list[int]], Tensor]:
        sizes = list(x.shape)
        result = x.sin() * 2, sizes
        sizes[0] = 9
        return result, x.new_ones(sizes)

    assert_fused(pair, normal(3, 2), optimize=True)
