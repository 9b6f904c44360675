"""tsfuser.optimize, and the modules that it makes, in memory and in files."""

import hashlib
import io
import os
import random
import re
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from graphs import outline, programs_of
from support import ROOT, assert_same, counting, run_python, script
from torch import Tensor, nn

import tsfuser
from tsfuser.__main__ import main

FIXTURE = ROOT / "test/fixtures/saved_version_1.pt"


class Gate(nn.Module):
    """Its forward has one group of each kind. The fixture is this module, optimized and saved."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(-1, 1, 16).view(4, 4))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x: Tensor, gain: float = 2.0) -> tuple[Tensor, int]:
        h = self.squash(x) @ self.weight
        assert h.dim() == 2, "two axes are needed"
        self.calls.add_(1)
        a, b = (h * gain).chunk(2, 1)
        return (a * b.sigmoid()).t(), a.size(1)

    @torch.jit.export
    def squash(self, x: Tensor) -> Tensor:
        return x.tanh() * 0.5


def saved(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return file.getvalue()


def rewritten(contents, change):
    """A copy of a saved module with `change` made to its code."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(contents)) as source, zipfile.ZipFile(result, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, change(data.decode()).encode() if name.endswith(".py") else data)
    return result.getvalue()


def assert_behaves_as_gate(module, device):
    x, eager = torch.randn(3, 4, device=device), Gate().to(device)
    for _ in range(3):
        with counting() as counts:
            got = module(x)
        want = eager(x)
        assert (counts.launches > 1, counts.fallbacks) == (True, 0)
        assert_same((got, module.calls), (want, eager.calls))
    assert_same(torch.autograd.grad(got[0].sum(), module.weight), torch.autograd.grad(want[0].sum(), eager.weight))


@pytest.fixture
def optimized(device):
    return tsfuser.optimize(torch.jit.script(Gate().to(device)))


def test_a_module_is_fused_from_its_first_call(optimized, device):
    assert_behaves_as_gate(optimized, device)


def test_the_copy_shares_parameters_and_leaves_the_original_alone(device):
    original = torch.jit.script(Gate().to(device))
    optimized = tsfuser.optimize(original)
    assert optimized.weight is original.weight
    assert optimized.calls is original.calls
    assert programs_of(original.inlined_graph) == []


def test_every_method_is_optimized(optimized, device):
    x = torch.randn(3, 4, device=device)
    with counting() as counts:
        assert_same(optimized.squash(x), x.tanh() * 0.5)
    assert counts.launches == 1


def shift_input(module, arguments: tuple[Tensor]) -> tuple[Tensor]:
    return (arguments[0] + 1,)


def scale_output(module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
    return output * module.gain


class Hooked(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
        self.register_buffer("gain", torch.tensor(1.5))
        self.register_forward_pre_hook(shift_input)
        self.register_forward_hook(scale_output)
        self.register_forward_hook(scale_output)

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x.sin() * 2)


def test_forward_hooks_are_kept_at_every_depth_and_in_files(device):
    eager, x = Hooked(Hooked(Hooked(nn.Tanh()))).to(device), torch.randn(8, device=device)
    optimized = tsfuser.optimize(torch.jit.script(eager))
    loaded = torch.jit.load(io.BytesIO(saved(optimized)))
    for module in (optimized, loaded, tsfuser.optimize(loaded)):
        with counting() as counts:
            assert_same(module(x), eager(x))
        assert counts.launches > 0
        assert_same([module.inner(x), module.inner.inner(x)], [eager.inner(x), eager.inner.inner(x)])


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        return x.sin() * self.calls


def test_a_submodule_in_two_places_stays_one_object(device):
    def twice(counter):
        return nn.Sequential(nn.Sequential(counter), nn.Tanh(), nn.Sequential(nn.Sequential(counter)))

    x = torch.randn(8, device=device)
    optimized = tsfuser.optimize(torch.jit.script(twice(torch.jit.script(Counter()))))
    for module in (torch.jit.load(io.BytesIO(saved(optimized))), optimized):
        eager = twice(Counter())
        with counting() as counts:
            assert_same([module(x), module(x)], [eager(x), eager(x)])
        assert counts.launches > 0


class Stack(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding

    def forward(self, ids):
        return self.embedding(ids).tanh() * 2


class Translator(nn.Module):
    """The tracer passes the shared embedding, which it finds in the decoder, to the encoder as an argument."""

    def __init__(self):
        super().__init__()
        shared = nn.Embedding(5, 4)
        self.encoder, self.decoder = Stack(shared), Stack(shared)

    def forward(self, source, target):
        return self.encoder(source) + self.decoder(target)


def test_a_trace_that_passes_a_submodule_to_another_can_be_saved(device):
    eager, ids = Translator().to(device), tuple(torch.randint(5, (2, 6), device=device))
    traced = torch.jit.trace(eager, ids)
    assert "Embedding" in traced.encoder.code.partition("->")[0]
    loaded = torch.jit.load(io.BytesIO(saved(tsfuser.optimize(traced))))
    with counting() as counts:
        assert_same(loaded(*ids), eager(*ids))
    assert counts.launches > 0


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.gain = 2.0

    @torch.jit.ignore
    def describe(self):
        return f"gain {self.gain}"

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x) * self.gain


def test_what_python_can_do_with_the_original_it_can_do_with_the_copy():
    original = torch.jit.script(Layers())
    optimized = tsfuser.optimize(original)
    optimized.gain = 3.0
    assert (original.describe(), optimized.describe()) == ("gain 2.0", "gain 3.0")
    assert optimized.layers[0].weight is original.layers[0].weight
    assert len(list(optimized.layers)) == len(optimized.layers) == 2


def test_optimizing_twice_changes_nothing(optimized):
    assert programs_of(tsfuser.optimize(optimized).graph) == programs_of(optimized.graph)


def test_a_function_keeps_its_name_defaults_and_keywords_and_can_be_saved(device):
    def affine(x: Tensor, gain: float = 2.0, shift: float = 1.0) -> Tensor:
        return x * gain + shift

    optimized, x = tsfuser.optimize(script(affine)), torch.randn(3, device=device)
    assert optimized.name == "affine"
    loaded = torch.jit.load(io.BytesIO(optimized.save_to_buffer()))
    with counting() as counts:
        assert_same([optimized(x, shift=3.0), loaded(x, 2.0, 3.0)], [affine(x, shift=3.0)] * 2)
    assert counts.launches == 2


def test_calls_are_inlined_at_every_depth_after_an_unoptimized_run(device):
    nested = torch.jit.script(nn.Sequential(nn.Sequential(nn.Sequential(nn.Tanh(), nn.SiLU())), nn.Sigmoid()))
    x = torch.randn(3, 4, device=device)
    with torch.jit.optimized_execution(False):
        want = nested(x)
        optimized = tsfuser.optimize(nested)
    for module in (optimized, tsfuser.optimize(nested)):
        assert outline(module.graph) == [("tanh", "silu", "sigmoid")]
        with counting() as counts:
            assert_same(module(x), want)
        assert counts.launches == 1


def test_anything_else_is_refused():
    with pytest.raises(TypeError, match=r"not Gate.*torch\.jit\.script"):
        tsfuser.optimize(Gate())


def test_a_scripted_autocast_region_is_left_for_the_executor():
    def cast(a: Tensor) -> Tensor:
        with torch.amp.autocast("cpu", dtype=torch.bfloat16):
            return torch.mm(a, a).sin() + 1

    a = torch.randn(4, 4)
    assert programs_of(tsfuser.optimize(script(cast)).graph) == []
    assert_same(tsfuser.optimize(script(cast))(a), script(cast)(a))


def test_a_saved_module_loads_and_runs(optimized, device):
    loaded = torch.jit.load(io.BytesIO(saved(optimized)))
    assert programs_of(loaded.graph) == programs_of(optimized.graph)
    assert_behaves_as_gate(loaded, device)


def test_a_loaded_module_can_be_frozen(optimized, device):
    frozen = torch.jit.freeze(torch.jit.load(io.BytesIO(saved(optimized))).eval())
    x = torch.randn(3, 4, device=device)
    with counting() as counts:
        for _ in range(3):
            assert_same(frozen(x), Gate().to(device)(x))
    assert counts.launches >= 6
    assert frozen.calls == 3


def test_a_traced_and_frozen_module_can_be_optimized_and_saved(assert_fused, device):
    network = nn.Sequential(nn.Conv1d(2, 4, 1), nn.GELU(), nn.LayerNorm(5)).to(device).eval()
    x = torch.randn(3, 2, 5, device=device)
    loaded = torch.jit.load(io.BytesIO(saved(tsfuser.optimize(torch.jit.freeze(torch.jit.trace(network, x))))))
    assert outline(loaded.graph)[0][0] == "_convolution"
    assert_fused(loaded, x[:2], kernels=1, eager=network, atol=5e-3, rtol=5e-3)


def test_a_file_of_version_1_still_runs(device):
    module = torch.jit.load(FIXTURE, map_location=device)
    assert [program.split()[:2] for program in programs_of(module.graph)] == [["tsfuser-group", "1"]] * 2
    assert_behaves_as_gate(module, device)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tsfuser-group 1", "tsfuser-group 2", "format version 2, and this tsfuser reads only versions up to 1"),
        ("tsfuser-group 1", "tsfuser-group x", "damaged: its version"),
        ("tsfuser-group 1", "other 1", "damaged: its header is missing"),
        ("aten::tanh", "aten::sinh", "damaged: its checksum does not match"),
        (", x)", ", x, x)", "damaged: its program does not fit the call"),
    ],
)
def test_a_newer_or_damaged_group_is_named(device, old, new, message):
    contents = rewritten(FIXTURE.read_bytes(), lambda code: code.replace(old, new))
    with pytest.raises((RuntimeError, ValueError), match=message):
        torch.jit.load(io.BytesIO(contents), map_location=device)(torch.ones(3, 4, device=device))


def test_without_the_library_pytorch_names_the_missing_op():
    result = run_python("-c", "import sys, torch; torch.jit.load(sys.argv[1])", FIXTURE, check=False)
    assert "Unknown builtin op: tsfuser::" in result.stderr


def mutated(text, generator):
    words = re.findall(r"\w+|\s+|.", text)
    for _ in range(generator.randint(1, 2)):
        k, other = generator.randrange(len(words)), generator.choice([*words, "9" * 30, "-1", "\\", '"', "é", "\0"])
        words[k : k + generator.choice((0, 1, 1, 4, 400))] = generator.choice(([], [other]))
    return "".join(words)


def test_the_reader_takes_or_refuses_any_text(device):
    program = programs_of(torch.jit.load(FIXTURE).graph)[1]
    body, generator, refused = program.partition("\n")[2], random.Random(0), 0
    arguments = {"Tensor": torch.ones(4, 4, device=device), "float": 2.0}
    arguments = [arguments[kind] for kind in re.findall(r": (\w+)", body[: body.index("):")])]
    for k in range(1500):
        # Most texts get a true checksum, so that they reach the parser.
        text = mutated(body, generator)
        text = (
            f"tsfuser-group 1 {hashlib.sha1(text.encode()).hexdigest()}\n{text}"
            if k % 8
            else mutated(program, generator)
        )
        graph = torch._C.Graph()
        inputs = [graph.addInput().setType(torch._C._jit_try_infer_type(a).type()) for a in arguments]
        node = graph.insertNode(graph.create("tsfuser::impure_group", [graph.insertConstant(text), *inputs], 2))
        node.outputsAt(0).setType(torch._C.ListType.ofTensors())
        node.outputsAt(1).setType(torch._C.ListType(torch._C.AnyType.get()))
        graph.registerOutput(node.outputsAt(0))
        try:
            with tsfuser.enabled(False):
                torch._C._create_function_from_graph("fuzzed", graph)(*arguments)
        except (RuntimeError, ValueError, IndexError, torch.jit.Error) as error:
            refused += "tsfuser: " in str(error)
    assert 750 < refused < 1500


# python -m tsfuser optimize


@pytest.fixture
def source(tmp_path, device):
    path = tmp_path / "my model.pt"
    torch.jit.save(torch.jit.script(Gate().to(device)), path, _extra_files={"units.txt": "eV", "config/cutoff": "5"})
    return path


def test_the_command_converts_a_file_and_keeps_its_extra_files(source, device):
    target = source.with_name("out.pt")
    run_python("-m", "tsfuser", "optimize", source, target)
    extra = {"units.txt": "", "config/cutoff": ""}
    assert_behaves_as_gate(torch.jit.load(target, _extra_files=extra), device)
    assert extra == {"units.txt": b"eV", "config/cutoff": b"5"}
    assert sorted(source.parent.iterdir()) == [source, target]


def test_the_command_may_replace_its_source(source):
    assert main(["optimize", str(source), str(source)]) == 0
    assert programs_of(torch.jit.load(source).graph)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
def test_a_replaced_file_keeps_its_mode_and_its_owners_behind_a_link(source, mode):
    link = source.with_name("latest.pt")
    link.symlink_to(source.name)
    source.chmod(mode)
    owners = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(source, *owners)
    assert main(["optimize", str(link), str(link)]) == 0
    assert link.is_symlink()
    assert programs_of(torch.jit.load(source).graph)
    assert (mode_of(source), source.stat().st_uid, source.stat().st_gid) == (mode, *owners)


def test_a_new_file_is_as_private_as_its_source(source):
    target = source.with_name("out.pt")
    source.chmod(0o400)
    assert main(["optimize", str(source), str(target)]) == 0
    assert mode_of(target) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(source):
    pipe = source.with_name("pipe")
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(pipe.read_bytes)
        assert main(["optimize", str(source), str(pipe)]) == 0
    assert programs_of(torch.jit.load(io.BytesIO(reading.result())).graph)
    assert pipe.is_fifo()


def flip_a_weight(contents):
    weights = Gate().weight.detach().numpy().tobytes()
    return contents.replace(weights, b"\1" + weights[1:])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda contents: contents[:-100], "cannot load"),
        (lambda contents: b"", "cannot load"),
        (flip_a_weight, "checksum"),
        (lambda _: rewritten(FIXTURE.read_bytes(), lambda code: code.replace("group 1", "group 7")), "version 7"),
    ],
)
def test_a_bad_source_is_named_and_the_target_is_kept(source, capsys, damage, message):
    target = source.with_name("out.pt")
    target.write_text("earlier")
    source.write_bytes(damage(source.read_bytes()))
    assert main(["optimize", str(source), str(target)]) == 1
    assert message in capsys.readouterr().err
    assert target.read_text() == "earlier"


def test_a_failed_write_leaves_nothing_behind(source, capsys):
    target = source.with_name("a folder")
    target.mkdir()
    assert main(["optimize", str(source), str(target)]) == 1
    assert f"cannot write {target}" in capsys.readouterr().err
    assert sorted(source.parent.iterdir()) == [target, source]
