"""Writes docs/ops.md from the op table. From test/python: python -m op_campaign.page"""

import textwrap
from collections import defaultdict
from pathlib import Path

import tsfuser
from op_campaign.exceptions import ANY_OP, DIFFERENT, UNFUSED

PATH = Path(__file__).parents[3] / "docs" / "ops.md"

INTRODUCTION = """\
# Ops

These ops join a fused group, and become part of its generated kernels. Matrix products, convolutions, attention and a
few more join a group too. Apart from [small products](library-steps.md#small-products),
[small windows](windows.md) and [most scans](scans.md), they keep PyTorch's own kernels, as
[library steps](library-steps.md#which-ops). Any other op stays with PyTorch, and `tsfuser.explain` says so. This page
is generated from the op table: `python -m op_campaign.page` in `test/python` writes it.

Tensors may be bool, uint8, int8, int16, int32, int64, float16, bfloat16, float32 or float64, and for some ops
[complex](complex-numbers.md). A fused op gives eager's dtype, shape, strides, aliasing and errors, and eager's
gradients at kinks and ties. TorchScript renames aliases such as `clip`, `arccos` and `special.expit` before the pass
sees them, so they fuse too.

## Accuracy

- float16 and bfloat16 are computed in float32 and rounded when they are stored or cast, so a chain of ops keeps more
  digits than in eager and overflows later. An op with a step (a comparison, `floor`, `remainder`, `argmax`, a cast to
  an integer) rounds its operands first, and every 16-bit result that leads to them. If any use needs a value rounded,
  all its uses get the rounded value.
- A product and a sum may become one fused multiply-add, but not where the other term holds a product too. So equal
  products cancel exactly.
- Where eager would round a result to 16 bits, `exp`, `log`, `sqrt`, `tanh`, `sigmoid`, `erf`, GELU and division use the
  GPU's approximate instructions or a short polynomial. float32 and float64 never do.
- A constant whole power up to 16 is a chain of products.
- Variance is taken in two passes in the compute type, or over [long rows](segmenting.md#rewriting-reductions) in one
  pass in float64. Equal elements have a variance of exactly 0, at any size. For others it is infinite where the sum of
  the squared deviations overflows, and in two passes also where the sum of the elements does. Eager's result there
  depends on the device and on whether an axis is named.
- The gradient of `prod` over a row with no zero is the product divided by the element. So is eager's, unless another
  row has a zero; the two then differ where the product is infinite, NaN or too small for its type. Whether a zero
  beside an overflow gives NaN depends on the order of the products, which in eager differs between devices.
- Where an op has no derivative, its gradient may differ from eager's, with a NaN on one side: `logit` at and beyond 0
  and 1, `xlogy` of 0 and 0, and `logaddexp` of equal infinities. The same holds at a NaN or an infinity for `copysign`,
  `hardsigmoid`, `hardswish`, `logit`, `mish`, `nanmean`, `pow`, `xlogy` and norms of an order below 1.
- The gradients of the clamps, `fmax` and `fmin` at ties changed in torch 2.14, and follow the release in use. Beside a
  NaN, `fmax` and `fmin` give the gradient to the other operand; eager in 2.14 alone gives it to both.
- Random ops draw from Philox with PyTorch's seed and offset, so `torch.manual_seed` repeats them. The numbers have
  eager's distributions, but they are not eager's numbers.
- `var` and `std` give NaN for too few elements, as in eager, but without its warning.

## Small matrices

`det`, `inverse` and negative matrix powers fuse for matrices of up to 3 x 3, with any batch. PyTorch runs them for
larger ones. They are worked out from cofactors in float64, and are as accurate as eager's LU factorization. A float64
matrix with elements beyond about 1e100, or below 1e-100, overflows or underflows on the way.

A fused inverse does not check for singular matrices, as the host would have to wait for the device to do so. Where
eager raises `LinAlgError`, every element of that matrix's inverse is infinite or NaN, and the rest of the batch is
right. To keep the error, call `torch.linalg.inv_ex(matrix, check_errors=True)`, which PyTorch runs.

## How the table is tested

The campaign runs each row as a program of its own on PyTorch's OpInfo samples: in every dtype, with odd strides, with
extreme values and with inputs that eager refuses. `make test` runs a seeded slice of it. From `test/python`:

```sh
python -m op_campaign --jobs 16               # values, dtypes, strides, aliases and errors
python -m op_campaign --jobs 16 --gradients   # eager's gradients, gradcheck and gradgradcheck, in float64
```

`--samples N` takes N samples of each row and dtype, `--only REGEX` chooses rows, and `--seconds S` stops early. The
next two sections are its list of exceptions.
"""

SECTIONS = {
    "Compute": "Ops that make new tensors",
    "InPlace": "Ops that write in place",
    "View": "Ops that may return a view",
    "Random": "Random ops",
    "Host": "Ops that the host works out",
    "Library": "Ops that may be library steps",
}


def op_list(rows):
    overloads = defaultdict(list)
    for row in rows:
        name, _, overload = row.removeprefix("aten::").partition(".")
        overloads[name].append(overload or "default")
    items = [
        f"`{name}`" + (f" ({', '.join(kinds)})" if kinds != ["default"] else "") for name, kinds in overloads.items()
    ]
    return textwrap.fill(", ".join(items), 120, break_long_words=False) + "\n"


def exception_table(exemptions):
    def names(ops):
        return "any" if ops == ANY_OP else ", ".join(f"`{op}`" for op in ops.split())

    lines = [f"| {names(e.ops)} | {e.reason} |\n" for e in exemptions]
    return "| ops | when and why |\n|---|---|\n" + "".join(lines)


def text():
    parts = [
        INTRODUCTION,
        "## Calls that run unfused\n\nThey give eager's results, from eager's kernels.\n",
        exception_table(UNFUSED),
        "## Calls that differ from eager\n",
        exception_table(DIFFERENT),
    ]
    for section, title in SECTIONS.items():
        parts += [f"## {title}\n", op_list(name for name, kind in tsfuser._C.op_table() if kind == section)]
    return "\n".join(parts)


if __name__ == "__main__":
    PATH.write_text(text())
