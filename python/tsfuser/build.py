"""What this copy of tsfuser was built as, and for which torch."""

import torch

from tsfuser import _build_info

__version__: str = _build_info.VERSION


def version() -> str:
    """The version of tsfuser."""
    return __version__


def _describe(torch_version: str, cuda_version: str | None) -> str:
    """The facts that decide whether native code can load: the release, and the major version of CUDA."""
    release = torch_version.partition("+")[0]
    return f"torch {release} " + (f"for CUDA {cuda_version.partition('.')[0]}" if cuda_version else "without CUDA")


_built_for = _describe(_build_info.TORCH_VERSION, _build_info.CUDA_VERSION)
_installed = _describe(torch.__version__, torch.version.cuda)
if _built_for != _installed:
    raise ImportError(
        f"tsfuser was built for {_built_for}, but {_installed} is installed. Install {_built_for}, or build tsfuser "
        "again from its source: pip install --force-reinstall --no-deps --no-build-isolation --no-cache-dir SOURCE"
    )
