"""Runs each backend in a process of its own, so that none sees another's settings, caches or crashes."""

import faulthandler
import json
import os
import pkgutil
import select
import subprocess
import sys
import traceback
import warnings
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from harness.reporting import Record

BENCH = Path(__file__).resolve().parents[1]
CACHES = (
    "CUDA_CACHE_PATH",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TSFUSER_CACHE_DIR",
)
MESSAGE_CHARACTERS = 3000


def caches_in(folder: str | Path) -> dict[str, str]:
    """The variables that put every compiler's disk cache in one folder. An empty folder gives a cold start."""
    return dict.fromkeys(CACHES, str(folder))


class Worker:
    """A process that holds one object and calls its methods on request.

    Arguments and replies travel as lines of JSON. A reply is the method's record, or {"failed": why} if the method
    raised, crashed the process or ran out of time. What the process prints goes to `log`, or to standard error.
    """

    def __init__(self, variables: dict[str, str], log: Path | None = None) -> None:
        search_path = os.pathsep.join(filter(None, [str(BENCH), os.environ.get("PYTHONPATH")]))
        self.log = log
        with log.open("w") if log else nullcontext() as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "harness.processes"],
                env=os.environ | variables | {"PYTHONPATH": search_path},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                text=True,
            )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self.process.returncode is None

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def create(self, factory: str, timeout: float | None = None, **arguments: Any) -> Record:
        """Makes the object. `factory` names its class as "module:Class"."""
        return self.ask("create", timeout, factory=factory, **arguments)

    def ask(self, method: str, timeout: float | None = None, **arguments: Any) -> Record:
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):  # the missing reply reports it
            os.write(self.process.stdin.fileno(), f"{json.dumps([method, arguments])}\n".encode())
        if not select.select([self.process.stdout], [], [], timeout)[0]:
            self.stop()
            return {"failed": "it ran out of time"}
        if line := self.process.stdout.readline():
            reply: Record = json.loads(line)
            return reply
        self.stop()
        printed = self.log.read_text(errors="replace")[-MESSAGE_CHARACTERS:] if self.log else ""
        return {"failed": f"{printed}\nits process ended with status {self.process.returncode}".strip()}


def serve() -> None:
    """The worker's side."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever else is printed must not be read as a reply
    faulthandler.enable()
    warnings.simplefilter("ignore")
    warnings.filterwarnings("default", ".*tsfuser")
    held = None
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            if method == "create":
                held, reply = pkgutil.resolve_name(arguments.pop("factory"))(**arguments), {}
            else:
                reply = getattr(held, method)(**arguments)
        except Exception:  # a backend's failure is a result
            traceback.print_exc()
            reply = {"failed": traceback.format_exc()[-MESSAGE_CHARACTERS:].strip()}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    serve()
