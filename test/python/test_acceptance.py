"""The regression cases, and the benchmark's programs with their kernel counts."""

import pytest
from support import DEVICE, ROOT, run_python


@pytest.mark.parametrize("options", [[], ["--optimize"]], ids=["import", "optimize"])
def test_every_regression_case_holds(options):
    assert "cases hold" in run_python(ROOT / "test/cases/check.py", "--device", DEVICE, *options).stdout


def test_the_regression_cases_hold_through_torch_compile():
    # The other runs pass the same kernels through NVRTC. Dynamo takes long over the hundreds of inputs.
    options = "--device", DEVICE, "--compile", "--only", "^(?!.*hundreds)"
    assert "cases hold" in run_python(ROOT / "test/cases/check.py", *options, TSFUSER_EMULATOR=None).stdout


@pytest.mark.parametrize(
    "options",
    [["--only", "bandwidth|latency"], ["--only", "training/", "--any-count"], ["--optimize"]],
    ids=["inference", "training", "optimize"],
)
def test_every_workload_holds(options):
    assert "workloads hold" in run_python(ROOT / "bench/verify.py", "--device", DEVICE, *options).stdout


def test_the_workloads_hold_through_torch_compile():
    # The LSTM cell gives a state that it also uses. Keeping that tensor's gradient whole costs two more kernels.
    for options in (["--only", "^(?!.*train_lstm_cell)"], ["--only", "train_lstm_cell", "--any-count"]):
        result = run_python(ROOT / "bench/verify.py", "--device", DEVICE, "--compile", *options, TSFUSER_EMULATOR=None)
        assert "workloads hold" in result.stdout


def test_the_programs_of_speed_cliffs_give_eagers_results():
    """In the emulator, where their times are not judged."""
    assert " 0 are wrong" in run_python(ROOT / "bench/cliffs.py", "--device", "cpu").stdout
