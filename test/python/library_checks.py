"""What the tests of library steps share."""

import torch
from support import assert_fused, counting, script

import tsfuser

SLACK = {torch.float32: 1e-4, torch.float64: 1e-10, torch.bfloat16: 0.1}


def assert_one_group(program, *arguments, trace=False, **options):
    """Asserts eager's results from a single group, and returns its explanation."""
    slack = SLACK[arguments[0].dtype]
    assert_fused(program, *arguments, optimize=True, trace=trace, rtol=slack, atol=slack, **options)
    scripted = torch.jit.trace(program, arguments, check_trace=False) if trace else script(program)
    told = tsfuser.explain(tsfuser.optimize(scripted), *arguments)
    assert len(told.groups) == 1 and not told.unfused, told
    return told


def assert_same_gradients(program, *arguments, order=2, trace=False):
    """Asserts eager's derivatives up to `order`, and returns the names of the autograd nodes of the fused result."""
    leaves = [argument.requires_grad_() for argument in arguments]
    fused = tsfuser.optimize(torch.jit.trace(program, arguments, check_trace=False) if trace else script(program))

    def derivatives(function):
        found = [function(*leaves)]
        last = found
        for _ in range(order):
            loss = sum(each.sin().sum() for each in last)
            last = torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
            found = [*found, *last]
        return found

    with counting() as counts:
        got = derivatives(fused)
    assert counts.launches > 0 and counts.fallbacks == 0
    slack = 100 * SLACK[arguments[0].dtype] if arguments[0].dtype == torch.float64 else SLACK[arguments[0].dtype]
    torch.testing.assert_close(got, derivatives(program), rtol=slack, atol=slack)
    return node_names(got[0])


def node_names(tensor):
    names, pending = [], [tensor.grad_fn]
    while pending:
        if node := pending.pop():
            names.append(node.name())
            pending += [following for following, _ in node.next_functions]
    return [name for name in names if "AccumulateGrad" not in name]
