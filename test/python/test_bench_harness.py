"""What the benchmarks share: their workers, their check of results, their profiles and their tables."""

import math
import sys

import pytest
import torch
from support import ROOT

sys.path.append(str(ROOT / "bench"))

from applications import report
from harness import profiling
from harness.accuracy import distance
from harness.processes import Worker
from harness.reporting import print_by_backend

TROUBLESOME = """
import os, signal, sys

class Troublesome:
    def __init__(self, base):
        self.base = base

    def add(self, number):
        print("this is no reply")
        return {"sum": self.base + number}

    def crash(self):
        print("last words", file=sys.stderr, flush=True)
        os._exit(3)

    def hang(self):
        signal.pause()
"""


@pytest.fixture
def worker(tmp_path, monkeypatch):
    (tmp_path / "troublesome.py").write_text(TROUBLESOME)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Worker({}, tmp_path / "log") as started:
        assert started.create("troublesome:Troublesome", base=1) == {}
        yield started


def test_a_worker_goes_on_after_an_exception(worker):
    assert "TypeError" in worker.ask("add", number="two")["failed"]
    assert worker.ask("add", number=2) == {"sum": 3}


def test_a_crash_is_a_reply_with_the_end_of_the_log(worker):
    assert worker.ask("crash")["failed"] == "last words\n\nits process ended with status 3"
    assert not worker.is_running


def test_a_worker_that_overruns_is_stopped(worker):
    assert worker.ask("hang", timeout=0) == {"failed": "it ran out of time"}
    assert not worker.is_running


def test_distance_sees_one_wrong_element_among_many():
    wanted = torch.ones(10_000)
    got = wanted.index_fill(0, torch.tensor([7]), 1.5)
    assert distance([wanted, torch.ones(0)], [wanted, torch.ones(0)]) == 0
    assert distance([wanted, got], [wanted, wanted]) == 0.5


@pytest.mark.parametrize("got", [torch.ones(1), torch.ones(2).double(), torch.tensor([1, math.nan])])
def test_another_shape_dtype_or_nan_is_infinitely_far(got):
    assert distance(got, torch.ones(2)) == math.inf


def test_a_profile_gives_each_launch_to_its_cause():
    def event(category, name, start, length, correlation=None):
        return {
            "cat": category,
            "name": name,
            "ts": start,
            "dur": length,
            "tid": 1,
            "args": {"correlation": correlation},
        }

    def launch(kernel, start, length):
        return [event("cuda_driver", "cuLaunchKernel", start, 1, start), event("kernel", kernel, 900, length, start)]

    summary = profiling.summarise(
        [
            *launch("fused_0", 0, 2e6),
            event("cpu_op", "aten::linear", 10, 9),
            event("cpu_op", "aten::addmm", 11, 5),
            *launch("sm90_GEMM", 12, 3e6),
            event("cpu_op", "aten::item", 20, 9),
            event("cuda_runtime", "cudaStreamSynchronize", 21, 1, 21),
            event("cpu_op", "autograd::engine::evaluate_function: MulBackward0", 30, 20),
            event("cpu_op", "MulBackward0", 31, 9),
            event("cpu_op", "aten::mul", 32, 5),
            *launch("elementwise", 33, 4e6),
            event("cpu_op", "aten::add_", 42, 5),
            *launch("elementwise", 43, 5e6),
        ]
    )
    assert (summary["launches"], summary["busy"], summary["waits"]) == (4, 14, 1)
    assert {kind: each["busy"] for kind, each in summary["by_kind"].items()} == {
        "generated": 2,
        "products": 3,
        "other": 9,
    }
    busy = {cause: each["busy"] for cause, each in summary["by_cause"].items()}
    assert busy == {"generated": 2, "aten::linear": 3, "aten::item": 0, "MulBackward": 4, "gradient accumulation": 5}


def test_a_column_with_a_gap_has_no_mean(capsys):
    results = {"a": {"x": {"time": 1}, "y": {"time": 3}}, "b": {"x": {"time": 4}}}
    print_by_backend("ms", results, "time", ".0f", 1e3, mean=True)
    assert capsys.readouterr().out.strip().splitlines() == [
        "| ms             |    x |    y |",
        "| -------------- | ---: | ---: |",
        "| a              | 1000 | 3000 |",
        "| b              | 4000 |    - |",
        "| geometric mean | 2000 |    - |",
    ]


@pytest.mark.parametrize(
    ("record", "is_fault"),
    [
        ({"backend": "optimize", "error": 1e-6, "tolerance": 1e-4}, False),
        ({"backend": "optimize", "error": 1e-3, "tolerance": 1e-4}, True),
        ({"backend": "nnc", "error": math.nan, "tolerance": 1e-4}, True),
        ({"backend": "tsfuser", "kernels": 0}, True),
        ({"backend": "tsfuser", "failed": "why"}, True),
        ({"backend": "compile", "failed": "why"}, True),
        ({"backend": "inductor", "failed": "why"}, False),
    ],
)
def test_what_fails_a_benchmark_of_applications(record, is_fault):
    assert bool(report.faults([record | {"command": "warm"}])) == is_fault
