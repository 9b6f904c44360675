// Interpolation, grid_sample and the pixel shuffles.

#include <algorithm>
#include <cmath>

#include "fuser/cost/windows.h"
#include "fuser/ops/resampling.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/image_ops.h"

namespace tsfuser {
namespace {

constexpr int kFirstSpatialAxis = 2;

// The scale factor of a spatial axis. The schemas end with either a list of them, or one for each axis.
std::optional<double> factorOf(const Call& call, int axis) {
  const bool has_list = findArgument(call, "scale_factors").has_value();
  const size_t k = call.size() - (has_list ? 1 : call.tensor(0).rank() - axis);
  if (call.isNone(k)) {
    return std::nullopt;
  }
  const c10::IValue given = call.pinned(k);
  const double factor = has_list ? given.toDoubleVector().at(axis - kFirstSpatialAxis) : given.toDouble();
  return factor > 0 ? std::optional(factor) : std::nullopt;
}

// The product rounded down, if whole numbers can work it out for every size.
std::optional<Index> scaledSize(const Index& size, double factor) {
  constexpr int64_t kFinestPart = 1024;
  for (int64_t parts = 1; parts <= kFinestPart; parts *= 2) {
    if (const double whole = factor * static_cast<double>(parts); whole == std::floor(whole)) {
      return size * static_cast<int64_t>(whole) / parts;
    }
  }
  return std::nullopt;
}

// Nullopt where the op is left to a library step.
std::optional<Resizing> resizingAlong(const Call& call, const EagerResults& eager, Interpolation mode, int axis) {
  const Index size = call.tensor(0).size(axis);
  const std::optional<double> factor = factorOf(call, axis);
  const std::optional<Index> length = !call.isNone(1)     ? call.indices(1).at(axis - kFirstSpatialAxis)
                                      : size.isConstant() ? eager.size(axis)
                                                          : scaledSize(size, factor.value());
  if (!length || !holds(maxOf(size, *length) < kLongestResampledAxis)) {
    return std::nullopt;
  }
  // Some of eager's kernels ignore the factor where the length stays or doubles, and others do not.
  for (const int times : {1, 2}) {
    if (factor && *factor != times && holds(equal(*length, size * times))) {
      return std::nullopt;
    }
  }
  const std::optional<size_t> aligns = findArgument(call, "align_corners");
  return Resizing{mode, aligns && call.flag(*aligns), settleSize(*length), factor};
}

// One axis at a time, from the last, which is the order of eager's sums.
void buildInterpolation(Call& call, Interpolation mode) {
  if (!hasFloatImages(call)) {
    return giveStepOverBatch(call);
  }
  const EagerResults eager(call);
  const Operand x = call.tensor(0);
  TensorView* value = x.as(eager.dtype());
  const bool may_gather = cost::isWorthScattering(x.size(1), x.strides()[1] == 1) || !call.tracksGradientsOf({value});
  for (int axis = value->rank() - 1; axis >= kFirstSpatialAxis; --axis) {
    const std::optional<Resizing> resizing = resizingAlong(call, eager, mode, axis);
    if (!resizing || !(may_gather || onlyRepeats(x.size(axis), *resizing))) {
      return giveStepOverBatch(call);
    }
    value = resize(value, axis, *resizing);
  }
  eager.give(value);
}

void buildGridSampler(Call& call) {
  constexpr int64_t kLinear = 0;
  constexpr int64_t kNearest = 1;
  const Operand image = call.tensor(0);
  const Operand grid = call.tensor(1);
  const int64_t mode = call.integer(2);
  const int64_t outside = call.integer(3);
  const auto is_short = [](const Index& size) { return holds(size < kLongestResampledAxis); };
  if (!hasFloatImages(call) || image.rank() <= kFirstSpatialAxis || !cost::isWorthGathering(image.size(1)) ||
      (mode != kLinear && mode != kNearest) || outside < 0 || outside > static_cast<int>(Outside::Reflection) ||
      !std::all_of(image.sizes().begin() + kFirstSpatialAxis, image.sizes().end(), is_short)) {
    return giveStepOverBatch(call);
  }
  const EagerResults eager(call);
  specialize(grid.size(-1));
  TSFUSER_CHECK(holds(equal(image.size(0), grid.size(0))), "the image and the grid differ in their batches");
  // A place decides which pixels are read, so it has just the digits that it has in eager.
  TensorView* places = grid.roundedAs(eager.dtype());
  Term result =
      sampleGrid(image.as(eager.dtype()), places, {mode == kNearest, static_cast<Outside>(outside), call.flag(4)});
  if (mode == kNearest && call.tracksGradientsOf({places})) {  // eager gives the grid a gradient of zeros
    result = where(true, result, sign(unsqueeze(select(places, -1, 0), 1)));
  }
  eager.give(result);
}

template <TensorView* (*Shuffle)(TensorView*, int64_t)>
void buildPixelShuffle(Call& call) {
  const EagerResults eager(call);
  eager.give(Shuffle(call.tensor(0).value(), call.integer(1)));
}

}  // namespace

void addResamplingRows(OpRows& rows) {
  const auto addInterpolations = [&](Schemas names, Interpolation mode) {
    for (const std::string name : names) {
      for (const std::string& schema : {name, name + ".vec"}) {
        rows.push_back({schema, OpKind::Library, [=](Call& call) { buildInterpolation(call, mode); }});
      }
    }
  };
  addInterpolations({"aten::upsample_nearest1d", "aten::upsample_nearest2d", "aten::upsample_nearest3d"},
                    Interpolation::Nearest);
  addInterpolations(
      {"aten::_upsample_nearest_exact1d", "aten::_upsample_nearest_exact2d", "aten::_upsample_nearest_exact3d"},
      Interpolation::NearestExact);
  addInterpolations({"aten::upsample_linear1d", "aten::upsample_bilinear2d", "aten::upsample_trilinear3d"},
                    Interpolation::Linear);
  addInterpolations({"aten::upsample_bicubic2d"}, Interpolation::Cubic);
  for (const char* schema : {"aten::grid_sampler", "aten::grid_sampler_2d", "aten::grid_sampler_3d"}) {
    addRow(rows, {schema, OpKind::Library, buildGridSampler}).with(&OpRow::autocast_type, AutocastType::Widest);
  }
  addRow(rows, {"aten::pixel_shuffle", OpKind::Compute, buildPixelShuffle<channelsToPixels>});
  addRow(rows, {"aten::pixel_unshuffle", OpKind::Compute, buildPixelShuffle<pixelsToChannels>});
}

}  // namespace tsfuser
