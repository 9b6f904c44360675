"""python -m tsfuser: check the installation, see a fusion, optimize a file or a program, manage the cache."""

import argparse
import sys
from pathlib import Path

import tsfuser
from tsfuser import _C
from tsfuser.demo import demo
from tsfuser.doctor import describe_cache, doctor
from tsfuser.optimization import optimize_file
from tsfuser.running import run_script
from tsfuser.tables import count

PACKAGE = Path(_C.__file__).parent


def paths(arguments: argparse.Namespace) -> int:
    places = {"library": PACKAGE / "lib" / "libtsfuser.so", "cmake": PACKAGE}
    print(places[arguments.only] if arguments.only else "\n".join(f"{name}: {path}" for name, path in places.items()))
    return 0


def cache(arguments: argparse.Namespace) -> int:
    if arguments.action == "clear":
        print(f"removed {count(_C.clear_disk_cache(), 'kernel')} from {_C.disk_cache_info().folder}")
    else:
        print(describe_cache(_C.disk_cache_info()))
    return 0


def optimize(arguments: argparse.Namespace) -> int:
    optimize_file(arguments.source, arguments.target, arguments.device)
    print(f"wrote {arguments.target}")
    return 0


def run(arguments: argparse.Namespace) -> int:
    run_script(arguments.script, arguments.arguments)
    return 0


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tsfuser", description="A fuser for TorchScript.")
    parser.add_argument("--version", action="version", version=f"tsfuser {tsfuser.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("demo", help="fuse a function, check it, and show its kernel and speed")
    command.set_defaults(run=lambda _: demo())

    command = commands.add_parser("doctor", help="check torch, NVRTC, the driver, the GPU and the cache")
    command.set_defaults(run=lambda _: doctor())

    command = commands.add_parser("optimize", help="pass a saved module or a .pt2 file through tsfuser.optimize")
    command.add_argument("source", type=Path)
    command.add_argument("target", type=Path, help="written whole or not at all; it may be the source")
    command.add_argument("--device", help="move the module's tensors there, such as cpu on a machine with no GPU")
    command.set_defaults(run=optimize)

    command = commands.add_parser(
        "run", help="run a Python program with all that it scripts, traces or loads optimized"
    )
    command.add_argument("script", type=existing_file)
    command.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    command.set_defaults(run=run)

    command = commands.add_parser("cache", help="describe or empty the disk cache of kernels")
    command.add_argument("action", choices=["info", "clear"])
    command.set_defaults(run=cache)

    command = commands.add_parser("paths", help="print the library, for LD_PRELOAD, and the prefix, for CMake")
    command.add_argument("only", nargs="?", choices=["library", "cmake"], help="print just that path")
    command.set_defaults(run=paths)
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (OSError, RuntimeError, ValueError) as error:
        if arguments.run is run:
            raise  # it is the user's own program that failed
        print(f"tsfuser: {str(error).removeprefix('tsfuser: ')}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
