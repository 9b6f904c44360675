"""Calls of the rows that no OpInfo reaches. Each function yields an op's name and all its arguments."""

import torch

aten = torch.ops.aten


def scalar_overloads(make):
    x, whole = make(3, 5), make(3, 5, dtype=torch.int32, low=0, high=9)
    for name in ("remainder", "xlogy", "special_xlog1py", "pow"):
        yield name, 2.5, make(3, 5, low=0.5)
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"):
        yield name, 5, whole
        yield name, whole, 3
    for name in ("clamp_min", "clamp_max"):
        yield name, x, 0.25
    for a, b in ((x, 0.5), (-2, x), (1, 2.5), (4, 3)):
        yield "where", x > 0, a, b
    yield "clamp", x, -0.5, None
    yield "clamp", whole, 1.5, 6


def older_reductions(make):
    x = make(3, 4, 5)
    for name in ("var", "std", "var_mean", "std_mean"):
        yield name, x, False
        yield name, x, [0, 2], True, True
    yield "norm", x, 3
    yield "norm", x, 1, [1], True
    yield "norm", x, None, torch.float64
    yield "norm", x, 2, [0, -1], False, torch.float64
    yield "frobenius_norm", x, [1, 2], True
    for name in ("_softmax", "_log_softmax"):
        yield name, x, 1, False


def conversions(make):
    for x in (make(2, 3, 4, 5, low=0), make(2, 4, 5, 3, low=0).permute(0, 3, 1, 2), make(4, 6, low=0)[:, ::2]):
        for dtype in (torch.bool, torch.uint8, torch.int32, torch.float16, torch.float64, x.dtype):
            yield "to", x, dtype, False, False
            yield "to", x, x.device, dtype, False, False
            yield "to", x, x.device, dtype, False, True, None
            yield "to", x, x.to(dtype), False, False, torch.contiguous_format
            yield "to", x, dtype, torch.strided, x.device, None, False, False, None
            yield "_to_copy", x, dtype, None, None, None, False, None
            yield "type_as", x, x.to(dtype)
        for on in (False, True):
            yield "_autocast_to_reduced_precision", x, on, on, torch.float16, torch.bfloat16
            yield "_autocast_to_full_precision", x, on, on


def plain_moves(make):
    x = make(3, 4, 6).transpose(0, 1)
    for name in ("alias", "detach", "zero"):
        yield name, x
    for name in ("concat", "concatenate"):
        yield name, [x, x[:1]], 0
    for name in ("moveaxis", "movedim", "swapaxes", "swapdims"):
        yield name, x, 0, -1
    yield "moveaxis", x, [0, 1], [2, 0]
    yield "numpy_T", x[0]
    yield "contiguous", x, torch.contiguous_format
    yield "copy_", x, make(6)
    yield "copy_", x, make(3, 1, dtype=torch.int32), False
    yield "fill", x, make()
    yield "split", x, 4, 2
    yield "split", x, [1, 5], -1
    for value in (True, 3, 2.5, [1.5, -2.0]):
        yield "tensor", value, x.dtype, x.device, False


def draws(make):
    x = make(3, 5)
    yield "rand_like", x.t(), None, None, None, None, None
    yield "bernoulli", x, 0.3, None
    yield "bernoulli", x, make(5, low=0, high=1), None
    yield "normal_", x, 1.0, 2.0, None
    yield "rand", [2, 3], x.dtype, None, x.device, None
    for train in (True, False):
        yield "native_dropout", x.t(), 0.25, train


def core_ops(make):
    """What run_decompositions leaves in an exported program."""
    x = make(3, 4, 6).transpose(0, 1)
    yield "copy", x, make(6), False
    yield "copy", x, make(3, 1, dtype=torch.int32), False
    yield "slice_scatter", make(4, 3, 6)[:, 1], make(4, 2), 1, 1, 5, 2
    yield "_unsafe_view", make(3, 4, 6), [12, -1]
    for x in (make(2, 6, 3, 4), make(2, 3, 4, 6).permute(0, 3, 1, 2)):
        yield "_native_batch_norm_legit_no_training", x, make(6), None, make(6), make(6, low=0.5), 0.1, 1e-5
    for weight, bias, groups in ((make(6), make(6), 3), (None, None, 1), (make(6), None, 6)):
        yield "native_group_norm", make(2, 6, 3, 4), weight, bias, 2, 6, 12, groups, 1e-5


def older_image_ops(make):
    x = make(2, 3, 4, 5)
    yield "upsample_nearest2d", x, [6, 10], 1.5, None
    yield "upsample_bilinear2d", x, [3, 7], False, None, 1.5
    yield "_adaptive_avg_pool2d", x, [3, 2]


def backward_ops(make):
    x, gradient = make(3, 4, 5), make(3, 4, 5)
    for size in (None, [], [5], [4, 1], [3, 1, 5], [3, 4, 5], [2, 5]):
        yield "_grad_sum_to_size", x, size
    for form in ("none", "tanh"):
        yield "gelu_backward", gradient, x, form
    yield "_log_softmax_backward_data", gradient, x.log_softmax(1), 1, x.dtype


def norm_backward_ops(make):
    x, gradient = make(3, 4, 5), make(3, 4, 5)
    for shape in ([5], [4, 5], [3, 4, 5]):
        weight, bias = make(*shape), make(*shape)
        _, mean, scale = aten.native_layer_norm(x, shape, weight, bias, 1e-5)
        yield "native_layer_norm_backward", gradient, x, shape, mean, scale, weight, bias, [True] * 3
    for training in (True, False):
        weight, bias, mean, variance = make(4), make(4), make(4), make(4, low=0.5)
        forward = x, weight, bias, mean, variance, training, 0.1, 1e-5, False
        yield "_batch_norm_impl_index", *forward
        _, *saved, reserve, index = aten._batch_norm_impl_index(*forward)
        backward = index, x, gradient, weight, mean, variance, *saved, training, 1e-5, [True] * 3, reserve
        yield "_batch_norm_impl_index_backward", *backward
        yield "native_batch_norm_backward", gradient, x, *backward[3:-1]


def long_scans(make):
    """OpInfo's axes are short enough to be written out."""
    for x, axis in ((make(3, 45, low=0.5, high=1.5), 1), (make(19, 2, 3, low=0.5, high=1.5), 0)):
        yield "logcumsumexp", x, axis
        for name in ("cumsum", "cumprod"):
            yield name, x, axis, None


OWN_SAMPLES = [scalar_overloads, older_reductions, conversions, plain_moves, draws, core_ops, older_image_ops]
OWN_SAMPLES += [backward_ops, norm_backward_ops, long_scans]
