"""python -m tsfuser doctor"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

import tsfuser
from tsfuser import _C
from tsfuser.demo import choose_device, run_checked
from tsfuser.tables import count, size_text


@dataclass(frozen=True)
class Finding:
    subject: str
    state: str
    remedy: str = ""  # empty if all is well
    is_fault: bool = False  # whether it keeps programs on this machine from being fused


def describe_cache(info: _C.DiskCacheInfo) -> str:
    if info.max_bytes == 0:
        return f"{info.folder}: off, as TSFUSER_CACHE_MAX_MB is 0"
    if info.problem:
        return f"{info.folder}: unusable: {info.problem}"
    holding = f"{count(info.kernels, 'kernel')}, {size_text(info.bytes)} of {size_text(info.max_bytes)}"
    return f"{info.folder}: {holding}" + ", read-only" * (not info.writable)


def _cuda_findings(has_gpu: bool) -> Iterator[Finding]:
    report = _C.diagnose_cuda()
    if not report.built_with_cuda:
        remedy = "For a GPU, install a CUDA build of torch, then build tsfuser again."
        for subject in ("NVRTC", "driver", "GPU"):
            yield Finding(subject, "not used: torch is a CPU build", remedy * (subject == "GPU"))
        return
    if report.nvrtc_problem:
        remedy = "Reinstall torch, whose wheel brings NVRTC, or set TSFUSER_NVRTC to the path of libnvrtc.so."
        yield Finding("NVRTC", report.nvrtc_problem, remedy, has_gpu)
    else:
        yield Finding("NVRTC", f"{report.nvrtc_version} at {report.nvrtc_path}")
    if report.driver_problem:
        remedy = f"For a GPU, install an NVIDIA driver for CUDA {torch.version.cuda}; in a container, pass the GPU in."
        yield Finding("driver", report.driver_problem, remedy, has_gpu)
    else:
        yield Finding("driver", f"runs CUDA {report.driver_version}")
    for gpu in report.gpus:
        state = f"{gpu.name}, compute capability {gpu.compute_capability}" + f": {gpu.problem}" * bool(gpu.problem)
        yield Finding("GPU", state, "Set TSFUSER_NVRTC to an NVRTC that knows this GPU." * bool(gpu.problem))
    if not report.gpus:
        yield Finding("GPU", "none found", "TSFUSER_EMULATE=1 runs kernels on CPU tensors, slowly, to try them out.")


def _switch_finding() -> Finding:
    if tsfuser.is_enabled():
        return Finding("fusion", "on")
    forced = not _C.can_be_enabled()
    variables = "PYTORCH_JIT_USE_NNC_NOT_NVFUSER" if forced else "TSFUSER_ENABLE and PYTORCH_JIT_ENABLE_NVFUSER"
    return Finding("fusion", "switched off", f"Unset {variables}.", True)


def _cache_finding() -> Finding:
    info = _C.disk_cache_info()
    is_well = info.max_bytes == 0 or (info.writable and not info.problem)
    remedy = "New kernels are compiled in every process. Set TSFUSER_CACHE_DIR to a folder that only you can write to."
    return Finding("cache", describe_cache(info), "" if is_well else remedy)


def _kernel_finding() -> Finding:
    if not torch.jit._state._enabled:
        return Finding("kernel", "not run: TorchScript is off", "Unset PYTORCH_JIT.", True)
    device = choose_device()
    try:
        run_checked(torch.randn(4, 64, device=device), torch.randn(64, device=device))
    except RuntimeError as error:
        remedy = "Mend what is listed above. " + "The emulator needs a C++ compiler. " * (device == "cpu")
        return Finding("kernel", str(error).strip(), remedy + "TSFUSER_STRICT=1 shows the whole error.", True)
    return Finding("kernel", f"ran {'on the GPU' if device == 'cuda' else 'in the emulator'}, with eager's results")


def findings() -> Iterator[Finding]:
    yield Finding("tsfuser", tsfuser.__version__)
    yield Finding(
        "torch", f"{torch.__version__}, " + (f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA")
    )
    yield from _cuda_findings(torch.cuda.is_available())
    yield _cache_finding()
    yield _switch_finding()
    yield _kernel_finding()


def doctor() -> int:
    """Prints each finding as it is made. Returns 1 if any is a fault."""
    faults = 0
    for finding in findings():
        verdict = "FAULT" if finding.is_fault else "note" if finding.remedy else "ok"
        print(f"{verdict:6}{finding.subject:9}{finding.state}", flush=True)
        if finding.remedy:
            print(f"{'':15}{finding.remedy}")
        faults += finding.is_fault
    return int(faults > 0)
