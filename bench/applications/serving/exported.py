"""Times an exported BERT against its traced form, both in the C++ host of examples/serve.

    python exported.py build/serve/serve [--batches 1,8] [--device cuda|cpu]

BERT is exported once, with a dynamic batch, and traced and frozen for each batch size. Every file goes through
`python -m tsfuser optimize`. On cpu a tiny model runs in the emulator, so results are checked but times mean nothing.
The exit status is 1 if a result is not eager's.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2]))

import torch
from harness.accuracy import distance
from harness.reporting import Record, Results, print_by_backend
from suite import Arguments, Inputs

import tsfuser
from applications.serving.models import FLOAT16_TOLERANCE, FLOAT32_TOLERANCE, bert, traced

CALLS = {"cuda": 50, "cpu": 1}  # in each of the host's rounds


def request_of(sentence: Arguments, batch: int) -> Arguments:
    """Each row has other tokens, and its padding in another place."""
    return tuple(torch.cat([tensor.roll(row, 1) for row in range(batch)]) for tensor in sentence)


def optimize(source: Path) -> None:
    command = [sys.executable, "-m", "tsfuser", "optimize", source, source.with_suffix(".pt")]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def serve(args: argparse.Namespace, model: Path, wanted: dict[Path, torch.Tensor]) -> list[Record]:
    """Runs the requests in one process of the host. It gets this Python's libraries, wherever it was built."""
    folders = [Path(package.__file__).parent / "lib" for package in (tsfuser._C, torch)]
    search_path = os.pathsep.join(map(str, filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")])))
    variables = {"LD_LIBRARY_PATH": search_path, "TSFUSER_EMULATE": str(int(args.device == "cpu"))}
    command = [args.host.resolve(), model, args.device, str(CALLS[args.device]), *wanted]
    printed = subprocess.check_output(command, env=os.environ | variables | {"TSFUSER_STRICT": "1"}, text=True)
    print(f"{model.name}:\n{printed}", end="", file=sys.stderr)
    times = re.findall(r": (\S+) us$", printed, re.MULTILINE)
    return [
        {"time": float(time) * 1e-6, "error": distance(torch.load(f"{request}.out", "cpu"), result)}
        for time, (request, result) in zip(times, wanted.items(), strict=True)
    ]


def measure(args: argparse.Namespace, folder: Path) -> Results:
    case = bert(Inputs(args.device, tiny=args.device == "cpu"))
    batch = {0: torch.export.Dim("batch", max=1024)}
    program = torch.export.export(case.eager, request_of(case.arguments, 2), dynamic_shapes=(batch, batch))
    torch.export.save(program, folder / "exported.pt2")
    wanted = {}
    for size in args.batches:
        request, path = request_of(case.arguments, size), folder / f"batch {size}"
        torch.save(tuple(tensor.cpu() for tensor in request), path)
        wanted[path] = case.eager(*request).cpu()
        traced(case.eager, *request).to_torchscript().save(path.with_suffix(".pt"))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(optimize, list(folder.glob("*.pt*"))))

    results: Results = {}
    for path, exported in zip(wanted, serve(args, folder / "exported.pt", wanted), strict=True):
        (peer,) = serve(args, path.with_suffix(".pt"), {path: wanted[path]})
        results[path.name] = {"traced": peer, "exported": exported | {"ratio": exported["time"] / peer["time"]}}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("host", type=Path, help="the program that examples/serve builds")
    parser.add_argument("--batches", type=lambda text: [int(size) for size in text.split(",")], default=[1, 8])
    parser.add_argument("--device", choices=list(CALLS), default="cuda", help="cpu is the emulator")
    args = parser.parse_args()
    if not args.host.is_file():
        parser.error(f"there is no file {args.host}")
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        results = measure(args, Path(folder))
    print_by_backend("error", results, "error", ".0e")
    print_by_backend("time, us", results, "time", ".0f", 1e6)
    print_by_backend("time over the traced form's", results, "ratio", ".2f")
    tolerance = FLOAT16_TOLERANCE if args.device == "cuda" else FLOAT32_TOLERANCE
    sys.exit(not all(record["error"] <= tolerance for forms in results.values() for record in forms.values()))


if __name__ == "__main__":
    main()
