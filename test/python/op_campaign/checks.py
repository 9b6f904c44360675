"""Runs one call of one row as a program of its own, and holds it against eager."""

import contextlib
import re

import torch
from support import DEVICE, TOLERANCE, counting
from torch.autograd.gradcheck import GradcheckError
from torch.utils._pytree import tree_leaves, tree_map_only
from transfers import on_host

import tsfuser
from op_campaign.samples import KINDS, base_name, schema_of

FORMATS = [torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d]
UNDEFINED_VALUES = {"empty_like", "empty", "new_empty"}


class Unfused(Exception):
    """The results are right, but the group did not take the call."""


def is_tensor(value):
    return isinstance(value, torch.Tensor)


def tensors_in(values):
    return [value for value in tree_leaves(values) if is_tensor(value)]


def copy_of(values):
    """Tensors with the same values, strides, offsets and overlap."""
    storages = {}

    def copy(t):
        storage = storages.setdefault(t.untyped_storage()._cdata, t.untyped_storage().clone())
        return torch.empty(0, dtype=t.dtype, device=t.device).set_(storage, t.storage_offset(), t.shape, t.stride())

    return tree_map_only(torch.Tensor, copy, values)


def op_of(row):
    return getattr(getattr(torch.ops.aten, base_name(row)), schema_of(row).overload_name or "default")


def eager(row, arguments):
    pairs = list(zip(schema_of(row).arguments, arguments, strict=True))
    return op_of(row)(*(v for a, v in pairs if not a.kwarg_only), **{a.name: v for a, v in pairs if a.kwarg_only})


def type_of(value, declared):
    if declared.kind() == "OptionalType":
        return type_of(value, declared.getElementType())
    return torch._C._jit_try_infer_type(value).type() if declared.kind() == "NumberType" else declared


class Program:
    """The row's node in a graph of its own. Calling it takes the row's arguments, and gives a flat list of results."""

    def __init__(self, case, list_length=0, writes_copy=False):
        self.graph, self.literal, self.schema = torch._C.Graph(), case.literal, schema_of(case.row)
        inputs = [self.value(v, a.type) for v, a in zip(case.arguments, self.schema.arguments, strict=True)]
        if writes_copy:
            inputs[0] = self.clone(inputs[0])
        outputs = self.node(self.schema.name, inputs, [r.type for r in self.schema.returns])
        if outputs[0].type().kind() == "ListType":
            outputs = self.node("prim::ListUnpack", outputs, [torch._C.TensorType.get()] * list_length)
        if KINDS[case.row] == "View":  # a view alone needs no kernel
            outputs += [self.clone(output) for output in outputs]
        whole = torch._C.TupleType([output.type() for output in outputs])
        self.graph.registerOutput(self.node("prim::TupleConstruct", outputs, [whole])[0])
        self.function = tsfuser.optimize(torch._C._create_function_from_graph("row", self.graph))

    def node(self, kind, inputs, types):
        node = self.graph.insertNode(self.graph.create(kind, inputs, len(types)))
        return [output.setType(t) for output, t in zip(node.outputs(), types, strict=True)]

    def clone(self, tensor):
        return self.node("aten::clone", [tensor, self.graph.insertConstant(None)], [tensor.type()])[0]

    def is_input(self, value):
        is_data = type(value) in (bool, int, float) or (isinstance(value, list | tuple) and len(value) > 0)
        return is_tensor(value) or (is_data and not self.literal)

    def value(self, value, declared):
        expected = type_of(value, declared) if value is not None else None
        if isinstance(value, list | tuple) and ("Tensor" in str(expected) or not self.is_input(value)):
            elements = [self.value(v, expected.getElementType()) for v in value]
            return self.node("prim::ListConstruct", elements, [expected])[0]
        if self.is_input(value):
            return self.graph.addInput().setType(expected)
        return self.graph.insertConstant(FORMATS.index(value) if isinstance(value, torch.memory_format) else value)

    def inputs(self, value, declared):
        if isinstance(value, list | tuple) and "Tensor" in str(declared):
            return tensors_in(value)
        return [value] if self.is_input(value) else []

    def __call__(self, arguments):
        pairs = zip(arguments, self.schema.arguments, strict=True)
        return list(self.function(*(v for value, a in pairs for v in self.inputs(value, a.type))))


class CompiledProgram:
    """The same through torch.compile. Unless the case is literal, its sizes and numbers are dynamic."""

    def __init__(self, case, list_length=0, writes_copy=False, backend="tsfuser"):
        schema = schema_of(case.row)
        op, names = op_of(case.row), [a.name for a in schema.arguments if a.kwarg_only]
        positional, is_view = len(schema.arguments) - len(names), KINDS[case.row] == "View"

        def row(*arguments):
            arguments = (arguments[0].clone(), *arguments[1:]) if writes_copy else arguments
            results = op(*arguments[:positional], **dict(zip(names, arguments[positional:])))
            results = list(results) if isinstance(results, list | tuple) else [results]
            return results + [r.clone() for r in results] if is_view else results

        torch.compiler.reset()
        self.function = torch.compile(row, backend=backend, fullgraph=True, dynamic=not case.literal)

    def __call__(self, arguments):
        return self.function(*arguments)


def reference(case, arguments):
    results = eager(case.row, arguments)
    results = list(results) if isinstance(results, list | tuple) else [results]
    return results + [r.clone() for r in results] if KINDS[case.row] == "View" else results


def list_length(case, results):
    return len(results) // 2 if KINDS[case.row] == "View" else len(results)


def layout_facts(results, arguments):
    """Each tensor's strides, and the argument whose storage it shares."""
    owners = {t.untyped_storage()._cdata: k for k, t in enumerate(tensors_in(arguments))}
    return [
        ([s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1], owners.get(t.untyped_storage()._cdata))
        for t in tensors_in(results)
        if t.numel()
    ]


def parts_of(numbers):
    return torch.stack([numbers.real, numbers.imag])


def assert_values(got, want, exact):
    """`got` is within the dtype's tolerance of eager's value or, where eager has lost digits, of the `exact` one."""
    if want.is_complex():
        return assert_values(parts_of(got), parts_of(want), lambda: parts_of(exact()))
    if torch.equal(got, want):
        return
    if not want.is_floating_point():
        return torch.testing.assert_close(got, want, rtol=0, atol=0)
    slack = {"rtol": TOLERANCE[want.dtype], "atol": TOLERANCE[want.dtype], "equal_nan": True}
    is_right = torch.isclose(got, want, **slack)
    if not is_right.all():
        truth = exact()
        is_right |= torch.isclose(got, truth.to(got.dtype), **slack)
        is_right |= (got - truth).abs() <= 2 * (want - truth).abs().nan_to_num(0, 0).max()
        torch.testing.assert_close(torch.where(is_right, want, got), want, **slack)


def widened(arguments):
    arguments = tree_map_only(torch.Tensor, lambda t: t.double() if t.is_floating_point() else t, copy_of(arguments))
    return tree_map_only(torch.dtype, lambda t: torch.float64 if t.is_floating_point else t, arguments)


def check_values(case, program=Program):
    """Raises unless the fused row does what eager does. Returns whether it gave results, and did not raise."""
    fused_arguments, eager_arguments = copy_of(case.arguments), copy_of(case.arguments)
    try:
        want = reference(case, eager_arguments)
    except Exception as error:
        try:
            program(case, 1)(fused_arguments)
        except Exception as own:
            assert "internal error" not in str(own) or "internal error" in str(error), own
            return False
        raise AssertionError(f"no error, but eager raises: {error}") from None

    with counting() as counts:
        got = program(case, list_length(case, want))(fused_arguments)
    has_values = KINDS[case.row] != "Random" and base_name(case.row) not in UNDEFINED_VALUES
    pairs = list(zip(got + tensors_in(fused_arguments), want + tensors_in(eager_arguments), strict=True))
    values = on_host(pairs)
    for k, (a, b) in enumerate(pairs):
        if not is_tensor(b):
            assert a == b, f"result {k} is {a}, not {b}"
            continue
        assert (a.dtype, a.shape, a.device) == (b.dtype, b.shape, b.device), (
            f"{a.dtype}{a.shape}, not {b.dtype}{b.shape}"
        )

        def exact(k=k):
            arguments = widened(case.arguments)
            return (reference(case, arguments) + tensors_in(arguments))[k].cpu()

        if has_values:
            assert_values(*values[k], exact)
    facts = layout_facts(got, fused_arguments), layout_facts(want, eager_arguments)
    assert facts[0] == facts[1], f"strides and aliases are {facts[0]}, not {facts[1]}"
    if counts.fallbacks:
        raise Unfused(tsfuser._C.last_refusal())
    is_identity = all(any(r is t for t in tensors_in(eager_arguments)) for r in want) and KINDS[case.row] == "Random"
    needs_kernel = any(t.numel() and t.device.type == DEVICE for t in tensors_in(want))
    if not counts.launches and needs_kernel and not is_identity and KINDS[case.row] != "Library":
        raise Unfused(f"no kernel was launched; the last refusal: {tsfuser._C.last_refusal()}")
    return True


def check_gradients(case, program=Program):
    """gradcheck, gradgradcheck, and eager's gradients. Returns whether the call has any."""
    tensors = tensors_in(case.arguments)
    fixed = {"running_mean", "running_var"}
    pairs = zip(case.arguments, schema_of(case.row).arguments, strict=True)
    varied = [t for value, a in pairs if a.name not in fixed for t in tensors_in(value) if t.dtype == torch.float64]

    def differentiable(run):
        def function(*values):
            chosen = {id(t): value for t, value in zip(varied, values, strict=True)}
            fresh = {id(t): chosen.get(id(t), t).clone() for t in tensors}  # the row may write to them
            torch.manual_seed(0)
            results = tensors_in(run(tree_map_only(torch.Tensor, lambda t: fresh[id(t)], case.arguments)))
            return tuple(results[k] for k in live) if live else results

        return function

    def gradients(function):
        results = function(*leaves)
        seeds = [torch.randn(r.shape, generator=torch.Generator().manual_seed(1)).to(r) for r in results]
        return torch.autograd.grad(results, leaves, seeds, allow_unused=True, materialize_grads=True)

    leaves, live = [t.detach().clone().requires_grad_() for t in varied], []
    plain = differentiable(lambda arguments: reference(case, arguments))
    try:
        results = plain(*leaves)
        live += [k for k, r in enumerate(results) if r.requires_grad and r.dtype == torch.float64]
        want = gradients(plain)
    except Exception:
        return False  # eager has no gradient either
    if not live:
        return False

    # Autograd must see a write to an argument, so that would be left to eager.
    fused = differentiable(program(case, list_length(case, results), writes_copy=schema_of(case.row).is_mutable))
    with counting() as counts:
        got = gradients(fused)
    if counts.fallbacks:
        raise Unfused(tsfuser._C.last_refusal())
    if KINDS[case.row] != "Random":
        torch.testing.assert_close(got, want, rtol=1e-7, atol=1e-9, equal_nan=True)
    options = {"fast_mode": True, "check_undefined_grad": False, "nondet_tol": 1e-12}
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        try:
            check(fused, leaves, **options)
        except GradcheckError:
            with contextlib.suppress(NotImplementedError):  # eager lacks some second derivatives
                if not check(plain, leaves, raise_exception=False, **options):
                    continue  # the sample sits on a kink or a pole
            raise
        except RuntimeError as error:
            if re.match(r"derivative for aten::\w+_backward is not implemented", str(error)):
                continue  # PyTorch differentiates this call itself, and only once
            # The fast mode trips over a gradient that is constant, in eager too.
            check(fused, leaves, **options | {"fast_mode": False})
    return True
