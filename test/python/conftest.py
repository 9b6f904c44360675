"""Tests run on the GPU if there is one, and otherwise in the emulator, which TSFUSER_EMULATE=1 also chooses."""

import atexit
import os
import shutil
import tempfile

import pytest
import torch

# tsfuser reads these when it is imported, and child processes inherit them.
if "TSFUSER_CACHE_DIR" not in os.environ:  # name a folder to keep kernels between runs
    os.environ["TSFUSER_CACHE_DIR"] = tempfile.mkdtemp(prefix="tsfuser-tests-")
    atexit.register(shutil.rmtree, os.environ["TSFUSER_CACHE_DIR"], ignore_errors=True)
os.environ["TSFUSER_STRICT"] = "1"
if not torch.cuda.is_available():
    os.environ["TSFUSER_EMULATE"] = "1"
os.environ.setdefault("TSFUSER_EMULATOR", "separate_memory,nvrtc" if torch.version.cuda else "separate_memory")

pytest.register_assert_rewrite("support")

import support  # noqa: E402


@pytest.fixture(scope="session")
def device():
    return support.DEVICE


@pytest.fixture(scope="session")
def assert_fused():
    return support.assert_fused


@pytest.fixture
def full_precision():
    """Keeps cuDNN from rounding float32 operands to TF32."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


# A test's random inputs must not depend on which tests its worker ran before. Files draw inputs when they are imported,
# and shared fixtures when they are set up. Both happen ahead of the test's own fixtures, so each needs its own seed.
def pytest_collectstart(collector):
    if isinstance(collector, pytest.Module):
        torch.manual_seed(0)


def pytest_fixture_setup(fixturedef):
    if fixturedef.scope != "function":
        torch.manual_seed(0)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
