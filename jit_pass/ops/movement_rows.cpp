#include <algorithm>

#include "jit_pass/builder/autocast.h"
#include "jit_pass/builder/in_place.h"
#include "jit_pass/ops/aliases.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/integer_rules.h"

namespace tsfuser {
namespace {

void cloneOp(Call& call) {
  const Operand x = call.tensor(0);
  call.giveLike(x.value(), x.dtype(), x, call.formatOr(1, c10::MemoryFormat::Preserve));
}

void copyOp(Call& call) {
  const Operand target = call.tensor(0);
  const Operand source = call.operand(1);
  const bool converts = source.isHost() || source.dtype() != target.dtype();
  TensorView* value = converts ? source.roundedAs(target.dtype()) : source.value();
  // A write through a view keeps the rest of its base, and with it the need for gradients.
  writeFirstArgument(call, target.isBase() ? withZeroGradient(call, value, target) : value);
  call.give(target);
}

// The form of `copy_` that leaves its first argument as it is.
void copiedOp(Call& call) {
  const Operand x = call.tensor(0);
  const Operand source = call.operand(1);
  TSFUSER_CHECK(sameSizes(broadcastSizes(x.sizes(), source.sizes()), x.sizes()), "the source has the wrong shape");
  const bool converts = source.isHost() || source.dtype() != x.dtype();
  call.giveLike(converts ? source.roundedAs(x.dtype()) : source.value(), x.dtype(), x);
}

// Argument 0, with argument 1 in place of the elements that `view` shows.
void giveReplaced(Call& call, const View& view) {
  const Operand x = call.tensor(0);
  const Operand source = call.tensor(1);
  TSFUSER_CHECK(sameSizes(source.sizes(), view.sizes), "the source does not have the shape of the part it replaces");
  TensorView* values = source.dtype() != x.dtype() ? source.roundedAs(x.dtype()) : source.value();
  call.giveLike(product(view.sizes) == 0 ? x.value() : replaceView(x.value(), view, values), x.dtype(), x);
}

void sliceScatterOp(Call& call) {
  const Indices sizes = call.tensor(0).sizes();
  const int axis = wrapAxis(call.integer(2), call.tensor(0).rank());
  const Index step = call.index(5);
  const auto [start, length] =
      sliceBounds(sizes[axis], call.isNone(3) ? 0 : call.index(3), call.isNone(4) ? sizes[axis] : call.index(4), step);
  giveReplaced(call, sliceView(sizes, axis, start, length, step));
}

void selectScatterOp(Call& call) {
  const Operand x = call.tensor(0);
  giveReplaced(call, selectView(x.sizes(), wrapAxis(call.integer(2), x.rank()), call.index(3)));
}

void diagonalScatterOp(Call& call) {
  const Operand x = call.tensor(0);
  giveReplaced(call, diagonalView(x.sizes(), wrapAxis(call.integer(3), x.rank()), wrapAxis(call.integer(4), x.rank()),
                                  call.index(2)));
}

void fillOp(Call& call) {
  const Operand x = call.tensor(0);
  const Operand value = call.size() > 1 ? call.operand(1) : call.number(0);
  TSFUSER_CHECK(value.rank() == 0, "a tensor is filled with a value of rank 0, not {}", value.rank());
  TensorView* filler = value.checkedAs(x.dtype());
  call.giveLike(call.isInPlace() && !x.isBase() ? filler : withZeroGradient(call, filler, x), x.dtype(), x);
}

void flipAxes(Call& call, const std::vector<int64_t>& dims) {
  const Operand x = call.tensor(0);
  std::vector<int> axes;
  axes.reserve(dims.size());
  for (const int64_t dim : dims) {
    axes.push_back(wrapAxis(dim, x.rank()));
  }
  call.giveLike(flip(x.value(), axes), x.dtype(), x);
}

void rollOp(Call& call) {
  const Operand x = call.tensor(0);
  const Indices shifts = call.indices(1);
  const std::vector<int64_t> dims = call.integers(2);
  TSFUSER_CHECK(shifts.size() == std::max<size_t>(dims.size(), 1), "{} shifts for {} axes", shifts.size(), dims.size());
  if (dims.empty()) {
    call.giveContiguous(reshape(roll(reshape(x.value(), {x.numel()}), 0, shifts[0]), x.sizes()), x.dtype());
    return;
  }
  TensorView* value = x.value();
  for (size_t k = 0; k < dims.size(); ++k) {
    value = roll(value, wrapAxis(dims[k], x.rank()), shifts[k]);
  }
  call.giveContiguous(value, x.dtype(), call.deviceOf(x).is_cpu() ? suggestedFormat(x) : c10::MemoryFormat::Contiguous);
}

void repeatOp(Call& call) {
  const Operand x = call.tensor(0);
  call.giveContiguous(repeat(x.value(), call.indices(1)), x.dtype());
}

void tileOp(Call& call) {
  const Operand x = call.tensor(0);
  Indices counts = call.indices(1);
  counts.insert(counts.begin(), std::max(x.sizes().size(), counts.size()) - counts.size(), 1);
  call.giveContiguous(repeat(x.value(), counts), x.dtype());
}

void repeatInterleaveOp(Call& call) {
  const Operand x = call.isNone(2) ? reshaped(call.tensor(0), {call.tensor(0).numel()}) : call.tensor(0);
  const int axis = call.isNone(2) ? 0 : wrapAxis(call.integer(2), x.rank());
  const Index count = settleSize(call.index(1));
  Indices spread = x.sizes();
  spread.insert(spread.begin() + axis + 1, count);
  Indices sizes = x.sizes();
  sizes[axis] = sizes[axis] * count;
  TSFUSER_CHECK(call.isNone(3) || holds(equal(call.index(3), sizes[axis])), "the output size is wrong");
  call.giveContiguous(reshape(expand(unsqueeze(x.value(), axis + 1), spread), sizes), x.dtype());
}

void padWith(Call& call, const Operand& fill) {
  Operand x = call.tensor(0);
  const Indices widths = call.indices(1);
  const std::optional<c10::Scalar> literal = fill.literal();
  const bool is_zero = literal && literal->toDouble() == 0 && !std::signbit(literal->toDouble());
  TensorView* value = pad(x.value(), widths, is_zero ? nullptr : fill.checkedAs(x.dtype()));
  if (std::any_of(widths.begin(), widths.end(), [](const Index& width) { return holds(width > 0); })) {
    TSFUSER_SUPPORT(product(value->sizes()) != 0, "the padded tensor is empty");
    call.giveContiguous(value, x.dtype(), suggestedFormat(x));
    return;
  }
  // No width is positive, so eager clones the part that is left, which keeps its order of strides.
  for (int k = 0; 2 * k < static_cast<int>(widths.size()); ++k) {
    x = narrowed(x, -1 - k, -widths[2 * k], value->sizes()[x.rank() - 1 - k]);
  }
  call.giveLike(x.value(), x.dtype(), x);
}

// Where the padding at `place` comes from, along an axis of `size` that starts at 0.
Index borrowedFrom(const std::string& mode, const Index& place, const Index& size) {
  if (mode == "circular") {
    return (place + size) % size;
  }
  return mode == "reflect" ? minOf(maxOf(place, -place), 2 * (size - 1) - place) : minOf(maxOf(place, 0), size - 1);
}

void padFromEdges(Call& call, const std::string& mode) {
  const Operand x = call.tensor(0);
  const Indices widths = call.indices(1);
  const int padded = static_cast<int>(widths.size() / 2);
  TSFUSER_CHECK(mode == "reflect" || mode == "replicate" || mode == "circular", "there is no such mode of padding");
  TSFUSER_CHECK(widths.size() % 2 == 0 && padded >= 1 && padded <= 3 && x.rank() > padded && x.rank() <= padded + 2,
                "{} widths cannot pad a tensor of rank {} in this mode", widths.size(), x.rank());
  TSFUSER_SUPPORT(call.isNone(3) && c10::isFloatingType(x.dtype()) && !x.isEmpty() &&
                      suggestedFormat(x) == c10::MemoryFormat::Contiguous,
                  "the tensor is empty, channels-last or not floating, or a value is given");
  TSFUSER_SUPPORT(isCuda(call, x) || !is16Bit(x.dtype()) || !isAutocastOn(c10::kCPU),
                  "autocast on the CPU widens some kinds of padding");
  Indices sizes = x.sizes();
  for (size_t k = 0; k < widths.size(); ++k) {
    const size_t axis = sizes.size() - 1 - k / 2;
    const Index widest = x.sizes()[axis] - (mode == "reflect" ? 1 : 0);
    TSFUSER_SUPPORT(holds(widths[k] >= 0), "a width is negative");
    TSFUSER_CHECK(mode == "replicate" || holds(widths[k] <= widest), "the padding is wider than axis {}", axis);
    sizes[axis] = settleSize(sizes[axis] + widths[k]);
  }
  const IndexMap map(FusionGuard::current().indices(), sizes, [&](Indices at) {
    for (size_t k = 0; k < widths.size(); k += 2) {
      const size_t axis = sizes.size() - 1 - k / 2;
      at[axis] = borrowedFrom(mode, at[axis] - widths[k], x.sizes()[axis]);
    }
    return Mapped{at};
  });
  call.giveContiguous(read(x.value(), sizes, map, std::nullopt), x.dtype());
}

void padOp(Call& call) {
  if (const std::string mode = call.text(2); mode != "constant") {
    padFromEdges(call, mode);
  } else {
    padWith(call, call.isNone(3) ? call.number(0) : call.operand(3));
  }
}

template <TensorView* (*Keep)(TensorView*, const Index&)>
void triangleOp(Call& call) {
  const Operand x = call.tensor(0);
  call.giveContiguous(Keep(x.value(), call.index(1)), x.dtype());
}

}  // namespace

void addMovementRows(OpRows& rows) {
  addRow(rows, {"aten::clone", OpKind::Compute, cloneOp}).with(&OpRow::on_integers, integer_rules::kSame);
  const OpRows own = {
      {"aten::copy_", OpKind::InPlace, copyOp},
      {"aten::copy_.Tensor", OpKind::InPlace, copyOp},
      {"aten::copy", OpKind::Compute, copiedOp},
      {"aten::slice_scatter", OpKind::Compute, sliceScatterOp},
      {"aten::select_scatter", OpKind::Compute, selectScatterOp},
      {"aten::diagonal_scatter", OpKind::Compute, diagonalScatterOp},
      {"aten::fill.Scalar", OpKind::Compute, fillOp},
      {"aten::fill.Tensor", OpKind::Compute, fillOp},
      {"aten::zero", OpKind::Compute, fillOp},
      {"aten::flip", OpKind::Compute, [](Call& call) { flipAxes(call, call.integers(1)); }},
      {"aten::flipud", OpKind::Compute, [](Call& call) { flipAxes(call, {0}); }},
      {"aten::fliplr", OpKind::Compute, [](Call& call) { flipAxes(call, {1}); }},
      {"aten::roll", OpKind::Compute, rollOp},
      {"aten::repeat", OpKind::Compute, repeatOp},
      {"aten::tile", OpKind::Compute, tileOp},
      {"aten::repeat_interleave.self_int", OpKind::Compute, repeatInterleaveOp},
      {"aten::constant_pad_nd", OpKind::Compute, [](Call& call) { padWith(call, call.operand(2)); }},
      {"aten::pad", OpKind::Compute, padOp},
      {"aten::tril", OpKind::Compute, triangleOp<tril>},
      {"aten::triu", OpKind::Compute, triangleOp<triu>},
  };
  rows.insert(rows.end(), own.begin(), own.end());
}

}  // namespace tsfuser
