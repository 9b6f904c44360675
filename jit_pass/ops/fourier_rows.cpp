// The Fourier transforms. Generated code cuts, pads, frames and converts the operand of each one's library step.

#include <algorithm>

#include "jit_pass/ops/aliases.h"
#include "jit_pass/ops/complex_parts.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/fourier_step.h"
#include "jit_pass/ops/library_call.h"

namespace tsfuser {
namespace {

using Kind = FourierTransform::Kind;
using Scale = FourierTransform::Scale;

Operand signalOf(const Call& call) {
  Operand x = libraryOperand(call, 0);
  TSFUSER_CHECK(x.rank() > 0, "the tensor has no axis to transform");
  TSFUSER_SUPPORT(x.isComplex() || x.dtype() == c10::kFloat || x.dtype() == c10::kDouble,
                  "the tensor is not of float32, float64 or a complex type");
  return x;
}

// `x`, cut or filled with zeros to `sizes`.
Operand resized(Operand x, const Indices& sizes) {
  Indices widths(x.isComplex() ? 2 : 0, 0);
  bool grows = false;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (holds(sizes[axis] < x.size(axis))) {
      x = narrowed(x, axis, 0, sizes[axis]);
    }
    const bool is_short = holds(sizes[axis] > x.size(axis));
    widths.insert(widths.end(), {0, is_short ? sizes[axis] - x.size(axis) : 0});
    grows = grows || is_short;
  }
  if (!grows) {
    return x;
  }
  const Indices strides = formatStrides(sizes, suggestedFormat(x));
  return x.isComplex() ? freshComplex(pad(pairsOf(x), widths), strides)
                       : Operand::fresh(pad(x.value(), widths), x.dtype(), strides);
}

Scale scaleOf(const Call& call, bool is_forward) {
  const std::string norm = call.isNone(3) ? "backward" : call.text(3);
  TSFUSER_CHECK(norm == "backward" || norm == "forward" || norm == "ortho", "there is no such norm");
  return norm == "ortho" ? Scale::RootOfCount : (norm == "forward") == is_forward ? Scale::Count : Scale::One;
}

// Arguments 1 and 2 are lengths and axes, as lists or as single numbers.
std::vector<int64_t> axesOf(const Call& call, int rank) {
  std::vector<int64_t> axes = call.integers(2);
  if (call.isNone(2)) {
    const int count = call.isNone(1) ? rank : static_cast<int>(call.indices(1).size());
    for (int axis = -count; axis < 0; ++axis) {
      axes.push_back(axis);
    }
  }
  TSFUSER_SUPPORT(!axes.empty(), "no axis is transformed");
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    *axis = wrapAxis(*axis, rank);
    TSFUSER_CHECK(std::find(axes.begin(), axis, *axis) == axis, "axis {} is named twice", *axis);
  }
  return axes;
}

void buildTransform(Call& call, Kind kind, bool is_forward) {
  Operand x = signalOf(call);
  TSFUSER_CHECK(kind != Kind::RealToComplex || !x.isComplex(), "the tensor is complex");
  FourierTransform transform{kind, axesOf(call, x.rank()), scaleOf(call, is_forward), is_forward,
                             kind != Kind::ComplexToComplex};
  const bool has_one_axis = !call.isNone(2) && !call.argument(2).isList();

  Indices sizes = x.sizes();
  Index& last = sizes[transform.axes.back()];
  last = kind == Kind::ComplexToReal ? 2 * (last - 1) : last;
  const Indices lengths = call.isNone(1) ? Indices() : call.indices(1);
  TSFUSER_CHECK(call.isNone(1) || lengths.size() == transform.axes.size(), "the lengths do not match the axes");
  for (size_t k = 0; k < lengths.size(); ++k) {
    if (has_one_axis || !holds(equal(lengths[k], -1))) {
      sizes[transform.axes[k]] = lengths[k];
    }
  }
  for (Index& size : sizes) {
    TSFUSER_CHECK(holds(size > 0), "a length is not positive");
    size = settleSize(size);
  }
  if (kind == Kind::ComplexToReal) {
    transform.is_odd = holds(equal(last % 2, 1));
    last = settleSize(last / 2 + 1);
  }

  // Along one axis, the transform of real numbers is a cheaper one. The other direction gives its conjugate.
  const bool stays_real = !x.isComplex() && kind == Kind::ComplexToComplex && has_one_axis;
  if (stays_real) {
    transform.kind = Kind::RealToComplex;
  } else if (!x.isComplex() && kind != Kind::RealToComplex) {
    x = freshComplex(pairUp(x.value(), 0, x.sizes()), likeStrides(x));
  }
  const Operand result = applyTransform(transform, resized(x, sizes), call.deviceOf(x));
  call.give(stays_real && !is_forward ? aliased(result.reals()).asComplex(/*is_conjugate=*/true) : result);
}

// The signal's overlapping frames, along a new last axis.
Operand framed(const Operand& signal, const Index& length, const Index& hop) {
  View view;
  view.sizes = {signal.size(0), settleSize((signal.size(1) - length) / hop + 1), length};
  view.map = mapOver(view.sizes, [&](const Indices& at) { return Mapped{{at[0], at[1] * hop + at[2]}}; });
  const Indices& strides = signal.strides();
  return signal.viewed(std::move(view), {strides[0], hop * strides[1], strides[1]}, signal.offset());
}

// Arguments: the signal; the lengths of a frame, a hop and the window; the window; and flags.
void buildShortTimeTransform(Call& call) {
  const Operand x = signalOf(call);
  TSFUSER_CHECK(x.rank() <= 2, "the signal has too many axes");
  const std::optional<size_t> aligns = findArgument(call, "align_to_window");
  TSFUSER_SUPPORT(!x.isComplex() && !call.isNone(4) && call.tensor(4).dtype() == x.dtype() && !call.isNone(7) &&
                      call.flag(7) && (!aligns || call.isNone(*aligns)),
                  "it fuses only from a real signal and a window of its type to a complex result");
  const Operand window = call.tensor(4);
  const int64_t length = call.integer(1);
  const int64_t hop = call.isNone(2) ? length / 4 : call.integer(2);
  const int64_t width = call.isNone(3) ? length : call.integer(3);
  TSFUSER_CHECK(hop > 0 && width > 0 && width <= length && holds(x.size(-1) >= length) && window.rank() == 1 &&
                    holds(equal(window.size(0), width)),
                "the lengths do not fit the signal and the window");

  const Operand frames = framed(withRankOf(x, 2), length, hop);
  const int64_t before = (length - width) / 2;
  const Term weighted = mul(frames.value(), pad(window.value(), {before, length - width - before}));
  const FourierTransform transform{Kind::RealToComplex,
                                   {2},
                                   call.flag(5) ? Scale::RootOfCount : Scale::One,
                                   /*is_forward=*/true,
                                   /*is_halved=*/call.isNone(6) || call.flag(6)};
  const Indices strides = iteratorStrides(frames.sizes(), {frames.strides(), {0, 0, 1}});
  const Operand spectra = applyTransform(transform, Operand::fresh(weighted, x.dtype(), strides), call.deviceOf(x));
  const Operand result = squeezed(permuted(spectra, {0, 2, 1}), x.rank() == 1 ? std::vector{0} : std::vector<int>());
  call.give(copied(result, result.strides()));
}

}  // namespace

void addFourierRows(OpRows& rows) {
  const auto add = [&](const std::string& schema, const Build& build) {
    addRow(rows, {schema, OpKind::Library, build});
    rows.back().build_complex = build;
  };
  const auto addFamily = [&](const std::string& name, Kind kind, bool is_forward) {
    for (const char* axes : {"", "2", "n"}) {
      add("aten::fft_" + name + axes, [=](Call& call) { buildTransform(call, kind, is_forward); });
    }
  };
  addFamily("fft", Kind::ComplexToComplex, /*is_forward=*/true);
  addFamily("ifft", Kind::ComplexToComplex, /*is_forward=*/false);
  addFamily("rfft", Kind::RealToComplex, /*is_forward=*/true);
  addFamily("irfft", Kind::ComplexToReal, /*is_forward=*/false);
  add("aten::stft", buildShortTimeTransform);
}

}  // namespace tsfuser
