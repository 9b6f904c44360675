"""Calls of the op table's rows, taken from PyTorch's OpInfo samples."""

import contextlib
import functools
import random
import re
from collections import defaultdict
from dataclasses import dataclass, replace

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import tsfuser
from op_campaign.own_samples import OWN_SAMPLES

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]
MOST_ELEMENTS = 20_000
# Reference samples hold extreme values, mixed dtypes and odd layouts. "smooth" ones are for gradient checks.
VALUE_KINDS = ["plain", "strided", "reference"]
# The library ops that may become generated code. The others only call their own ATen functions.
MAY_BE_GENERATED = re.compile(
    r"aten::((addmm|baddbmm|bmm|dot|linalg_matrix_power|linear|matmul|mm|mv)$|conv\dd|.*_pool\dd|_?upsample_"
    r"|grid_sampler|cumsum|cumprod|logcumsumexp)"
)
KINDS = {
    name: kind
    for name, kind in tsfuser._C.op_table()
    if MAY_BE_GENERATED.match(name) or (kind not in ("Host", "Library") and name.startswith("aten::"))
}

# OpInfos that are not named after the ATen op that they call.
RENAMED = {
    "nn.functional.logsigmoid": "log_sigmoid",
    "nn.functional.dropout2d": "feature_dropout",
    "nn.functional.pad": "pad",
    "nn.functional.nll_loss": "nll_loss_nd",
    "nn.functional.cross_entropy": "cross_entropy_loss",
    "__getitem__": "index",
    "uniform": "uniform_",
    "half": "to",
    "bool": "to",
    "byte": "to",
    "long": "to",
    "double": "to",
}
# OpInfos that call one of several ops.
FAMILIES = {
    "nn.functional.interpolate": r"_?upsample_",
    "nn.functional.grid_sample": r"grid_sampler$",
    **{f"nn.functional.max_pool{n}d": f"max_pool{n}d" for n in (1, 2, 3)},
}
# Ops that take the arguments of another.
TWINS = {
    "bitwise_and": ["__and__", "__iand__"],
    "bitwise_or": ["__or__", "__ior__"],
    "bitwise_xor": ["__xor__", "__ixor__"],
    "bitwise_left_shift": ["__lshift__", "__ilshift__"],
    "bitwise_right_shift": ["__rshift__", "__irshift__"],
}


@dataclass(frozen=True)
class Case:
    row: str
    arguments: tuple
    origin: str
    literal: bool = False  # whether what is not a tensor is a constant of the graph, and not an input

    def __str__(self):
        return f"{self.row}({', '.join(map(describe, self.arguments))}){' literal' * self.literal} [{self.origin}]"


def describe(value):
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{value.stride()}"
    return f"[{', '.join(map(describe, value))}]" if isinstance(value, list | tuple) else repr(value)


def base_name(row):
    return row.removeprefix("aten::").partition(".")[0]


@functools.cache
def schema_of(row):
    name, _, overload = row.partition(".")
    return next(s for s in torch._C._jit_get_schemas_for_operator(name) if s.overload_name == overload)


@functools.cache
def rows_like(name):
    """The rows that may take the arguments of the op `name`: its overloads and their in-place forms."""
    return [row for row in KINDS if base_name(row) in (name, name + "_", *TWINS.get(name, ()))]


class Recorder(TorchDispatchMode):
    """Notes each ATen call with all its arguments. Inference mode keeps composite ops whole, as in TorchScript."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        rest = [kwargs.get(a.name, a.default_value) for a in op._schema.arguments[len(args) :]]
        self.calls.append((base_name(op._schema.name), (*args, *rest)))
        return op(*args, **kwargs)


def record(function):
    with torch.inference_mode(), Recorder() as recorder, contextlib.suppress(Exception):
        function()  # a call that raises is the one to test
    return recorder.calls


def fits(value, expected):
    kind = expected.kind()
    if kind == "OptionalType":
        return value is None or fits(value, expected.getElementType())
    if kind == "ListType":
        return isinstance(value, list | tuple) and all(fits(v, expected.getElementType()) for v in value)
    if kind == "TensorType":
        is_plain = isinstance(value, torch.Tensor) and value.layout == torch.strided and value.dtype in DTYPES
        return is_plain and value.numel() <= MOST_ELEMENTS
    integers = (int, torch.dtype, torch.layout, torch.memory_format)
    accepted = {"NumberType": (int, float), "FloatType": (float,), "BoolType": (bool,), "StringType": (str,)}
    return type(value) in (accepted | {"IntType": integers, "DeviceObjType": (torch.device,)}).get(kind, ())


def with_numbers(arguments):
    """The arguments, and the same with a number in place of each 0-dim tensor in turn."""
    yield arguments
    for k, value in enumerate(arguments):
        if isinstance(value, torch.Tensor) and value.dim() == 0 and value.dtype in DTYPES:
            yield (*arguments[:k], value.item(), *arguments[k + 1 :])


def overlaps_itself(tensor):
    """Whether elements share memory other than by `expand`. What a write leaves depends on the stores' order."""
    if not isinstance(tensor, torch.Tensor) or tensor.is_contiguous() or 0 in tensor.stride():
        return False
    span = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    return torch.arange(span).as_strided(tensor.shape, tensor.stride()).unique().numel() < tensor.numel()


def leaves_gpu(arguments):
    """Whether a sample on a GPU also names the CPU, or holds a tensor there. Such a call is PyTorch's."""
    leaves = tree_leaves(list(arguments))
    devices = [getattr(x, "device", x) for x in leaves if isinstance(x, torch.device) or getattr(x, "ndim", 0) > 0]
    return not tsfuser._C.is_emulating() and torch.device("cpu") in devices


def cases_of(name, arguments, origin):
    if leaves_gpu(arguments):
        return
    for variant in with_numbers(arguments):
        for row in rows_like(name):
            expected = schema_of(row).arguments
            fit = len(expected) == len(variant) and all(fits(v, a.type) for v, a in zip(variant, expected, strict=True))
            if fit and not (schema_of(row).is_mutable and overlaps_itself(variant[0])):
                yield Case(row, variant, origin)


def gather(generate):
    """What a generator gives before it fails: some cannot make samples of a dtype that their op refuses."""
    items = []
    with contextlib.suppress(Exception):
        items.extend(generate())
    return items


class OpInfoSource:
    def __init__(self, info):
        self.info, self.name = info, info.full_name
        self.kinds = VALUE_KINDS if info.reference_inputs_func else VALUE_KINDS[:2]
        names = RENAMED.get(info.name), info.aten_name, info.name.replace(".", "_"), info.name.rpartition(".")[2]
        if info.name in FAMILIES:
            self.op_names = {name for name in map(base_name, KINDS) if re.match(FAMILIES[info.name], name)}
        else:
            self.op_names = set([name for name in names if name and rows_like(name)][:1])

    def may_reach(self, pattern):
        return any(re.search(pattern, row) for name in self.op_names for row in rows_like(name))

    def dtypes(self, device):
        return [dtype for dtype in DTYPES if self.info.supports_dtype(dtype, device)]

    def calls(self, samples, label):
        for sample in samples:
            if all(t.numel() <= MOST_ELEMENTS for t in tree_leaves(sample.input) if isinstance(t, torch.Tensor)):
                for name, arguments in record(lambda s=sample: self.info(s.input, *s.args, **s.kwargs)):
                    if name in self.op_names:
                        yield from cases_of(name, arguments, f"{self.name}, {label}")

    def cases(self, device, dtype, kind, thin):
        """`thin` picks some of a list of samples."""
        if kind == "error":
            inputs = gather(lambda: self.info.error_inputs(device)) if self.info.error_inputs_func else []
            return list(self.calls([error.sample_input for error in inputs], kind))
        if kind == "reference":
            return list(self.calls(thin(gather(lambda: self.info.reference_inputs(device, dtype))), kind))
        samples = thin(gather(lambda: self.info.sample_inputs(device, dtype, requires_grad=kind == "smooth")))
        if kind == "smooth":
            samples = [s.transform(lambda t: t.detach() if isinstance(t, torch.Tensor) else t) for s in samples]
        if kind == "strided":
            samples = gather(lambda: (sample.noncontiguous() for sample in samples))
        return list(self.calls(samples, kind))


class OwnSource:
    """For the rows that no OpInfo reaches."""

    def __init__(self, function):
        self.function, self.name, self.kinds = function, function.__name__, VALUE_KINDS[:1]

    def may_reach(self, pattern):
        return True

    def dtypes(self, device):
        return [dtype for dtype in DTYPES if dtype.is_floating_point]

    def cases(self, device, dtype, kind, thin):
        def make(*shape, **options):
            return torch.testing.make_tensor(shape, **{"device": device, "dtype": dtype} | options)

        calls = gather(lambda: self.function(make)) if kind != "error" else []
        return [case for name, *rest in calls for case in cases_of(name, tuple(rest), self.name)]


def sources():
    return [s for s in map(OpInfoSource, op_db) if s.op_names] + [OwnSource(function) for function in OWN_SAMPLES]


def has_tensors(case):
    """TorchScript folds a node whose arguments are all constants."""
    return any(isinstance(value, torch.Tensor) for value in tree_leaves(case.arguments))


def choose(cases, most, chooser: random.Random):
    """At most `most` cases of each row. Each has its numbers as constants or as inputs, by chance."""
    by_row = defaultdict(list)
    for case in cases:
        by_row[case.row].append(case)
    chosen = [case for group in by_row.values() for case in chooser.sample(group, min(most, len(group)))]
    return [replace(case, literal=has_tensors(case) and chooser.random() < 0.5) for case in chosen]
