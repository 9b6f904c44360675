"""scikit-build-core, except that an isolated build fetches torch only if the user has none.

tsfuser loads only under the torch that it was built for, so it must be built for the one that is installed.
"""

import subprocess
import sys
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist, build_wheel, get_requires_for_build_sdist

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    # -E looks past the PYTHONPATH with which pip hides the user's packages.
    probe = [sys.executable, "-E", "-c", "import importlib.util as u; exit(u.find_spec('torch') is None)"]
    has_torch = subprocess.run(probe, check=False).returncode == 0
    return build.get_requires_for_build_wheel(config_settings) + ([] if has_torch else ["torch>=2.10,<2.17"])
