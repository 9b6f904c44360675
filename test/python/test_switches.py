"""tsfuser's switches and nvFuser's."""

import pytest
import torch
from graphs import outline, programs_of, warm_graph
from support import DEVICE, assert_same, counting, environment, run_python, script
from torch import Tensor

import tsfuser


def blend(a: Tensor, b: Tensor) -> Tensor:
    return torch.tanh(a) * b + a


@pytest.fixture
def pair(device):
    return torch.randn(8, device=device), torch.randn(8, device=device)


def launches(pair):
    with counting() as counts:
        warm_graph(script(blend), *pair)
    return counts.launches


def in_process(code, **variables):
    """Runs `code` in a new process, where `fuses()` tells whether a new function is fused."""
    preamble = f"""
import torch, tsfuser
def fuses():
    unit = torch.jit.CompilationUnit("def f(a):\\n    return a.tanh() * a + a\\n")
    before = tsfuser.stats()
    for _ in range(3):
        unit.f(torch.ones(8, device={DEVICE!r}))
    return (tsfuser.stats() - before).launches > 0
"""
    return run_python("-c", preamble + code, **variables)


@pytest.mark.parametrize(("name", "fused"), [("fuser2", True), ("none", False), ("fuser1", False)])
def test_torch_jit_fuser_selects_tsfuser_as_fuser2(pair, name, fused):
    with tsfuser.enabled(not fused), torch.jit.fuser(name):
        if name == "fuser1":
            torch._C._jit_override_can_fuse_on_cpu(False)  # not every build of NNC can compile for the CPU
        assert (launches(pair) > 0) == fused
    assert tsfuser.is_enabled()


def test_the_context_manager_restores_the_switch_after_an_error(pair):
    with pytest.raises(KeyError), tsfuser.enabled(False):
        assert launches(pair) == 0
        raise KeyError
    assert launches(pair) == 2


def test_switching_off_also_stops_the_groups_that_exist(pair):
    optimized = tsfuser.optimize(script(blend))
    with tsfuser.enabled(False), counting() as off:
        assert_same(optimized(*pair), blend(*pair), exact=True)
    with counting() as on:
        optimized(*pair)
    assert (off.launches, on.launches) == (0, 1)


@pytest.mark.parametrize(
    ("setter", "default"),
    [("enabled", True), ("single_node_mode", False), ("horizontal_mode", True), ("guard_mode", True)],
)
def test_each_setter_returns_the_previous_value(setter, default):
    set_value = getattr(torch._C, f"_jit_set_nvfuser_{setter}")
    assert set_value(not default) is default
    if setter != "guard_mode":
        assert getattr(torch._C, f"_jit_nvfuser_{setter}")() is not default
    assert set_value(default) is not default


def test_the_setter_beats_the_variable_that_enables():
    code = "print(fuses(), torch._C._jit_set_nvfuser_enabled(True), fuses())"
    assert in_process(code, PYTORCH_JIT_ENABLE_NVFUSER="OFF").stdout.split() == ["False", "False", "True"]


def test_the_variable_that_chooses_nnc_beats_the_setter_and_the_import_says_so_once():
    code = "tsfuser.set_enabled(True); print(fuses(), tsfuser.is_enabled(), torch._C._jit_nvfuser_can_be_enabled())"
    result = in_process(code, PYTORCH_JIT_USE_NNC_NOT_NVFUSER="true", TSFUSER_ENABLE=1, PYTHONWARNINGS="always")
    assert result.stdout.split() == ["False"] * 3
    assert result.stderr.count("nothing will be fused, because PYTORCH_JIT_USE_NNC_NOT_NVFUSER is set") == 1


def test_the_variable_that_chooses_nnc_does_not_count_after_the_import():
    result = in_process("import os; os.environ['PYTORCH_JIT_USE_NNC_NOT_NVFUSER'] = '1'; print(fuses())")
    assert result.stdout.split() == ["True"]
    assert "tsfuser:" not in result.stderr


def test_an_unknown_value_warns_with_the_valid_ones_and_the_log_switches_work():
    variables = {"TSFUSER_ENABLE": "maybe", "PYTORCH_JIT_LOG_LEVEL": "carve", "PYTORCH_JIT_OPT_LIMIT": "carve=1"}
    result = in_process("print(fuses(), fuses())", **variables)
    assert result.stdout.split()[-2:] == ["True", "False"]
    assert "UserWarning: tsfuser: ignoring TSFUSER_ENABLE=maybe. Valid values: 1, true, on" in result.stderr
    assert "After carving" in result.stderr


def test_an_unknown_option_warns_with_the_valid_ones():
    with (
        pytest.warns(UserWarning, match="'kernels'.*fusion_ir, kernel_graph, cuda_kernel"),
        environment(TSFUSER_DUMP="kernels"),
    ):
        pass


def test_turning_torchscript_off_does_no_harm():
    code = """
import torch, tsfuser
f = tsfuser.optimize(torch.jit.script(lambda a: a * 2 + 1))
print(f(torch.ones(())).item(), tsfuser.explain(f, torch.ones(())).kernels, tsfuser.stats().launches)
"""
    assert run_python("-c", code, PYTORCH_JIT=0).stdout.split() == ["3.0", "[]", "0"]


@pytest.mark.parametrize(
    ("word", "shown"),
    [("fusion_ir", "tanh"), ("cuda_kernel", "__global__"), ("launch_param", "grid"), ("dump_eff_bandwidth", "GB/s")],
)
def test_each_dump_prints(pair, capfd, word, shown):
    unseen = torch.jit.CompilationUnit(f"def f(a):\n    return a.tanh() * {len(word) + ord(word[0])}.25\n").f
    with environment(PYTORCH_NVFUSER_DUMP=word.upper()):
        warm_graph(unseen, pair[0])
    assert shown in "".join(capfd.readouterr())


def test_a_skipped_kind_stays_out_of_groups(pair):
    skip = torch._C._jit_set_nvfuser_skip_node_kind
    assert skip("aten::tanh", True) is False
    try:
        assert skip("aten::tanh", False) is True
        assert outline(warm_graph(script(blend), *pair)) == ["tanh", ("mul", "add")]
    finally:
        assert skip("aten::tanh", True) is True
    assert outline(warm_graph(script(blend), *pair)) == [("tanh", "mul", "add")]


def test_a_kind_without_its_namespace_is_refused():
    with pytest.raises(ValueError, match="aten::add"):
        tsfuser.set_skipped("tanh")


def test_single_node_mode_fuses_a_lone_op(pair):
    def lone(a: Tensor) -> Tensor:
        return a.tanh()

    assert programs_of(warm_graph(script(lone), pair[0])) == []
    torch._C._jit_set_nvfuser_single_node_mode(True)
    try:
        assert outline(warm_graph(script(lone), pair[0])) == [("tanh",)]
    finally:
        torch._C._jit_set_nvfuser_single_node_mode(False)


@pytest.mark.parametrize("run_unfused", [True, False])
def test_the_comparison_callback_gets_both_results_and_writes_happen_once(pair, run_unfused):
    def update(a: Tensor, b: Tensor) -> Tensor:
        return a.add_(b) * 2

    optimized, heard = tsfuser.optimize(script(update)), []
    a, b = pair
    want = a + b
    torch._C._jit_nvfuser_set_comparison_callback(run_unfused, lambda *call: heard.append(call))
    try:
        with counting() as counts:
            optimized(a, b)
    finally:
        torch._C._jit_nvfuser_clear_comparison_callback()
    assert_same(a, want)
    optimized(a, b)
    ((fused, unfused, graph),) = heard
    assert counts.launches == 1
    assert_same((fused, unfused), ([want * 2], [want * 2] * run_unfused))
    assert "aten::add_" in graph


def test_a_compared_group_steps_a_parameter_once(pair):
    def step(parameter: Tensor, gradient: Tensor) -> Tensor:
        return parameter.sub_(gradient * 0.5)

    parameter, gradient = pair
    want, heard = parameter - gradient * 0.5, []
    tsfuser.set_comparison_callback(lambda fused, unfused, _: heard.append((fused, unfused)))
    try:
        with torch.no_grad(), counting() as counts:
            tsfuser.optimize(script(step))(parameter.requires_grad_(), gradient)
    finally:
        tsfuser.set_comparison_callback(None)
    assert counts.launches == 1
    assert_same((parameter, heard), (want, [([want], [want])]))


def test_an_error_in_the_comparison_callback_reaches_the_caller(pair):
    def object_to(*_):
        raise AssertionError("the results differ")

    tsfuser.set_comparison_callback(object_to)
    try:
        with pytest.raises(RuntimeError, match="the results differ"):
            tsfuser.optimize(script(blend))(*pair)
    finally:
        tsfuser.set_comparison_callback(None)
