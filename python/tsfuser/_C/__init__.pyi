from collections.abc import Callable
from typing import Any

import torch

from . import ir as ir

class LaunchRecord:
    name: str
    source: str
    scheduler: str
    reason: str
    vector_width: int
    registers: int
    local_bytes: int
    bytes_moved: int
    grid: list[int]
    block: list[int]
    cluster: list[int]
    shared_bytes: int

class DiskCacheInfo:
    folder: str
    max_bytes: int
    kernels: int
    bytes: int
    writable: bool
    problem: str

class GpuReport:
    name: str
    compute_capability: str
    problem: str

class CudaReport:
    built_with_cuda: bool
    nvrtc_version: str
    nvrtc_path: str
    nvrtc_problem: str
    driver_version: str
    driver_problem: str
    gpus: list[GpuReport]

class SourceLine:
    file: str
    line: int

class UnfusedOp:
    op: str
    where: SourceLine
    reason: str

class StepCost:
    bytes: int
    host_time: float
    device_time: float

class StepRun:
    op: str
    where: SourceLine
    kernel: LaunchRecord | None
    function: str
    operand_sizes: list[list[int]]
    cost: StepCost

class GroupRun:
    ops: list[str]
    where: SourceLine
    steps: list[StepRun]
    is_backward: bool
    obstacle_to_replay: str | None

class OpRun:
    op: str
    where: SourceLine
    cost: StepCost
    wait: str | None
    node: str
    refusal: str

class CallEvents:
    groups: list[GroupRun]
    refused: list[UnfusedOp]
    ops: list[OpRun]

def counters() -> tuple[int, int, int, int, int, int, int]: ...
def compute_contiguity(sizes: list[int], strides: list[int], /) -> list[bool | None]: ...
def last_refusal() -> str: ...
def is_emulating() -> bool: ...
def op_table() -> list[tuple[str, str]]: ...
def record_launches(action: Callable[[], object], /) -> list[LaunchRecord]: ...
def disk_cache_info() -> DiskCacheInfo: ...
def clear_disk_cache() -> int: ...
def diagnose_cuda() -> CudaReport: ...
def reload_options() -> None: ...
def read_environment() -> None: ...
def is_enabled() -> bool: ...
def set_enabled(on: bool, /) -> bool: ...
def can_be_enabled() -> bool: ...
def fuses_single_ops() -> bool: ...
def set_fuses_single_ops(on: bool, /) -> bool: ...
def fuses_horizontally() -> bool: ...
def set_fuses_horizontally(on: bool, /) -> bool: ...
def is_skipped(kind: str, /) -> bool: ...
def set_skipped(kind: str, skipped: bool, /) -> bool: ...
def set_comparison_callback(run_unfused: bool, callback: Callable[[list[Any], list[Any], str], object], /) -> None: ...
def clear_comparison_callback() -> None: ...
def record_calls(action: Callable[[Callable[[], CallEvents]], object], /) -> None: ...
def record_pass(action: Callable[[], object], /) -> list[UnfusedOp]: ...
def with_unheard_ops(left_out: list[UnfusedOp], /) -> list[UnfusedOp]: ...
def optimize_module(module: torch._C.ScriptModule, /) -> torch._C.ScriptModule: ...
def optimize_function(function: torch._C.ScriptFunction[..., Any], /) -> torch._C.ScriptFunction[..., Any]: ...
def fresh_module(module: torch._C.ScriptModule, /) -> torch._C.ScriptModule: ...
def fresh_copy(
    function: torch._C.ScriptFunction[..., Any] | torch._C.ScriptMethod[..., Any], /
) -> torch._C.ScriptFunction[..., Any]: ...
