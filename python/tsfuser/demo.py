"""python -m tsfuser demo"""

import os
import time
from collections.abc import Callable

import torch
from torch import Tensor

import tsfuser
from tsfuser import _C
from tsfuser.explaining import captured


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    h = x + bias
    return 0.5 * h * (1.0 + torch.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))


def choose_device() -> str:
    """The GPU if there is one. Otherwise it turns the emulator on."""
    if torch.cuda.is_available() and not _C.is_emulating():
        return "cuda"
    os.environ["TSFUSER_EMULATE"] = "1"
    tsfuser.reload_environment()
    return "cpu"


def run_checked(x: Tensor, bias: Tensor) -> tuple[Callable[..., Tensor], tsfuser.Explanation]:
    """Warms bias_gelu up. Raises unless it then runs as one kernel with eager's results."""
    scripted = captured(bias_gelu)
    explanation = tsfuser.explain(scripted, x, bias)
    if len(explanation.kernels) != 1:
        reasons = "; ".join(dict.fromkeys(op.reason for op in explanation.unfused))
        raise RuntimeError(f"bias_gelu did not become one kernel: {reasons}")
    scripted(x, bias)  # TorchScript profiles the first call
    if not torch.allclose(scripted(x, bias), bias_gelu(x, bias), rtol=1e-5, atol=1e-5):
        raise RuntimeError("the kernel's results differ from eager's")
    return scripted, explanation


def gpu_seconds(call: Callable[[], object], repeats: int = 50) -> float:
    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def demo() -> int:
    device = choose_device()
    rows, width = (8192, 4096) if device == "cuda" else (16, 256)
    x, bias = torch.randn(rows, width, device=device), torch.randn(width, device=device)
    scripted, explanation = run_checked(x, bias)
    print(explanation.kernels[0].source, explanation, sep="\n")
    print(f"\nbias_gelu over float32 [{rows}, {width}] is one kernel, and its results match eager's.")
    if device == "cpu":
        print("It ran in the emulator, which is for checking and not for speed. With a GPU, this shows the speed-up.")
        return 0
    eager, fused = gpu_seconds(lambda: bias_gelu(x, bias)), gpu_seconds(lambda: scripted(x, bias))
    print(f"{torch.cuda.get_device_name()}: eager {eager * 1e6:.0f} us, fused {fused * 1e6:.0f} us, ", end="")
    print(f"{eager / fused:.1f} times faster")
    return 0
