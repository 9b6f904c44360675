"""Each of `fd.ops` against PyTorch."""

import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, counting

from tsfuser import DataType, DefinitionError, FusionDefinition
from tsfuser.definition.operators import ELEMENTWISE


def run(body, *inputs):
    """`body(ops, *inputs)` gives the outputs. The definition is printed and rebuilt first, which must not change it."""
    with FusionDefinition() as fd:
        declared = [fd.from_pytorch(x) if torch.is_tensor(x) else fd.define_scalar(DataType.Int) for x in inputs]
        for output in body(fd.ops, *declared):
            fd.add_output(output)
    scope = {}
    exec(repr(fd), scope)
    with FusionDefinition() as again:
        scope[f"nvfuser_fusion_id{fd.id()}"](again)
    assert again.id() == fd.id()
    with counting() as counts:
        results = fd.execute(inputs)
    assert counts.launches > 0
    return results


REFERENCES = {
    "add_alpha": lambda a, b, c: a + b * c,
    "addcmul": lambda a, b, c, d: a + b * c * d,
    "erfcinv": lambda a: torch.erfinv(1 - a),
    "mod": torch.fmod,
    "set": torch.clone,
    "silu": F.silu,
    "sub_alpha": lambda a, b, c: a - b * c,
    "threshold": lambda a, b, c: torch.where(a <= b, c, a),
    "truediv": torch.div,
    "where": lambda a, b, c: torch.where(a != 0, b, c),
}


@pytest.mark.parametrize("count", sorted(set(ELEMENTWISE.values())))
@pytest.mark.parametrize("integers", [False, True])
def test_the_elementwise_ops(device, count, integers):
    def is_for_integers(name):
        return name.startswith(("bitwise", "logical")) or name in ("gcd", "where", "addcmul")

    names = [name for name, arity in ELEMENTWISE.items() if arity == count]
    names = [name for name in names if is_for_integers(name) == integers or name == "addcmul"]
    operands = [torch.randn(3, 8, device=device) for _ in range(count)]
    if integers:
        operands = [torch.randint(6, (3, 8), device=device) for _ in range(count)]
    elif count == 1:
        operands[0][0, :4] = torch.tensor([0.0, torch.inf, -torch.inf, torch.nan])
    results = run(lambda ops, *xs: [getattr(ops, name)(*xs) for name in names], *operands)
    for name, result in zip(names, results, strict=True):
        want = (REFERENCES.get(name) or getattr(torch, name))(*operands)
        torch.testing.assert_close(result, want, equal_nan=True, rtol=1e-4, atol=1e-5, msg=name)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_erfcinv_keeps_the_digits_of_small_operands(device, dtype):
    x = torch.tensor([0, 1e-37, 1e-20, 1e-8, 1e-4, 0.0099, 0.01, 0.5, 1.5, 2, -1, 3], dtype=dtype, device=device)
    want = -torch.special.ndtri(x.double() / 2) * 0.5**0.5
    assert_same(run(lambda ops, x: [ops.erfcinv(x)], x), [want.to(dtype)])


def test_half_is_widened_until_it_is_cast(device):
    x = torch.randn(9, device=device).half()
    results = run(lambda ops, x: [ops.mul(x, x), ops.cast(ops.mul(x, x), DataType.Half), ops.cast(x, torch.int32)], x)
    assert_same(results, [x.float() * x.float(), x * x, x.int()], exact=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_ops_that_only_select_or_move_keep_a_16_bit_type(device, dtype):
    a, b, wide = torch.randn(3, 9, device=device)
    a, b, counts = a.to(dtype), b.to(dtype), torch.arange(9, device=device)

    def body(ops, a, b, wide, counts):
        choices = [ops.where(a > 0, a, other) for other in (b, 0.1, wide, counts)]
        bounds = [ops.maximum(a, b), ops.minimum(a, b), ops.clamp(a, -0.1, b), ops.threshold(a, 0.5, 0.1)]
        return [*choices, *bounds, ops.set(a), ops.cat([a, counts]), ops.pad(a, [1, 1], 0.1)]

    want = [torch.where(a > 0, a, other) for other in (b, 0.1, wide, counts)]
    want += [a.maximum(b), a.minimum(b), a.clamp_min(-0.1).clamp_max(b), F.threshold(a, 0.5, 0.1)]
    want += [a, torch.cat([a, counts]), F.pad(a, [1, 1], value=0.1)]
    assert_same(run(body, a, b, wide, counts), want, exact=True)


def test_pythons_operators_record_ops(device):
    names = "add sub mul truediv pow and_ or_ xor lshift rshift eq ne lt le gt ge"
    functions = [getattr(operator, name) for name in names.split()]
    a, b = torch.randint(1, 5, (2, 6), device=device)

    def program(a, b, n):
        pairs = [(a, b), (a, 2), (3, a), (n, a)]
        return [-a, abs(a - b), ~a, -(n + 1) * a, a % b, *(f(*pair) for f in functions for pair in pairs)]

    assert_same(run(lambda ops, *operands: program(*operands), a, b, 4), program(a, b, 4))


def test_ops_are_methods_of_tensors_too(device):
    def body(ops, x):
        rows, columns = x.shape
        flat = x.reshape(x.shape, [rows * columns])
        return [x.pad([1, 0], 2.0).sum(0), x.permute([1, 0]).exp().cast(DataType.Double), np.float32(2) * flat]

    x = torch.randn(3, 4, device=device)
    want = [F.pad(x, [1, 0], value=2.0).sum(0), x.t().contiguous().exp().double(), 2 * x.flatten()]
    assert_same(run(body, x), want, rtol=2e-5, atol=2e-5)


def test_python_can_look_for_a_tensor_but_cannot_branch_on_its_elements():
    with FusionDefinition() as fd:
        a, b = fd.define_tensor(1), fd.define_tensor(1)
        before = repr(fd)
        assert [None, a, b].index(b) == 2
        equal = a == b
        assert not equal
        assert repr(fd) == before
        with pytest.raises(DefinitionError, match="has branched on"):
            fd.add_output(equal)
        with pytest.raises(DefinitionError, match=r"cannot branch.*fd\.ops\.where"):
            max(a, b)
    assert (a == b, a != b, a == a, {a: 1, b: 2}[b]) == (False, True, True, 2)


@pytest.mark.parametrize("zero", [np.array([0]), np.int64(0), np.array(0), [np.int32(0)]])
def test_numpys_axis_zero_is_axis_zero(device, zero):
    x = torch.randn(3, 4, device=device)
    results = run(lambda ops, x: [ops.sum(x, zero), ops.max(x, axis=zero), ops.var(x, zero)], x)
    assert_same(results, [x.sum(0), x.amax(0), x.var(0)])


def test_an_index_may_have_rank_zero(device):
    x, index = torch.randn(3, 4, device=device), torch.tensor(2, device=device)

    def body(ops, x, row, index):
        return [ops.index_select(x, index, 0), ops.index_select(x, index, 1), ops.gather(row, index, 0)]

    want = [x.index_select(0, index), x.index_select(1, index), x[1].gather(0, index)]
    assert_same(run(body, x, x[1], index), want)


def test_numbers_stand_for_scalars_and_lower_ranks_broadcast(device):
    x, row = torch.randn(3, 4, device=device), torch.randn(4, device=device)

    def body(ops, x, row):
        return [ops.clamp(x, -0.5, 0.5), ops.clamp(x, max=0.0), ops.where(ops.gt(x, row), 1.0, 0), ops.pow(x, 2)]

    assert_same(run(body, x, row), [x.clamp(-0.5, 0.5), x.clamp(max=0.0), (x > row).float(), x * x])


def test_the_reductions(device):
    x = torch.randn(3, 4, 5, device=device)

    def body(ops, x):
        return [
            ops.sum(x, [-1], False, DataType.Double),
            ops.sum(x),
            ops.max(x, axis=1, keepdim=True),
            ops.min(x, [0, 2]),
            ops.prod(x, 0),
            ops.var(x, [2], 1),
            *ops.var_mean(x, [0, 1], correction=0, keepdim=True),
        ]

    want = [x.sum(-1, dtype=torch.float64), x.sum(), x.amax(1, True), x.amin((0, 2)), x.prod(0), x.var(2)]
    assert_same(run(body, x), [*want, *torch.var_mean(x, (0, 1), correction=0, keepdim=True)])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
def test_batch_norm(device, training, channels_last):
    x, (weight, bias, mean, variance) = torch.randn(4, 3, 5, device=device), torch.rand(4, 3, device=device) + 0.5
    given = x.transpose(1, 2).contiguous() if channels_last else x
    running, expected = [mean.clone(), variance.clone()], [mean.clone(), variance.clone()]
    y, centre, scale = run(
        lambda ops, *xs: ops.batch_norm(*xs, 0.1, 1e-5, training, channels_last), given, weight, bias, *running
    )
    want = F.batch_norm(x, *expected, weight, bias, training, 0.1, 1e-5)
    torch.testing.assert_close(y.transpose(1, 2) if channels_last else y, want)
    spread, middle = torch.var_mean(x, (0, 2), correction=0) if training else (variance, mean)
    assert_same([centre, scale, running], [middle, (spread + 1e-5).rsqrt(), expected])


def test_the_ops_that_move_data(device):
    x, index = torch.randn(4, 1, 6, device=device), torch.randint(4, (3, 1, 2), device=device)

    def body(ops, x, index, rows):
        return [
            ops.broadcast(x, [False, True, False, False]),
            ops.broadcast_in_dim(x, [2, 4, 3, 6], [1, 2, 3]),
            ops.reshape(x, [4, 1, 6], [3, -1]),
            ops.squeeze(x, [4, 1, 6], [1]),
            ops.permute(x, [2, 0, 1]),
            ops.slice(x, [1, 0, 0], [3, 1, 99], [1, 1, 2]),
            ops.pad(x, [1, -2, 0, 1], 7.0),
            ops.cat([x, ops.neg(x)], -1),
            ops.index_select(x, rows, 0),
            ops.gather(x, index, 0),
        ]

    want = [x[:, None], x.expand(2, 4, 3, 6), x.view(3, -1), x[:, 0], x.permute(2, 0, 1), x[1:3, :, ::2]]
    want += [F.pad(x, [1, -2, 0, 1], value=7.0), torch.cat([x, -x], -1), x[index.flatten()], x.gather(0, index)]
    torch.testing.assert_close(run(body, x, index, index.flatten()), want, rtol=0, atol=0)


def test_sizes_follow_the_inputs(device):
    def body(ops, x, length):
        (size,) = ops.tensor_sizes(x)
        table = ops.broadcast_in_dim(x, [ops.add(length, 1), size], [1])
        return [ops.div(table, size), ops.iota(length, 10, -2), ops.full([size, 2], length, DataType.Half)]

    for size, length in ((3, 5), (6, 2), (7, 0)):
        x = torch.randn(size, device=device)
        want = [x.repeat(length + 1, 1) / size, 10 - 2 * torch.arange(length), torch.full((size, 2), length).half()]
        assert_same(run(body, x, length), [t.to(device) for t in want])
    with pytest.raises(DefinitionError, match="a size cannot be -1"):
        run(body, x, -1)


def test_random_ops_are_fresh_seeded_and_distributed_as_asked(device):
    def body(ops, x):
        return [
            ops.uniform(2.0, 4.0, [4000]),
            ops.normal(3.0, 0.5, [4000], DataType.Double),
            ops.rand_like(x),
            ops.randn_like(x),
            ops.uniform(0.0, 1.0, [4000], DataType.BFloat16),
        ]

    x = torch.zeros(4000, device=device)
    first, second = run(body, x), run(body, x)
    torch.manual_seed(0)
    assert_same(run(body, x), first, exact=True)
    moments = [(3, 3**-0.5), (3, 0.5), (0.5, 12**-0.5), (0, 1), (0.5, 12**-0.5)]
    for drawn, again, (mean, deviation) in zip(first, second, moments, strict=True):
        assert not torch.equal(drawn, again)
        assert drawn.double().mean().item() == pytest.approx(mean, abs=0.07 * deviation)
        assert drawn.double().std().item() == pytest.approx(deviation, rel=0.07)
    assert first[0].min() >= 2
    assert first[4].max() < 1


def test_an_unknown_op_lists_the_known_ones():
    with pytest.raises(AttributeError, match=r"no op 'matmul'.*broadcast_in_dim"):
        FusionDefinition().ops.matmul  # noqa: B018
