"""The installed C++ tree, LD_PRELOAD and the wheel, each used from outside the checkout."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import torch
from support import DEVICE, ROOT, build_library, run_python
from third_party import APPLICATIONS, needs_applications

import tsfuser

BUILD = Path(tsfuser._C.__file__).parents[2]
MORSE = ROOT / "examples/forces/morse.py"

pytestmark = [
    pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="tsfuser is not in a build folder"),
    pytest.mark.xdist_group("packaging"),  # so that the hosts and the wheel are built once
]


def setting(name):
    return re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def run(*command, check=True, cwd=None, **variables):
    env = {name: str(value) for name, value in (os.environ | variables).items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, command)), env=env, cwd=cwd, capture_output=True, text=True, check=False)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def configure(source, folder, prefix, *options, check=True):
    generator = ["-G", setting("CMAKE_GENERATOR"), f"-DCMAKE_MAKE_PROGRAM={setting('CMAKE_MAKE_PROGRAM')}"]
    command = [setting("CMAKE_COMMAND"), "-S", source, "-B", folder, *generator, f"-DCMAKE_PREFIX_PATH={prefix}"]
    return run(*command, *options, check=check)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed tree that has been moved since, to a path with a space."""
    folder = tmp_path_factory.mktemp("installed")
    run(setting("CMAKE_COMMAND"), "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved tree")


@pytest.fixture(scope="module")
def hosts(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    configure(ROOT / "test/installed", folder, prefix)
    run(setting("CMAKE_COMMAND"), "--build", folder)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "morse.pt"
    run_python(MORSE, path)
    return path


def eager_relaxation():
    energy_of = runpy.run_path(MORSE)["Morse"]()
    turn = torch.arange(64, dtype=torch.float64)
    positions = torch.stack([0.6 * turn, turn.sin(), turn.cos()], 1)
    for _ in range(10):
        energy = energy_of(positions.requires_grad_(), *torch.triu_indices(64, 64, 1))
        forces = -torch.autograd.grad(energy, positions)[0]
        yield from (energy.item(), forces.abs().max().item())
        positions = positions.detach() + 0.01 * forces


def launches_in_relaxation(program, model, **variables):
    """Checks the program's energies and forces, and counts the kernels that tsfuser launched for it."""
    result = run(program, model, DEVICE, TSFUSER_DUMP="launch_param", **variables)
    figures = re.findall(r"energy (\S+), largest force (\S+)", result.stdout)
    assert [float(x) for pair in figures for x in pair] == pytest.approx(list(eager_relaxation()), rel=1e-9)
    return (result.stdout + result.stderr).count("grid")


def test_linking_is_enough_even_under_as_needed(hosts, model):
    assert launches_in_relaxation(hosts / "forces/forces", model) > 0
    assert "libpython" not in run("ldd", hosts / "forces/forces").stdout


def test_an_unchanged_program_fuses_when_the_library_is_preloaded(hosts, model, prefix, tmp_path):
    assert launches_in_relaxation(hosts / "plain_forces", model) == 0
    library = shutil.copy(prefix / "lib/libtsfuser.so", tmp_path)  # LD_PRELOAD cannot hold a space
    assert launches_in_relaxation(hosts / "plain_forces", model, LD_PRELOAD=library) > 0


def test_the_environment_switches_a_cpp_host_off(hosts, model):
    assert launches_in_relaxation(hosts / "forces/forces", model, PYTORCH_JIT_USE_NNC_NOT_NVFUSER="1") == 0


def test_a_module_optimized_in_cpp_needs_only_the_library(hosts, model, tmp_path):
    run(hosts / "optimizing_host", model, tmp_path / "optimized.pt")
    assert launches_in_relaxation(hosts / "forces/forces", tmp_path / "optimized.pt") > 0
    assert "tsfuser::group" in run(hosts / "plain_forces", tmp_path / "optimized.pt", DEVICE, check=False).stderr


@needs_applications
def test_an_exported_bert_gives_eagers_results_in_a_cpp_host_at_two_batch_sizes(hosts):
    script = APPLICATIONS / "serving/exported.py"
    result = run_python(script, hosts / "serve/serve", "--batches=1,3", "--device=cpu", TSFUSER_DUMP="launch_param")
    assert "batch 3" in result.stdout
    assert "grid" in result.stderr


def test_the_library_names_both_releases_and_stays_off_in_another_libtorch(hosts, model, prefix, tmp_path):
    source = """
#include <map>
#include <string>
namespace caffe2 {
const std::map<std::string, std::string>& GetBuildOptions() {
  static const std::map<std::string, std::string> options{{"TORCH_VERSION", "2.0.1"}};
  return options;
}
}"""
    preloaded = f"{build_library(tmp_path, source)} {shutil.copy(prefix / 'lib/libtsfuser.so', tmp_path)}"
    assert launches_in_relaxation(hosts / "plain_forces", model, LD_PRELOAD=preloaded) == 0
    message = run(hosts / "plain_forces", model, DEVICE, LD_PRELOAD=preloaded).stderr
    assert re.search(r"built for libtorch 2\.\d+\.\d+, but this program has libtorch 2\.0\.1", message)
    run(hosts / "optimizing_host", model, tmp_path / "optimized.pt")
    refused = run(hosts / "plain_forces", tmp_path / "optimized.pt", DEVICE, check=False, LD_PRELOAD=preloaded)
    assert refused.returncode == 1
    assert "Unknown builtin op: tsfuser::group" in refused.stderr


def test_a_libtorch_folder_is_enough_to_configure(tmp_path):
    libtorch = Path(torch.__file__).parent
    result = configure(ROOT, tmp_path, libtorch, "-DTSFUSER_BUILD_TESTS=OFF", "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON")
    assert f"Found libtorch {torch.__version__.partition('+')[0]}" in result.stdout
    commands = (tmp_path / "compile_commands.json").read_text()
    assert str(libtorch.resolve() / "include") in commands
    assert ("TSFUSER_WITH_CUDA" in commands) == bool(torch.version.cuda)


def test_find_package_refuses_another_torch(prefix, tmp_path):
    version_file = tmp_path / "torch/share/cmake/Torch/TorchConfigVersion.cmake"
    version_file.parent.mkdir(parents=True)
    version_file.write_text('set(PACKAGE_VERSION "2.0.1")')
    option = f"-Dtsfuser_TORCH_ROOT={tmp_path / 'torch'}"
    result = configure(ROOT / "examples/forces", tmp_path / "build", prefix, option, check=False)
    assert result.returncode != 0
    assert f"was built for torch {torch.__version__}" in " ".join(result.stderr.split())


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by pip from a git URL, with the build folder's settings, so that ccache may have its objects."""
    if os.environ.get("TSFUSER_TEST_WHEEL") == "0":
        pytest.skip("TSFUSER_TEST_WHEEL=0")
    folder = tmp_path_factory.mktemp("wheel")
    repository = folder / "repository"
    for name in ("cmake", "fuser", "jit_pass", "kernel_cache", "python"):
        shutil.copytree(ROOT / name, repository / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in ROOT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message", "Copy the sources"]):
        run("git", *arguments, cwd=repository)

    settings = [
        f"--config-settings=build-dir={os.path.relpath(BUILD, ROOT) if ROOT in BUILD.parents else 'build'}",
        f"--config-settings=cmake.build-type={setting('CMAKE_BUILD_TYPE') or 'Quick'}",
        f"--config-settings=cmake.define.TSFUSER_WERROR={setting('TSFUSER_WERROR')}",
    ]
    pip = [sys.executable, "-m", "pip", "wheel", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    tools = {"CXX": setting("CMAKE_CXX_COMPILER"), "CMAKE_EXECUTABLE": setting("CMAKE_COMMAND")}
    run(*pip, *settings, "--wheel-dir", folder, f"git+{repository.as_uri()}", **tools)
    return next(folder.glob("tsfuser-*.whl"))


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    """A folder of packages that holds the wheel, beside links to torch and its dependencies."""
    folder = tmp_path_factory.mktemp("site")
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", folder, wheel)
    for path in Path(torch.__file__).parents[1].iterdir():
        if not path.name.startswith("tsfuser") and not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)
    return folder


def run_in_site(site, code, check=True):
    """Runs `code` in a Python that sees only that folder."""
    script = site.parent / "script.py"
    script.write_text(f"import sys\nsys.path.append({str(site)!r})\n{code}")
    return run(sys.executable, "-I", "-S", script, check=check, cwd=site.parent)


def test_the_wheel_holds_the_stubs_the_headers_and_one_version(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    wanted = ["py.typed", "_C/__init__.pyi", "lib/libtsfuser.so", "include/tsfuser/jit_pass/optimize.h"]
    assert names >= {f"tsfuser/{name}" for name in [*wanted, "_C" + sysconfig.get_config_var("EXT_SUFFIX")]}
    assert wheel.name.split("-")[1] == tsfuser.__version__


def test_the_wheel_fuses_outside_the_checkout(site):
    code = f"""
import torch, tsfuser

def blend(x: torch.Tensor):
    return x.sin() * x + 1

torch.manual_seed(0)
x, scripted = torch.randn(1000, device={DEVICE!r}), torch.jit.script(blend)
for _ in range(3):
    torch.testing.assert_close(scripted(x), blend(x))
assert tsfuser.stats().launches > 0
print(open("/proc/self/maps").read())
"""
    mapped = run_in_site(site, code).stdout
    assert str(site / "tsfuser/lib/libtsfuser.so") in mapped
    assert str(BUILD) not in mapped


def test_the_wheel_names_the_back_end_to_torch_compile_with_no_import(site):
    code = f"""
import torch

torch.manual_seed(0)
x = torch.randn(1000, device={DEVICE!r})
torch.testing.assert_close(torch.compile(lambda x: x.sin() * x + 1, backend="tsfuser")(x), x.sin() * x + 1)
assert sys.modules["tsfuser"].stats().launches == 1
print(sys.modules["tsfuser"].__file__)
"""
    assert str(site / "tsfuser") in run_in_site(site, code).stdout


def test_the_wheel_is_a_cmake_prefix_with_the_torch_beside_it(site, tmp_path):
    configure(ROOT / "examples/forces", tmp_path, site / "tsfuser", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    assert str(site / "torch/include") in (tmp_path / "compile_commands.json").read_text()


def test_the_wheel_refuses_another_torch_before_it_loads_native_code(site):
    result = run_in_site(site, "import torch\ntorch.__version__ = '2.0.1'\nimport tsfuser", check=False)
    assert re.search(r"ImportError: tsfuser was built for torch .* but torch 2\.0\.1", result.stderr)
