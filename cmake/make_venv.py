"""Makes .venv, in which the build folder's tsfuser can be imported, and installs only what is missing.

If the Python that runs this has torch, .venv sees all of that Python's packages, even where it is itself a virtual
environment. So a machine that has torch and the tools needs no network.
"""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
APPLICATIONS = ROOT / "bench" / "applications"
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
TOOLS = ["cmake", "ninja"]
# Each package, by the module that shows it to be installed.
NEEDED = {
    # Most tests need torch.jit.script, which 2.16 has dropped.
    "build": {"torch": "torch>=2.10,<2.16", "numpy": "numpy"},
    "test": {
        "pytest": "pytest",
        "xdist": "pytest-xdist",
        "hypothesis": "hypothesis",
        "scikit_build_core": "scikit-build-core",
        "pip": "pip",
    },
    "applications": {},  # they have requirements files
    "bench": {"matplotlib": "matplotlib"},
    "lint": {
        "scikit_build_core": "scikit-build-core",
        "ruff": "ruff==0.17.8",
        "mypy": "mypy==2.5.0",
        "clang_format": "clang-format==14.0.6",
        "clang_tidy": "clang-tidy==23.1.4",
    },
}
# Without these, the tests that need them are skipped.
WANTED = {"test": {"expecttest": "expecttest"}}
GIVE_UP_SOON = ["--retries=0", "--timeout=5"]


def ask(code: str) -> str:
    return subprocess.run([PYTHON, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def missing(packages: dict[str, str]) -> list[str]:
    modules = ask(f"from importlib.util import find_spec; print(*[m for m in {list(packages)} if not find_spec(m)])")
    return [packages[module] for module in modules.split()]


def install(requirements: list[str], *options: str) -> bool:
    if not requirements:
        return True
    if missing({"pip": "pip"}) and subprocess.run([PYTHON, "-m", "ensurepip"], check=False).returncode != 0:
        sys.exit("This Python has no pip. On Debian and Ubuntu, install python3-venv.")
    return subprocess.run([PYTHON, "-m", "pip", "install", *options, *requirements], check=False).returncode == 0


def install_applications(*options: str) -> bool:
    """pip needs no network for a requirement that is met. Naming the installed torch keeps pip from replacing it."""
    torch = ask("from importlib.metadata import version; print(version('torch').partition('+')[0])")
    # pip would accept a torchaudio that is newer than torch, but its library does not load.
    suited = [f"torch=={torch}", f"torchaudio<={torch}"]
    options = ("--quiet", "--no-warn-conflicts", *options)
    with_dependencies = [*suited, "--requirement", str(APPLICATIONS / "requirements.txt")]
    alone = ["--no-deps", "--requirement", str(APPLICATIONS / "requirements-no-deps.txt")]
    return install(with_dependencies, *options) and install(alone, *options)


def create() -> None:
    venv.create(VENV, symlinks=True)
    if importlib.util.find_spec("torch"):
        folders = [folder for folder in sys.path if Path(folder).name.endswith("-packages")]
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
        (site_packages() / "inherited.pth").write_text("".join(lines))


def site_packages() -> Path:
    return Path(ask("import sysconfig; print(sysconfig.get_path('purelib'))"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("purpose", choices=list(NEEDED))
    parser.add_argument("--package", type=Path, help="the folder that holds the built package")
    args = parser.parse_args()
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("tsfuser needs Python 3.10 or later. Name one with: make PYTHON=...")

    if not PYTHON.exists():
        create()
    if args.package:
        (site_packages() / "tsfuser.pth").write_text(f"{args.package.resolve()}\n")
    needed = missing(NEEDED[args.purpose]) + [tool for tool in TOOLS if not shutil.which(tool)]
    if not install(needed):
        sys.exit(f"Cannot install {', '.join(needed)}. With no network, name a Python that has them: make PYTHON=...")
    wanted = missing(WANTED.get(args.purpose, {}))
    if not install(wanted, "--quiet", *GIVE_UP_SOON):
        print(f"Going on without {', '.join(wanted)}: some tests will be skipped.")
    if args.purpose == "applications" and not install_applications():
        sys.exit(f"Cannot install the packages that the requirements files in {APPLICATIONS} list.")
    if args.purpose == "test" and not install_applications(*GIVE_UP_SOON):
        print("Going on without the applications' packages: their tests will be skipped.")


if __name__ == "__main__":
    main()
