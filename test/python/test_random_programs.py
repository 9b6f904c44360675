"""A seeded slice of the random programs. random_campaign.py runs as many as you like."""

import os
import random
from dataclasses import replace

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from random_campaign import describe, shrink
from random_checks import fault
from random_writer import generate
from support import counting

import tsfuser

COUNT = int(os.environ.get("TSFUSER_RANDOM_PROGRAMS", "60"))


def test_random_programs_behave_as_in_eager(device):
    fused = []

    # A program is shrunk by its lines, which takes far fewer compiles than shrinking the choices that made it.
    @settings(
        max_examples=COUNT,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**32).map(random.Random).map(generate))
    def check(program):
        before = tsfuser.stats().launches
        assert fault(program, device) is None, describe(shrink(program, device), device)
        fused.append(tsfuser.stats().launches > before)

    check()
    assert sum(fused) > len(fused) / 2


def test_random_programs_behave_as_in_eager_through_torch_compile(device):
    fused = []
    for seed in range(COUNT // 6):
        program = replace(generate(random.Random(seed)), compiled=True)
        with counting() as counts:
            assert fault(program, device) is None, describe(shrink(program, device), device)
        fused.append(counts.launches > 0)
    assert sum(fused) > len(fused) / 2
