"""Takes many workers through a benchmark of applications, and records each figure as it comes.

Workers run in waves. Those of a wave build their models and warm up side by side, so the first calls are timed on a
busy machine. Then each is measured while the others wait. Last, those with tsfuser start anew, to time the first calls
from a warm disk cache. OUT gets results.jsonl, and at the end details.tar.xz with the logs, traces and explanations.
"""

import argparse
import os
import re
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.processes import Worker, caches_in
from harness.reporting import Record, append_record

from applications import report

CONTEXT_BYTES = 0.8e9  # of GPU memory, for an idle worker
MEMORY_MARGIN = 1.3  # on the guess of what a larger input needs
LARGEST_SHARE = 0.8  # of the GPU's memory that one worker books, so that small ones can always run beside it
COMMAND_SECONDS = 120  # for each command after warming up
START = time.monotonic()


@dataclass(eq=False)
class Job:
    """One model under one backend."""

    factory: str  # its Subject, as "module:Class"
    model: str
    backend: str
    task: str = ""
    sizes: dict[str, int] = field(default_factory=lambda: {"": 1})  # each with a number that its memory grows with
    variables: dict[str, str] = field(default_factory=dict)
    options: Record = field(default_factory=dict)  # further arguments of its Subject
    reference: "Job | None" = None  # the job that writes eager's results, if they come from another process
    worker: Worker | None = None
    warmed: list[str] = field(default_factory=list)  # the sizes
    warming_ended: threading.Event = field(default_factory=threading.Event)

    @property
    def name(self) -> str:
        return "/".join(filter(None, [self.model, self.task, self.backend]))

    def stop(self) -> None:
        if self.worker:
            self.worker.stop()


class MemoryBudget:
    """Lets workers warm up together for as long as they fit on the GPU."""

    def __init__(self, total: float) -> None:
        self.total = self.free = int(total)
        self.changed = threading.Condition()

    @contextmanager
    def hold(self, wanted: float) -> Iterator[None]:
        booked = int(min(wanted, LARGEST_SHARE * self.total))
        with self.changed:
            self.changed.wait_for(lambda: self.free >= booked)
            self.free -= booked
        try:
            yield
        finally:
            with self.changed:
                self.free += booked
                self.changed.notify_all()


class Driver:
    def __init__(self, args: argparse.Namespace, folder: Path, workers: int) -> None:
        self.args, self.folder = args, folder
        self.memory = MemoryBudget(max(0, args.memory_gb * 1e9 - CONTEXT_BYTES * workers))
        self.records: list[Record] = []
        self.writing = threading.Lock()

    def note(self, job: Job, command: str, size: str, reply: Record) -> Record | None:
        """Records a reply, and returns it unless it is a failure."""
        who = {"model": job.model, "task": job.task, "size": size, "backend": job.backend, "command": command}
        record = who | reply | {"at": round(time.monotonic() - START, 1)}
        with self.writing:
            self.records.append(record)
            append_record(self.args.out / "results.jsonl", record)
            if line := report.progress(record):
                print(f"{record['at']:4.0f} s  {line}", flush=True)
        return None if "failed" in reply else reply

    def ask(self, job: Job, command: str, timeout: float = COMMAND_SECONDS, **arguments: Any) -> Record | None:
        if not (job.worker and job.worker.is_running):
            return None
        return self.note(job, command, arguments.get("size", ""), job.worker.ask(command, timeout, **arguments))

    def start(self, job: Job) -> bool:
        """Starts the job's worker, which builds the model."""
        label = job.name.replace("/", "-")
        log = self.folder / (f"{label}-again.log" if job.worker else f"{label}.log")
        variables = job.variables | {"OMP_NUM_THREADS": "1"}
        if self.args.device == "cpu":
            variables["TSFUSER_EMULATE"] = "1"
        if self.args.check:
            variables["TSFUSER_STRICT"] = "1"
        else:
            caches = self.folder / f"{label}-caches"
            caches.mkdir(mode=0o700, exist_ok=True)
            variables |= caches_in(caches)
        job.worker = Worker(variables, log)
        who = {"model": job.model, "task": job.task, "backend": job.backend, "device": self.args.device}
        reply = job.worker.create(job.factory, self.args.patience, folder=str(self.folder), **who, **job.options)
        return self.note(job, "create", "", reply) is not None

    def warm(self, job: Job) -> None:
        deadline = time.monotonic() + self.args.patience
        if not self.start(job):
            return
        bytes_per_unit = 0.0
        for size, units in job.sizes.items():
            asked = time.monotonic()
            with self.memory.hold(MEMORY_MARGIN * bytes_per_unit * units):
                deadline += time.monotonic() - asked
                left = max(0.0, deadline - time.monotonic())
                reply = self.ask(job, "warm", left, size=size, calls=self.args.warm_calls)
            if reply is None:
                return
            bytes_per_unit = reply["reserved"] / units
            job.warmed.append(size)

    def warm_and_check(self, job: Job) -> None:
        try:
            self.warm(job)
        finally:
            job.warming_ended.set()
        if job.reference:
            job.reference.warming_ended.wait()
        for size in job.warmed:
            self.ask(job, "check", size=size)
        if self.args.check or not job.warmed:
            job.stop()

    def together(self, jobs: list[Job], action: Callable[[Job], object]) -> None:
        pool = ThreadPoolExecutor(self.args.jobs)
        try:
            list(pool.map(action, jobs))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # so that an interrupt starts no further job

    def measure(self, wave: list[Job]) -> None:
        self.together(wave, self.warm_and_check)
        jobs = [job for job in wave if job.warmed]
        for job in jobs:
            for size in job.warmed:
                self.ask(job, "time", size=size)
        for job in jobs:
            if self.args.device == "cuda" and job.backend in report.SCRIPTED:
                self.ask(job, "replay", size=job.warmed[0])
        profiled = [job for job in jobs if job.backend in self.args.profile]
        self.together(profiled, lambda job: self.ask(job, "start_profiler"))
        for job in profiled:
            for size in job.warmed:
                self.ask(job, "profile", size=size)
        explained = [job for job in profiled if job.backend in report.WITH_TSFUSER]
        self.together(explained, lambda job: self.ask(job, "explain", size=job.warmed[0]))
        self.together(wave, Job.stop)
        restarted = [job for job in jobs if job.backend in report.WITH_TSFUSER]
        self.together(restarted, self.start)
        for job in restarted:
            self.ask(job, "warm_again", self.args.patience, size=job.warmed[0], calls=self.args.warm_calls)
            job.stop()


def names_among(choices: Collection[str]) -> Callable[[str], list[str]]:
    """Reads an option that lists some of the choices, separated by commas."""

    def read(text: str) -> list[str]:
        names = list(dict.fromkeys(text.replace(",", " ").split()))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {', '.join(choices)}")
        return names

    return read


def make_parser(
    description: str | None, models: Collection[str], backends: dict[str, str], warm_calls: int
) -> argparse.ArgumentParser:
    """The options that all benchmarks of applications have."""
    parser = argparse.ArgumentParser(
        description=f"{description}\n{__doc__.partition(chr(10))[2].strip()}",
        epilog="\n".join(["backends:", *(f"  {name:17}{meaning}" for name, meaning in backends.items())]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("out", type=Path, metavar="OUT", help="the folder for the results")
    add("--check", action="store_true", help="only check results, under TSFUSER_STRICT=1; nothing is timed")
    add("--models", type=names_among(models), default=list(models), help=f"some of {','.join(models)}")
    add("--backends", type=names_among(backends), help="see below")
    add("--only", type=re.compile, default="", help="a regular expression over 'model/task/backend' or 'model/backend'")
    add("--profile", type=names_among(backends), default=list(backends), help="the backends to profile; all by default")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is the emulator, at tiny sizes")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="workers at once; by default, the cores")
    add("--warm-calls", type=int, default=warm_calls, help="calls before a result is checked or timed")
    add("--patience", type=float, default=600, help="seconds for a worker to build its model and warm up")
    add("--memory-gb", type=float, default=70, help="GPU memory that the workers may use together")
    return parser


def run(jobs: list[Job], args: argparse.Namespace) -> None:
    """Runs the chosen jobs, prints the tables and exits. The status is 1 if `report.faults` finds any."""
    chosen = [job for job in jobs if args.only.search(job.name)]
    if not chosen:
        sys.exit("No model and backend match these options.")
    # A job waits for its reference, so references start first.
    jobs = list(dict.fromkeys([*(job.reference for job in chosen if job.reference), *chosen]))
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        driver = Driver(args, folder, min(args.jobs, len(jobs)))
        try:
            if args.check:
                driver.together(jobs, driver.warm_and_check)
            else:
                for first in range(0, len(jobs), args.jobs):
                    driver.measure(jobs[first : first + args.jobs])
        finally:
            for job in jobs:
                job.stop()
            with tarfile.open(args.out / "details.tar.xz", "w:xz", preset=0) as archive:
                for path in sorted([*folder.glob("*.json"), *folder.glob("*.log")]):
                    archive.add(path, path.name)
    report.print_summary(driver.records)
    sys.exit(bool(report.faults(driver.records)))
