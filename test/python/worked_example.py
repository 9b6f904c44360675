"""Writes docs/worked-example.md from what the compiler prints. From test/python: python worked_example.py"""

import inspect
import re

import torch
from support import ROOT, run_python

import tsfuser

PATH = ROOT / "docs" / "worked-example.md"


def centre(x, weight):
    y = x[:, 1:] * weight
    return y - y.mean(1, keepdim=True)


def run_example():
    fused = tsfuser.optimize(torch.jit.script(centre))
    x, weight = torch.randn(100, 33), torch.randn(32)
    torch.testing.assert_close(fused(x, weight), centre(x, weight))
    # The group's text follows two lines of header. The comments that end it have this file's path.
    print(fused.graph.findNode("prim::Constant").s("value").split("\n", 2)[2].partition("# source:")[0])


PAGE = """\
# A worked example

This page follows one small function through the compiler. The [architecture](architecture.md) names the steps, and has
a glossary. The listings are what the compiler prints for an H100, and a test keeps them current:
`python worked_example.py` in `test/python` writes this page.

```python
{script}
```

The function is scripted, passed to `tsfuser.optimize`, and called with an `x` of size `[100, 33]` and a `weight` of
size `[32]`. To see the last four listings for a program of your own, set
`TSFUSER_DUMP=fusion_ir,kernel_graph,cuda_kernel`.

## 1. The group

[The graph pass](graph-pass.md) finds that every op can be fused, and moves them all into one group. The group is
TorchScript IR, and knows nothing of sizes or dtypes. Printing the optimized function's `.graph` shows it as a string.

```
{group}
```

The last two lines say whether each input and result may be written after the call. That matters only for choosing
[what forward saves](training.md#what-forward-saves), and this call needs no gradients.

## 2. The Fusion as it is built

At the first call, [the builder](builder.md) runs the group's ops on symbolic tensors. Each op becomes a few primitives.

```
{built}
```

- A line gives a tensor's name, type and axes, and then its definition. `i{{32}}` is an iteration axis of size 32, `r`
  marks a reduction, and `b` a broadcast.
- The outermost size of each input is a symbol, `n0` or `n1`, so that other batch sizes can use the same kernel. The
  other sizes are [constants until they change](plans.md#constants-and-symbols). The product needs `n1` to be 32, and
  that has been recorded as a guard.
- The first slice takes everything, and has left no trace. The second is a `read`, whose map adds 1 to the column.
- `mean` has become a sum and a division. The `copy` at the end gives the result its memory and its strides.

## 3. The KernelGraph

[The segmenter](segmenting.md) asks for one element of the output, and follows that demand back to the inputs. The sum
gives one value for each row of the output, so the same kernel can compute it, and nothing else needs to be stored.

```
{graph}
```

- The first line is the iteration space: `n0` rows of 32 points. Each further line is one scalar at one of those points.
- The slice, the broadcasts and the copy are gone. All that is left of the slice is the `1 +` in the first address.
- The product is needed both by the sum and after it, and is one node.

## 4. The scheduled Fusion

The sum is used along the row that it reduces, and the row is short, so [the scheduler](generating-kernels.md) keeps it
in registers. `explain` calls that `inner_persistent`. The scheduler makes a new Fusion, with a tensor for each node,
and splits its two axes into eight loops.

```
{scheduled}
```

- Addresses have been worked out already, so each buffer, the output's too, is an input with one endless axis. The
  tensors are numbered afresh.
- The first two loops cover the rows: a block (`BIDx`) takes 32 of them, one for each `TIDy`.
- Four threads (`TIDx`) share a row, and each takes two (`Unroll`) vectors of four elements (`Vectorize`). The loops of
  size 1 would serve for longer rows, or for several rows in each thread.
- `at 2` says that a tensor shares its first two loops with its consumers. So a thread holds its own eight elements of
  it.

## 5. The CUDA source

The [lowering](generating-kernels.md#lowering) makes loops, buffers, indices and predicates of that. The names of the
tensors are those of the scheduled Fusion.

```cpp
{source}
```

- `n0` is a parameter. The last block may have rows beyond it, so the accesses to `x` and to the result are predicated.
  The arithmetic is not.
- The rows of `x` are 33 elements apart, and so are not aligned: they are loaded element by element. The weight and the
  result move as 16-byte vectors.
- Two shuffles give the sum to all four threads of a row. The products wait in registers meanwhile, so `x` is read only
  once.
"""


def text():
    # The emulator is the same device on every machine.
    variables = {"TSFUSER_EMULATE": 1, "TSFUSER_EMULATOR": None, "TSFUSER_DUMP": "fusion_ir,kernel_graph,cuda_kernel"}
    printed = run_python("-c", "import worked_example; worked_example.run_example()", **variables).stdout
    listings = re.split(r"\n\n+(?=input t0 |kernel over |#include |graph\()", printed.strip())
    names = "built", "graph", "scheduled", "source", "group"
    return PAGE.format(script=inspect.getsource(centre).strip(), **dict(zip(names, listings, strict=True)))


if __name__ == "__main__":
    PATH.write_text(text())
