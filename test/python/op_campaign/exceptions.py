"""The calls that the campaign does not hold against eager, and the reasons. docs/ops.md lists them."""

import re
from dataclasses import dataclass

ANY_OP = "*"


@dataclass(frozen=True)
class Exemption:
    ops: str  # names without overload or in-place mark, with spaces between them; or ANY_OP
    symptom: str  # a regular expression over the case and what went wrong
    reason: str


# The results are eager's, because the call runs unfused.
UNFUSED = [
    Exemption("arange", "floats has an integer type", "a range of floats with an integer dtype"),
    Exemption("constant_pad_nd pad", "is empty", "an empty input"),
    Exemption(
        "pad",
        "reflect|replicate|circular",
        "a mode other than `constant` on an empty, integer or channels-last input, or with a negative width",
    ),
    Exemption("diff", "no kernel|axis is empty", "an empty axis, or an order that is not a constant from 1 to 8"),
    Exemption("index", "depends on a mask", "a mask as an index, as the result's size depends on its values"),
    Exemption(
        "gather index_add index_select scatter scatter_add scatter_reduce unfold",
        "rank 0 (is indexed|has no axis)",
        "a 0-dim input",
    ),
    Exemption("logsumexp", "names no axis", "an empty list of axes"),
    Exemption(
        "abs clamp dropout feature_dropout l1_loss",
        "not defined for (Bool|Byte|Char|Short|Int|Long)",
        "bools or integers, where eager takes them only on one device or for some arguments",
    ),
    Exemption("masked_fill", "CPU scalar that needs gradients", "a value on the CPU that needs gradients"),
    Exemption("searchsorted", "no kernel|a sorter is given", "a sorter, which eager checks on the host"),
    Exemption("scatter_reduce", "reduces bools", "bools"),
    Exemption(
        "scatter_reduce",
        "'(amax|amin|prod)'.*no kernel",
        "`amax`, `amin` and `prod`, which stay in their group as [library steps](scatters.md#other-scatters)",
    ),
    Exemption(
        ANY_OP,
        r"^aten::\w*(conv|pool|upsample|grid_sampler|shuffle|cum).*(argument \d|a result) is empty",
        "an empty operand or result of a convolution, of pooling, of resampling or of a scan",
    ),
    Exemption("linalg_norm", "no kernel|norm of a matrix", "matrix norms other than the Frobenius norm"),
    Exemption("batch_norm group_norm instance_norm", "is empty|no channels", "an empty input"),
    Exemption(
        "batch_norm instance_norm",
        "statistic has gaps",
        "a running statistic that is updated and not contiguous, as eager then updates a copy if it takes cuDNN",
    ),
    Exemption(
        "batch_norm instance_norm",
        "statistic shares memory",
        "a running statistic that is updated and shares memory with another argument, as the order of stores decides",
    ),
    Exemption("layer_norm native_layer_norm rms_norm", "is empty", "an empty normalised shape"),
    Exemption(
        "round", "to decimals", "16-bit floats to a number of decimals, which eager does differently on each device"
    ),
    Exemption("complex polar view_as_complex", r"\(float16", "float16, as kernels take no complex32"),
    Exemption("view_as_complex", "is empty|not aligned", "an empty input, or pairs that are not aligned to their size"),
    Exemption("nextafter", "16-bit", "16-bit floats, as kernels compute in float32"),
    Exemption(
        "lcm", "narrow integers", "integers of 8 or 16 bits, whose overflow eager handles differently on each device"
    ),
    Exemption("gather", "index cannot have type", "an empty index of a dtype other than int32 or int64"),
    Exemption(
        "clamp clamp_max clamp_min hardtanh masked_fill threshold where",
        "negative number meets",
        "a negative number beside uint8, which eager wraps for some ops and refuses for others",
    ),
    Exemption("clamp clamp_max clamp_min", "by wider bounds", "integers clamped in place by bounds of a wider type"),
    Exemption(
        "addmm baddbmm bmm dot linalg_matrix_power linear matmul mm mv", "does not hold floats", "bools or integers"
    ),
    Exemption("linalg_det linalg_inv linalg_matrix_power", "1 to 3 rows", "a determinant or an inverse beyond 3 x 3"),
    Exemption("trace", "bools", "bools, which eager takes only on CUDA"),
    Exemption("native_dropout_backward", "not defined for", "a gradient that is not floating-point"),
    Exemption(
        ANY_OP,
        r"\w\[(\d+, )*0[,\]].*Unfused: .*is not defined for",
        "an empty tensor of a dtype that the op does not take, which eager on CUDA may accept as it launches nothing",
    ),
    Exemption(
        ANY_OP,
        "an expanded tensor is written in place",
        "a write to an expanded tensor, which eager accepts for some ops and devices, and refuses for the rest",
    ),
]

# The call is fused, and its result or error differs from eager's.
DIFFERENT = [
    Exemption(
        "div floor_divide fmod remainder",
        "ZeroDivisionError",
        "an integer divided by a tensor's 0 gives 0; eager gives an unspecified value on CUDA, and raises on the CPU",
    ),
    Exemption(
        "hardsigmoid hardswish",
        r"float64\[.*[rR]elative difference: [\d.]+e-0[89]",
        "float64 keeps all its digits; eager's kernels hold 1/6 as a float32",
    ),
    Exemption(
        "_batch_norm_impl_index",
        r"result 4 is 0|not torch.float\d+torch.Size\(\[0\]\)",
        "the implementation's index and the saved statistics are the native kernel's, also where eager takes cuDNN",
    ),
    Exemption(
        "logical_and logical_not logical_or logical_xor",
        r"_\(float64.*smooth\]: AssertionError",
        "in place, the overwritten floats have a gradient of zero; eager passes it on as if nothing had been written",
    ),
    Exemption(
        "logaddexp",
        r"masked.logaddexp, smooth.*nan at index",
        "the gradient at equal infinities is finite; eager's is NaN",
    ),
    Exemption(
        "linalg_inv linalg_matrix_power",
        "matrix is singular",
        "the inverse of a singular matrix is infinite or NaN, and [raises no error](#small-matrices)",
    ),
    Exemption(
        "copy diagonal_scatter select_scatter slice_scatter",
        "strides and aliases are",
        "the result is dense; eager's has the gaps of the first argument",
    ),
    Exemption("trace", "not implemented for", "16-bit floats are taken, as in eager on CUDA; on the CPU eager raises"),
    Exemption("gelu", "nan at index", "infinity gives infinity, as in eager on CUDA; on the CPU eager gives NaN"),
    Exemption(
        "clamp clamp_max clamp_min",
        "without overflow",
        "a bound beyond a 16-bit float's range is taken, as in eager on CUDA; on the CPU eager raises",
    ),
]


def is_exempt(exemptions, op, text):
    name = op if op.startswith("__") else op.removesuffix("_")
    return any((e.ops == ANY_OP or name in e.ops.split()) and re.search(e.symptom, text, re.DOTALL) for e in exemptions)
