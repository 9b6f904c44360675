"""Prints, as CMake commands, what the build needs to know about the installed torch."""

from pathlib import Path

import torch

root = Path(torch.__file__).parent
release = tuple(int(part) for part in torch.__version__.split(".")[:2])
if release < (2, 10):
    raise SystemExit(f"tsfuser needs torch 2.10 or later, and this is {torch.__version__}")
facts = {
    "TORCH_ROOT": root,
    "TORCH_VERSION": torch.__version__,
    "TORCH_CUDA_VERSION": torch.version.cuda or "",
    "TORCH_CXX11_ABI": int(torch.compiled_with_cxx11_abi()),
    "TORCH_CXX_STANDARD": 20 if release >= (2, 12) else 17,
}
for name, value in facts.items():
    print(f"set({name} [==[{value}]==])")
