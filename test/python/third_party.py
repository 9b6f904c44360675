"""Whether the third-party models of bench/applications are installed."""

import importlib.metadata

import pytest
from packaging.requirements import Requirement
from support import ROOT

APPLICATIONS = ROOT / "bench/applications"


def missing_packages():
    lines = [line for file in APPLICATIONS.glob("requirements*.txt") for line in file.read_text().splitlines()]
    for wanted in (Requirement(line) for line in lines if not line.startswith("#")):
        found = next(iter(importlib.metadata.distributions(name=wanted.name)), None)
        if not (found and wanted.specifier.contains(found.version, prereleases=True)):
            yield str(wanted)


MISSING = ", ".join(missing_packages())
needs_applications = pytest.mark.skipif(bool(MISSING), reason=f"`make applications` must first install {MISSING}")
