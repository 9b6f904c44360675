"""FusionDefinition: declaring inputs, executing, sharing, printing and scheduling."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_same, counting

from tsfuser import DataType, DefinitionError, FusionCache, FusionDefinition, MemoryType, ParallelType


def define(body, **options):
    with FusionDefinition(**options) as fd:
        body(fd)
    return fd


def rebuilt(fd):
    scope = {}
    exec(repr(fd), scope)
    return define(scope[f"nvfuser_fusion_id{fd.id()}"])


COLUMNS = [
    {"symbolic_sizes": [-1, 1], "contiguous": [True, None]},
    {"symbolic_sizes": [-1, 1], "contiguity": [True, None]},
    {"symbolic_sizes": [-1, 1], "contiguous": [True]},
    {"sizes": (4, 1), "strides": (1, 1)},
]
MATRICES = [{"sizes": (4, 4), "strides": (4, 1)}, {"symbolic_sizes": [-1, -1], "contiguous": [True, True]}]


def quotient(column=COLUMNS[0], matrix=MATRICES[0]):
    with FusionDefinition() as fd:
        a = fd.define_tensor(**column, dtype=DataType.Double, is_cpu=False)
        b = fd.define_tensor(**matrix, dtype=DataType.Double, is_cpu=False)
        wide = fd.ops.broadcast_in_dim(a, output_shape=[4, 4], broadcast_dims=[0, 1])
        fd.add_output(fd.ops.div(b, wide))
    return fd


@pytest.fixture
def operands(device):
    return [torch.rand(4, n, dtype=torch.float64, device=device) + 1 for n in (1, 4)]


# Declaring inputs


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("column", COLUMNS)
def test_every_way_of_declaring_gives_the_same_definition(operands, column, matrix):
    fd = quotient(column, matrix)
    with counting() as counts:
        assert_same(fd.execute(operands), [operands[1] / operands[0]])
    assert counts.launches == 1
    assert fd.id() == quotient().id()


def test_the_overloads_are_told_apart_by_place():
    def declare(*arguments):
        return define(lambda fd: fd.define_tensor(*arguments)).id()

    assert declare([4, 1], [1, 1], DataType.Half) == declare([-1, 1], [True, None], torch.float16)
    assert declare(2, DataType.Half) == declare([-1, -1], [False, False], DataType.Half)
    assert declare([4, 2], [2, 1]) != declare([4, 2], [True, True])


@pytest.mark.parametrize(
    ("sizes", "given", "meant"),
    [
        ([-1, 1], [True, True], [True, None]),
        ([-1, -1], [True, None], [True, False]),
        ([-1, 1], [None, None], [False, None]),
        ([-1, 1], [True, None, True], [True, None]),
        ([-1, 1, -1], [True], [True, None, False]),
    ],
)
def test_wrong_contiguity_raises_at_once_with_the_list_that_was_meant(sizes, given, meant):
    with pytest.raises(DefinitionError, match=re.escape(f"Did you mean {meant}?")):
        FusionDefinition().define_tensor(symbolic_sizes=sizes, contiguous=given)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, b: [a], "has 2 inputs, but was given 1"),
        (lambda a, b: [a, b[0]], "input 1 .* has rank 1, not 2"),
        (lambda a, b: [a.float(), b], "input 0 .* has dtype Float, not Double"),
        (lambda a, b: [a, b.to("meta")], "input 1 is not .* on a GPU or the CPU"),
        (lambda a, b: [b, b], "axis 1 of input 0 .* has size 4, not 1"),
        (lambda a, b: [a, b.t()], "input 1 .* was declared contiguous"),
        (lambda a, b: [a, 2.0], "input 1 .* must be a tensor"),
        (lambda a, b: [a, "b"], "input 1 must be a tensor or a number"),
        (lambda a, b: [a, b[:3]], r"fd\.ops\.div\(T1, T2\).*size [34]"),
    ],
)
def test_a_wrong_input_is_named_and_the_next_call_works(operands, change, message):
    fd = quotient()
    for _ in range(2):
        assert_same(fd.execute(operands), [operands[1] / operands[0]])
        with pytest.raises(DefinitionError, match=message):
            fd.execute(change(*operands))


def test_a_size_that_comes_to_differ_is_caught_after_warm_up(device):
    fd = define(lambda fd: fd.add_output(fd.ops.add(fd.define_tensor(1), fd.define_tensor(1))))
    for n in (5, 9, 1, 0, 12):
        a = torch.randn(2 * n, device=device)[::2]
        assert_same(fd.execute([a, a]), [a + a])
    with pytest.raises(DefinitionError, match="size"):
        fd.execute([a, a[1:]])


def test_from_pytorch_takes_any_layout(device):
    base = torch.randn(4, 6, device=device)
    for x in (base.t(), base[:, 1:4], base[:1].expand(3, 6), base[0, 0]):
        fd = define(lambda fd, x=x: fd.add_output(fd.ops.neg(fd.from_pytorch(x))))
        assert rebuilt(fd).id() == fd.id()
        torch.testing.assert_close(fd.execute([x]), [-x])


def test_scalars_promote_as_python_numbers_and_are_read_at_each_call(device):
    def body(fd):
        counts, gain = fd.define_tensor(1, DataType.Int32), fd.define_scalar()
        shift, host = fd.define_scalar(DataType.Int), fd.define_tensor([], [], is_cpu=True)
        fd.add_output(fd.ops.mul(counts, fd.ops.mul(gain, fd.define_constant(0.1))))
        fd.add_output(fd.ops.add(counts, shift))
        fd.add_output(fd.ops.sub(counts, host))
        fd.add_output(fd.ops.div(gain, 3))

    fd, counts = define(body), torch.arange(5, dtype=torch.int32, device=device)
    for gain, shift in ((1.5, 2), (-4.0, 7)):
        host = torch.tensor(gain)
        want = [counts * (gain * 0.1), counts + shift, counts - host, counts.new_tensor(gain / 3, dtype=torch.float64)]
        assert_same(fd.execute([counts, gain, shift, host]), want)


def test_numpy_values_make_the_same_definition_as_pythons():
    def body(fd, wrap):
        x = fd.define_tensor(wrap([4, 1]), wrap([1, 1]))
        y = fd.define_tensor(wrap([-1, -1]), wrap([False, True]), is_cpu=wrap(False))
        fd.define_tensor(wrap(1), DataType.Half)
        shifted = fd.ops.add(fd.ops.mul(y, fd.define_scalar(wrap(0))), fd.define_constant(wrap(False)))
        fd.add_output(fd.ops.squeeze(x, wrap([4, 1]), wrap(1)), wrap([0]))
        fd.add_output(fd.ops.slice(shifted, wrap([0, 0]), wrap([2, 2]), wrap([1, 1])), stride_order=wrap([0, 1]))
        fd.add_output(fd.ops.sum(fd.ops.broadcast(y, wrap([False, True, False])), wrap([0, 1]), wrap(False)))
        fd.sched.reorder(shifted, {wrap(0): wrap(1)})

    assert repr(define(lambda fd: body(fd, lambda v: np.array(v)[()]))) == repr(
        define(lambda fd: body(fd, lambda v: v))
    )


def test_numpy_numbers_can_be_inputs(device):
    def body(fd):
        x, gain = fd.define_tensor(1), fd.define_scalar()
        fd.add_output(fd.ops.where(fd.define_scalar(DataType.Bool), x, x * gain + fd.define_scalar(DataType.Int)))

    x = torch.randn(5, device=device)
    assert_same(define(body).execute([x, np.float32(1.5), np.False_, np.int32(2)]), [x * 1.5 + 2])


# Outputs


def test_an_aliased_output_is_written_to_its_input_and_not_returned(device):
    def body(fd):
        state = fd.define_tensor(2)
        fd.add_output(fd.ops.add(state, 1.0), state)
        fd.add_output(fd.ops.mul(state, 2.0))

    state = torch.randn(3, 4, device=device).t()
    before = state.clone()
    torch.testing.assert_close(define(body).execute([state]), [before * 2])
    assert_same(state, before + 1)
    assert state._version == 1


def test_an_output_has_the_stride_order_asked_for(device):
    x = torch.randn(2, 3, 4, device=device)
    (y,) = define(lambda fd: fd.add_output(fd.ops.neg(fd.from_pytorch(x)), [0, 2, 1])).execute([x])
    assert y.stride() == (1, 8, 2)
    assert torch.equal(y, -x)


def test_inputs_repeats_and_expansions_are_returned_as_fresh_tensors(device):
    def body(fd):
        x = fd.define_tensor(1)
        twice = fd.ops.add(x, x)
        for output in (x, twice, twice, fd.ops.broadcast_in_dim(x, [2, -1], [1])):
            fd.add_output(output)

    x = torch.randn(3, device=device)
    results = define(body).execute([x])
    assert_same(results, [x, x + x, x + x, x.repeat(2, 1)])
    assert len({t.data_ptr() for t in (x, *results)}) == 5


# The life of a definition


def test_equal_definitions_share_their_kernels(operands):
    FusionCache.reset()
    quotient().execute(operands)
    with counting() as counts:
        quotient().execute(operands)
        FusionDefinition(quotient().id()).execute(operands)
    assert (counts.launches, counts.compiled, counts.disk_hits) == (2, 0, 0)
    assert FusionCache.get().num_fusions() == 1
    assert FusionCache.get().stats() == "1 fusions, 3 look-ups, 2 hits"


def test_a_forgotten_id_is_never_given_to_another_definition():
    FusionCache.reset()
    first = define(lambda fd: fd.define_constant(1))
    FusionCache.reset()
    assert define(lambda fd: fd.define_constant(2)).id() != first.id()
    with pytest.raises(DefinitionError, match="no definition with the id"):
        FusionDefinition(first.id())


def test_constants_that_python_calls_equal_make_different_definitions():
    assert len({define(lambda fd, c=c: fd.define_constant(c)).id() for c in (0, False, 0.0, -0.0)}) == 4


def test_a_full_cache_forgets_definitions_that_still_run(operands):
    fd = quotient()
    try:
        FusionCache.get(max_fusions=2)
        for k in range(3):
            define(lambda fd, k=k: fd.define_constant(k + 0.5))
        assert FusionCache.get().num_fusions() == 2
    finally:
        FusionCache.get(max_fusions=8192)
    assert_same(fd.execute(operands), [operands[1] / operands[0]])


def test_it_prints_as_python_that_rebuilds_it(device):
    def body(fd):
        x = fd.define_tensor([-1, 1], [True, None])
        (rows, _) = fd.ops.tensor_sizes(x)
        limits = fd.ops.clamp(fd.ops.full([rows, 1], 0.1, torch.float32), None, fd.define_constant(float("-inf")))
        variance, mean = fd.ops.var_mean(fd.ops.maximum(x, limits), [0], 0)
        fd.add_output(fd.ops.add(variance, mean))

    fd, x = define(body), torch.randn(5, 1, device=device)
    assert repr(rebuilt(fd)) == repr(fd)
    assert_same(rebuilt(fd).execute([x]), [x.var(0, correction=0) + x.mean(0)])


def test_the_latest_kernels_can_be_seen(operands):
    fd = quotient()
    with pytest.raises(DefinitionError, match="not been executed"):
        fd.last_cuda_code()
    fd.execute(operands)
    assert f"{fd.last_kernels()[0].name}(" in fd.last_cuda_code()


def test_threads_share_a_cold_definition(device):
    fd = define(lambda fd: fd.add_output(fd.ops.mul(fd.ops.cos(fd.define_tensor(1)), 1.375)))
    inputs = [torch.randn(n, device=device) for n in range(2, 34)]
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(lambda x: fd.execute([x]), inputs)), [x.cos() * 1.375 for x in inputs])


def chain(fd, length):
    x = fd.define_tensor(1)
    for _ in range(length):
        x = fd.ops.neg(x)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda fd: chain(fd, 1024), "max_length of 1024"),
        (lambda fd: [fd.define_tensor(1) for _ in range(129)], "at most 128 tensor inputs"),
        (lambda fd: [fd.define_scalar() for _ in range(129)], "at most 128 scalar inputs"),
        (lambda fd: fd.define_tensor(1, torch.complex32), "torch.complex32"),
        (lambda fd: fd.define_tensor(1, is_cpu=True), "rank 0"),
        (lambda fd: fd.ops.neg(FusionDefinition().define_tensor(1)), "another definition"),
        (lambda fd: fd.ops.neg(torch.ones(1)), "from_pytorch"),
        (lambda fd: fd.ops.sum(fd.define_tensor(1), [1]), "out of range for rank 1"),
        (lambda fd: fd.ops.sum(fd.define_tensor(2), torch.tensor([0])), "axes are an int or a list"),
        (lambda fd: fd.add_output(fd.define_tensor(2), [0, 0]), r"not an order of \[0, 1\]"),
        (lambda fd: fd.add_output(fd.define_tensor(1), fd.ops.iota(3)), "not an input"),
        (lambda fd: quotient().define_tensor(1), "complete"),
    ],
)
def test_a_wrong_step_is_refused_at_once(body, message):
    with pytest.raises(DefinitionError, match=message):
        define(body)


def test_max_length_can_be_raised():
    assert define(lambda fd: chain(fd, 1024), max_length=1025).id() is not None


# Scheduling


class RowSums(FusionDefinition):
    def definition(self):
        self.x = self.define_tensor([-1, -1], [True, True])
        self.squares = self.ops.mul(self.x, self.x)
        self.total = self.ops.sum(self.squares, [1])
        self.add_output(self.total)

    def schedule(self):
        self.sched.split(self.total, 1, 32)
        partial = self.sched.rfactor(self.total, [1])
        self.sched.compute_at(self.squares, partial, 3)
        self.sched.compute_at(partial, self.total, 1)
        for tensor in (partial, self.total):
            self.sched.parallelize(tensor, 0, ParallelType.grid_x)
            self.sched.parallelize(tensor, -1, ParallelType.block_x)


def test_a_subclass_is_run_as_it_is_scheduled(device):
    fd = RowSums()
    for shape in ((5, 70), (3, 7)):
        x = torch.randn(shape, device=device)
        assert_same(fd.execute([x]), [(x * x).sum(1)])
        (kernel,) = fd.last_kernels()
        assert (kernel.grid, kernel.block) == ((shape[0], 1, 1), (32, 1, 1))
    assert "TIDx" in fd.fusion_ir()
    assert rebuilt(fd).id() == fd.id()
    assert_same(fd.execute([x], override_user_schedule=True), [(x * x).sum(1)])
    assert fd.last_kernels()[0].scheduler != kernel.scheduler


def test_a_schedule_may_follow_the_with_block(device):
    with FusionDefinition() as fd:
        x = fd.define_tensor(2)
        y = fd.ops.exp(x)
        fd.add_output(y)
    staged, result = fd.sched.cache_after(x), fd.sched.cache_before(y)
    fd.sched.reorder(y, {0: 1})
    fd.sched.merge(y, 0)
    fd.sched.split(y, 0, 8)
    fd.sched.parallelize(y, 0, ParallelType.BIDx)
    fd.sched.parallelize(y, 1, ParallelType.TIDx)
    fd.sched.transform_like(y)
    fd.sched.set_memory_type(staged, MemoryType.shared)
    fd.sched.compute_at(staged, y, 1)
    fd.sched.compute_at(result, y, 2)
    values = torch.randn(5, 7, device=device)
    assert_same(fd.execute([values]), [values.exp()])
    assert fd.last_kernels()[0].grid == (5, 1, 1)
    with pytest.raises(DefinitionError, match="final"):
        fd.sched.merge(y, 0)


def test_an_illegal_schedule_names_the_tensor_and_the_axis(device):
    with FusionDefinition() as fd:
        y = fd.ops.exp(fd.define_tensor(1))
        fd.add_output(y)
        fd.sched.split(y, 3, 8)
    with pytest.raises(DefinitionError, match=r"T1.*axis 3|axis 3.*T1"):
        fd.execute([torch.ones(4, device=device)])
