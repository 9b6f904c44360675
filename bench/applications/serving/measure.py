"""Checks nine served models against eager, and times and profiles them under each backend.

python measure.py OUT                                     # every backend but optimize
python measure.py OUT --check                             # results alone
python measure.py OUT --check --device cpu --models mfcc  # in the emulator
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2]))

from harness.compiling import COMPILERS

from applications import driver
from applications.report import FUSING
from applications.serving.models import WORKLOADS

BACKENDS = {
    "eager": "the model's Python code",
    "nnc": "frozen TorchScript without tsfuser",
    "tsfuser": "frozen TorchScript after import tsfuser",
    "optimize": "tsfuser.optimize of that",
    "inductor": "torch.compile for fixed sizes",
    "reduce-overhead": "the same with CUDA graphs",
    "compile": "torch.compile for fixed sizes, with tsfuser as its back end",
}
TIMED = ["tsfuser", "nnc", "eager", *COMPILERS]  # in the order of the waves


def main() -> None:
    parser = driver.make_parser(__doc__, WORKLOADS, BACKENDS, warm_calls=4)
    parser.add_argument("--compile-all", action="store_true", help="run torch.compile on every model, not on four")
    args = parser.parse_args()
    variables = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    options = {"tf32": not args.check}  # TF32's rounding would hide small faults
    jobs = [
        driver.Job("applications.serving.subject:Served", model, backend, variables=variables, options=options)
        for backend in args.backends or (FUSING if args.check else TIMED)
        for model in args.models
        if backend not in COMPILERS or WORKLOADS[model].compiled or args.compile_all
    ]
    driver.run(jobs, args)


if __name__ == "__main__":
    main()
