"""Complex numbers in a FusionDefinition, against PyTorch."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_same
from test_definition_ops import run

from tsfuser import DataType, DefinitionError, FusionDefinition

normal = partial(torch.randn, device=DEVICE)
complex_normal = partial(normal, dtype=torch.complex64)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_arithmetic_promotes_and_broadcasts(dtype):
    def arithmetic(ops, z, w, x, i):
        mixed = [z + w, x - w, z * w, z * x, i * w, z / w, x / w, z / x, i + 2j, (1 - 2j) / z, z / (3 + 1j), -z]
        return [*mixed, ops.reciprocal(z), ops.exp(z), ops.conj(z), ops.where(x > 0, w, x), ops.polar(x, x * 2)]

    inputs = normal(3, 5, dtype=dtype), complex_normal(5), normal(3, 1), torch.arange(5, device=DEVICE)
    assert_same(run(arithmetic, *inputs), arithmetic(torch, *inputs))


def test_real_results_and_quotients_keep_their_range():
    def measures(ops, z):
        tests = [ops.isnan(z), ops.isinf(z), ops.isfinite(z), ops.isreal(z), z == 2, z != z]
        return [ops.abs(z), ops.angle(z), ops.real(z), ops.imag(z), ops.angle(ops.real(z)), *tests]

    finite = torch.tensor([2, -2, 1e30 - 1e30j, 1e-30 + 2e-30j], device=DEVICE)
    z = torch.cat([finite, torch.tensor([0, complex(1, torch.inf), complex(torch.nan, 0)], device=DEVICE)])
    assert_same(run(measures, z), [t.contiguous() for t in measures(torch, z)])
    assert_same(run(lambda ops, z: [z * 3j / z], finite), [torch.full_like(finite, 3j)])


def test_moves_sums_and_conversions():
    z, x, index = complex_normal(6, 8)[:, ::2], normal(6, 4), torch.tensor([3, 0, 0], device=DEVICE)

    def moves(ops, z, x, index):
        yield from (z.permute([1, 0]), z.reshape(z.shape, [-1]), z.slice([1, 0], [4, 3]), z.index_select(index, 1))
        yield from (z.pad([1, 2], 1j), ops.cat([z, x], 1), z.sum([0]), ops.full([2], 2 - 1j, torch.complex128))
        yield from (z.cast(DataType.Double), x.cast(DataType.ComplexDouble), ops.complex(x, 1.0), z.view_as_real())
        yield from (x.slice([0, 0], [6, 2]).view_as_complex(), z.sub_alpha(x, 2j))

    padded = torch.complex(F.pad(z.real, [1, 2]), F.pad(z.imag, [1, 2], value=1))
    want = [z.T, z.flatten(), z[1:4, :3], z[:, index], padded, torch.cat([z, x], 1), z.sum(0)]
    want += [torch.full([2], 2 - 1j, dtype=torch.complex128, device=DEVICE), z.real.double(), x.to(torch.complex128)]
    want += [x + 1j, torch.view_as_real(z), torch.view_as_complex(x[:, :2]), z - 2j * x]
    assert_same(run(moves, z, x, index), [t.contiguous() for t in want])


def test_scalars_layouts_and_writes():
    with FusionDefinition() as fd:
        scale = fd.define_scalar(DataType.ComplexDouble)
        z, total = fd.define_tensor(2, DataType.ComplexFloat), fd.define_tensor(2, DataType.ComplexFloat)
        shift = fd.define_tensor([], dtype=DataType.ComplexFloat, is_cpu=True)
        fd.add_output(z * scale + shift, stride_order=[0, 1])
        fd.add_output(total + z, total)
        fd.add_output(scale * scale)
    shift = torch.tensor(1 - 3j)
    for scale, z in ((2 - 1j, complex_normal(3, 4)), (3, complex_normal(4, 5).T.conj()), (1j, complex_normal(0, 2))):
        total = torch.ones(z.shape, dtype=z.dtype, device=DEVICE)
        result, squared = fd.execute([scale, z, total, shift])
        assert_same((result.T, total), ((z * scale + shift).T.contiguous(), (z + 1).contiguous()))
        assert result.T.is_contiguous() and squared.item() == scale**2 and total._version == 1

    z = complex_normal(3, 4)
    for inputs, message in [
        ([1j, z, z.clone()], "takes 4 inputs, not 3"),
        ([z, z, z.clone(), shift], "input 0 .* must be a number"),
        ([1j, torch.view_as_real(z), z.clone(), shift], "input 1 .* rank 2 and type DataType.ComplexFloat"),
        ([1j, z, z.clone().conj(), shift], "input 2 .* cannot be updated"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            fd.execute(inputs)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda fd, z, x: fd.add_output(z.max()), "takes no complex numbers"),
        (lambda fd, z, x: fd.add_output(x < 1j), "takes no complex numbers"),
        (lambda fd, z, x: fd.add_output(x.imag()), "has no imaginary part"),
        (lambda fd, z, x: fd.add_output(x.view_as_complex()), "does not hold pairs"),
        (lambda fd, z, x: fd.add_output(z, x), "cannot hold complex numbers"),
        (lambda fd, z, x: (fd.add_output(-z), fd.sched.split(z, 0, 2)), "takes no complex numbers"),
    ],
)
def test_a_step_that_cannot_take_its_operands_is_named(body, message):
    inputs = complex_normal(3), normal(3)
    with FusionDefinition() as fd:
        body(fd, *map(fd.from_pytorch, inputs))
    with pytest.raises(DefinitionError, match=f"in `.*fd.*{message}"):
        fd.execute(inputs)
