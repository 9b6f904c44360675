"""tsfuser.optimize of an ExportedProgram, and its files."""

import copy
import json
import re
import zipfile

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, copy_of, counting
from torch import nn
from torch.export import Dim, export

import tsfuser
from tsfuser.__main__ import main


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 6), nn.GroupNorm(2, 6), nn.BatchNorm1d(6), nn.SiLU())
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        with torch.no_grad():
            self.calls += 1
            centre = x.mean(0)
        h = self.layers(x - centre) / x.size(0)
        h[:, 1:3] = h[:, :1] + torch.arange(2, device=x.device)
        h[0, 0] = 2
        return h * torch.tensor([1.0, 2, 3, 4, 5, 6], device=x.device)


def exported_network(device):
    network = Network().to(device).eval()
    return network, export(network, (torch.randn(5, 4, device=device),), dynamic_shapes=({0: Dim("n", max=50)},))


def reloaded(module, folder):
    tsfuser.save(module, folder / "model.pt")
    return tsfuser.load(folder / "model.pt")


def assert_like_eager(fused, eager, *arguments, **keywords):
    """Three calls, as TorchScript's executor runs the first ones in another way."""
    for _ in range(3):
        with counting() as counts:
            got = fused(*copy_of(arguments), **keywords)
        assert_same(got, eager(*copy_of(arguments), **keywords), rtol=1e-4, atol=1e-4)
        assert counts.launches > 0


def second_derivatives(module):
    def run(x):
        (gradient,) = torch.autograd.grad(module(x).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), [x, dict(module.named_parameters())["layers.0.weight"]])

    return run


def test_the_module_shares_its_state_and_is_differentiated_at_any_size(device):
    network, program = exported_network(device)
    eager, fused = copy.deepcopy(network), tsfuser.optimize(program)
    assert all(fused.state_dict()[name].data_ptr() == t.data_ptr() for name, t in network.state_dict().items())
    for rows in (7, 8):
        x = torch.randn(rows, 4, device=device, requires_grad=True)
        assert_like_eager(second_derivatives(fused), second_derivatives(eager), x)
    assert fused.calls == eager.calls


def test_a_program_of_core_ops_is_one_group(device):
    network, program = exported_network(device)
    fused, x = tsfuser.optimize(program.run_decompositions()), torch.randn(7, 4, device=device)
    with torch.no_grad():
        assert_like_eager(fused, network, x)
        explanation = tsfuser.explain(fused, x)
    assert (len(explanation.groups), explanation.unfused) == (1, [])


def test_explain_takes_the_program_and_names_its_lines(device):
    network, program = exported_network(device)
    explanation = tsfuser.explain(program, torch.randn(7, 4, device=device))
    assert explanation.kernels
    assert explanation.backward.kernels
    assert {group.file for group in explanation.groups} == {__file__}
    assert network.calls == 0


def test_nested_arguments_and_results_keep_their_form(device, tmp_path):
    class Nested(nn.Module):
        def forward(self, pair, table, *, mode, scale, bias=None):
            h = (pair[0] + pair[1][0]).sin() * scale
            return {"sum": h + table["a"], "rest": (h.size(0), None, [h > 0, table["b"] * 2])}

    x = torch.randn(4, 3, device=device)
    arguments, keywords = ((x[0], [x[1]]), {"a": x[2], "b": x[3]}), {"mode": "fast", "scale": 2.5, "bias": None}
    fused = reloaded(tsfuser.optimize(export(Nested(), arguments, keywords)), tmp_path)
    assert_like_eager(fused, Nested(), *arguments, **keywords)
    with pytest.raises(torch.jit.Error, match=r"scale == 2\.5"):
        fused(*arguments, **keywords | {"scale": 3.0})


def test_branches_on_values_and_regions_without_autocast_are_taken(device, tmp_path):
    def choose(x):
        with torch.autocast(device, enabled=False):
            x = x.float() * 2
        return torch.cond(x.sum() > 0, lambda t: t.sin() + 1, lambda t: F.relu(t) - t, (x,))

    x = torch.rand(5, device=device)
    fused = reloaded(tsfuser.optimize(export(Call(choose), (x,))), tmp_path)
    for sign in (1, -1):
        assert_like_eager(fused, Call(choose), x * sign)


@pytest.mark.parametrize("strict", [False, True])
def test_inputs_that_it_was_not_exported_for_are_refused(strict, device, tmp_path):
    def total(x, y, z):
        return (x * 2 if x.size(0) % 2 == 0 else x).sum() + y.sum() + z.sum()

    def inputs(*shapes):
        return tuple(torch.randn(shape, device=device) for shape in shapes)

    n = Dim("n", min=3, max=9)
    sizes = (({0: Dim.AUTO}, {0: 2 * n + 1}, {0: n}),)
    program = export(Call(total), inputs((6, 3), 9, 4), dynamic_shapes=sizes, strict=strict)
    fused = reloaded(tsfuser.optimize(program), tmp_path)
    assert_like_eager(fused, total, *inputs((8, 3), 11, 5))
    for shapes, demand in [
        (((7, 3), 9, 4), r"% 2"),
        (((6, 4), 9, 4), r"inputs_0.size\(1\) == 3"),
        (((6, 3, 1), 9, 4), r"inputs_0.dim\(\) == 2"),
        (((6, 3), 11, 4), "fits the other sizes"),
        (((6, 3), 21, 10), "<= 19"),
    ]:
        with pytest.raises(torch.jit.Error, match=f"exported for inputs where .*{demand}"):
            fused(*inputs(*shapes))
    with pytest.raises(torch.jit.Error, match="float32"):
        fused(*(t.double() for t in inputs((6, 3), 9, 4)))


def test_an_op_that_names_the_device_follows_the_inputs(device, tmp_path):
    def ramp(x):
        return x * torch.arange(3, device=x.device) + 1

    program = export(Call(ramp), (torch.empty(3, device="meta"),))
    assert_like_eager(reloaded(tsfuser.optimize(program), tmp_path), ramp, torch.randn(3, device=device))


def counted(x):
    return torch._higher_order_ops.while_loop(lambda t: t.sum() < 9, lambda t: (t * 2,), (x,))[0]


@pytest.mark.parametrize(
    ("function", "reason"), [(counted, "higher-order op"), (lambda x: x.view(torch.int32) + 1, "dtype for a size")]
)
def test_a_program_that_cannot_be_taken_runs_in_pytorch_and_is_not_saved(function, reason, device, tmp_path):
    x = torch.ones(4, device=device)
    with pytest.warns(UserWarning, match=reason):
        module = tsfuser.optimize(export(Call(function), (x,)))
    assert_same(module(x), function(x))
    assert reason in tsfuser.explain(module, x).unfused[0].reason
    with pytest.raises(ValueError, match=reason):
        tsfuser.save(module, tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def saved(device, tmp_path_factory):
    network, program = exported_network(device)
    path = tmp_path_factory.mktemp("exported") / "my model.pt2"
    torch.export.save(program, path, extra_files={"cutoff": "4.5"})
    return network, path


def test_the_command_makes_an_archive_that_is_differentiated_at_any_size(saved, device, tmp_path):
    network, path = saved
    assert main(["optimize", str(path), str(tmp_path / "model.pt")]) == 0
    fused, x = tsfuser.load(tmp_path / "model.pt", device), torch.randn(7, 4, device=device, requires_grad=True)
    assert_like_eager(second_derivatives(fused), second_derivatives(network), x)
    assert zipfile.ZipFile(tmp_path / "model.pt").read("archive/extra/cutoff") == b"4.5"


def rewritten(ending, change):
    def rewrite(source, target):
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
            for name in old.namelist():
                new.writestr(name, change(old.read(name)) if name.endswith(ending) else old.read(name))

    return rewrite


def with_newer_schema(text):
    return json.dumps(json.loads(text) | {"schema_version": {"major": 99, "minor": 1}})


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda source, target: target.write_bytes(source.read_bytes()[:-100]), "zip"),
        (lambda source, target: target.write_bytes(source.read_bytes().replace(b"aten.", b"atom.")), "checksum"),
        (rewritten("archive_version", lambda _: b"99"), "version 99"),
        (rewritten("models/model.json", with_newer_schema), "schema version.*99"),
        (rewritten("models/model.json", lambda text: text.replace(b"aten.silu", b"aten.newer")), "aten.newer"),
    ],
    ids=["cut", "changed", "newer archive", "newer schema", "newer op"],
)
def test_a_damaged_or_newer_file_is_refused_with_its_cause(spoil, cause, saved, tmp_path, capsys):
    source, target = tmp_path / "bad.pt2", tmp_path / "model.pt"
    spoil(saved[1], source)
    target.write_text("as it was")
    assert main(["optimize", str(source), str(target)]) == 1
    assert re.search(f"cannot load .*bad.pt2 as an exported program: .*{cause}", capsys.readouterr().err)
    assert target.read_text() == "as it was"


def test_save_and_load_say_what_they_take(saved, tmp_path):
    network, path = saved
    with pytest.raises(TypeError, match="not Network"):
        tsfuser.save(network, tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"torch\.export\.load"):
        tsfuser.load(path)
