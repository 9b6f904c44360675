#include "fuser/ops/resampling.h"

#include <numeric>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

// The parameter of Keys' cubic kernel that PyTorch uses.
constexpr double kCubicSlope = -0.75;

Term addProduct(TensorView* total, const Term& a, const Term& b) {
  return total == nullptr ? a * b : applyPromoted(Op::Fma, {a, b, total});
}

bool isNearest(Interpolation mode) {
  return mode == Interpolation::Nearest || mode == Interpolation::NearestExact;
}

// An expand and a reshape, so that the gradient is a reduction.
TensorView* repeatEach(TensorView* x, int axis, int64_t count) {
  Indices spread = x->sizes();
  spread.insert(spread.begin() + axis + 1, count);
  Indices sizes = x->sizes();
  sizes[axis] = sizes[axis] * count;
  return reshape(expand(unsqueeze(x, axis + 1), spread), sizes);
}

// Where each element of the result lies along an axis of `size`.
Term sourcePositions(const Index& size, const Resizing& resizing, DataType dtype) {
  const auto ratio = [&](const Index& a, const Index& b) { return indexValue(a, dtype) / indexValue(b, dtype); };
  const Term place = cast(iota(
                              {resizing.length}, [](const Indices& at) { return at[0]; }, DataType::Int32),
                          dtype);
  if (resizing.aligns_corners) {
    return place * ratio(size - 1, maxOf(resizing.length - 1, 1));
  }
  const Term step = resizing.factor ? convert(1 / *resizing.factor, dtype) : ratio(size, resizing.length);
  if (resizing.mode == Interpolation::Nearest) {
    return place * step;
  }
  const Term centre = (place + 0.5) * step;
  return resizing.mode == Interpolation::NearestExact ? centre : centre - 0.5;
}

// By how much `resizing` enlarges an axis of `size`, if that is a power of two and it does not align the corners. Each
// position is then exact, so integers can say between which elements it lies.
std::optional<int64_t> exactFactor(const Index& size, const Resizing& resizing) {
  const int64_t count = resizing.length.hint() / size.hint();
  const auto factor = static_cast<double>(count);
  const bool is_exact = !resizing.aligns_corners && count > 1 && (count & (count - 1)) == 0 &&
                        resizing.factor.value_or(factor) == factor && resizing.length == size * count;
  return is_exact ? std::optional(count) : std::nullopt;
}

// For each position of an axis that is enlarged by `factor`, the element `offset` past the one before it.
TensorView* readNeighbour(TensorView* x, int axis, int64_t factor, int64_t offset, bool starts_inside) {
  const Index size = x->sizes()[axis];
  Indices sizes = x->sizes();
  sizes[axis] = size * factor;
  const auto source = [&](Indices at) {
    const Index before = (at[axis] - factor / 2) / factor;
    at[axis] = minOf(maxOf((starts_inside ? maxOf(before, 0) : before) + offset, 0), size - 1);
    return Mapped{at};
  };
  return read(x, sizes, mapOver(sizes, source), std::nullopt);
}

// The weights of the four elements around a point that lies `fraction` past the second.
Terms cubicWeights(const Term& fraction) {
  const auto near = [](const Term& d) { return ((kCubicSlope + 2) * d - (kCubicSlope + 3)) * d * d + 1; };
  const auto far = [](const Term& d) { return (((d - 5) * d + 8) * d - 4) * kCubicSlope; };
  return {far(fraction + 1), near(fraction), near(1 - fraction), far(2 - fraction)};
}

// From a grid's number to a position along an axis of `size`. One that misses the image becomes -2, which is finite and
// has no neighbour inside.
Term gridPosition(const Term& number, const Index& size, const GridSampling& sampling) {
  const Term length = indexValue(size, number.dtype());
  const Term last = indexValue(size - 1, number.dtype());
  Term position = sampling.aligns_corners ? (number + 1) * 0.5 * last : ((number + 1) * length - 1) * 0.5;
  if (sampling.outside == Outside::Zeros) {
    return where((position > -2) & (position < length), position, -2);
  }
  if (sampling.outside == Outside::Reflection && size != 1) {
    const double mirror = sampling.aligns_corners ? 0 : -0.5;
    const Term span = sampling.aligns_corners ? last : length;
    const Term phase = fmod(abs(position - mirror), span * 2);
    position = where(phase < span, phase, span * 2 - phase) + mirror;
  }
  return where(position > 0, where(position < last, position, last), 0);
}

// Views `x` with `sizes` in place of its last three axes, reorders those, and joins them into `joined`.
TensorView* regroupImage(TensorView* x, const Indices& sizes, const std::vector<int>& order, const Indices& joined) {
  const int batch = x->rank() - 3;
  const auto inBatch = [&](const Indices& own) {
    Indices all = x->sizes();
    all.resize(batch);
    all.insert(all.end(), own.begin(), own.end());
    return all;
  };
  std::vector<int> axes(batch);
  std::iota(axes.begin(), axes.end(), 0);
  for (const int axis : order) {
    axes.push_back(batch + axis);
  }
  return reshape(permute(reshape(x, inBatch(sizes)), axes), inBatch(joined));
}

}  // namespace

bool onlyRepeats(const Index& size, const Resizing& resizing) {
  const int64_t count = resizing.length.hint() / size.hint();
  const auto factor = static_cast<double>(count);
  if (resizing.length.hint() % size.hint() != 0 || resizing.factor.value_or(factor) != factor ||
      (count != 1 && !isNearest(resizing.mode))) {
    return false;
  }
  // Positions are Floats. Where the step is rounded down, some fall just short of the element that they should reach.
  return static_cast<float>(1 / factor) * factor >= 1 && holds(equal(resizing.length, size * count));
}

TensorView* resize(TensorView* x, int axis, const Resizing& resizing) {
  const Index size = x->sizes()[axis];
  if (onlyRepeats(size, resizing)) {
    return repeatEach(x, axis, resizing.length.hint() / size.hint());
  }
  const bool is_nearest = isNearest(resizing.mode);
  const Term last = indexValue(size - 1, DataType::Int32);
  const Term position = sourcePositions(size, resizing, is_nearest ? DataType::Float : x->dtype());
  if (is_nearest) {
    return indexSelect(x, axis, minimum(convert(position, DataType::Int32), last));
  }

  const bool is_cubic = resizing.mode == Interpolation::Cubic;
  const Term inside = is_cubic ? position : maximum(position, 0);
  const Term whole = floor(inside);
  const Term fraction = inside - whole;
  const std::optional<int64_t> factor = exactFactor(size, resizing);
  std::vector<bool> other_axes(x->rank(), true);
  other_axes[axis] = false;
  TensorView* total = nullptr;
  int64_t offset = is_cubic ? -1 : 0;
  for (const Term& weight : is_cubic ? cubicWeights(fraction) : Terms{1 - fraction, fraction}) {
    TensorView* neighbour = factor ? readNeighbour(x, axis, *factor, offset, !is_cubic)
                                   : indexSelect(x, axis, clamp(convert(whole, DataType::Int32) + offset, 0, last));
    total = addProduct(total, neighbour, broadcast(weight, other_axes));
    ++offset;
  }
  return total;
}

TensorView* sampleGrid(TensorView* image, TensorView* grid, const GridSampling& sampling) {
  constexpr int kFirstAxis = 2;
  constexpr int kMargin = 2;  // a lookup is never negative, so it counts from this far before the image
  const Indices source = image->sizes();
  const int axes = image->rank() - kFirstAxis;
  Indices sizes = grid->sizes();
  sizes.pop_back();
  sizes.insert(sizes.begin() + 1, source[1]);

  Tensors lookups;
  Indices extents;
  Terms fractions;
  for (int k = 0; k < axes; ++k) {
    const Index& size = source[kFirstAxis + k];
    const Term position = gridPosition(unsqueeze(select(grid, -1, axes - 1 - k), 1), size, sampling);
    const Term whole = sampling.is_nearest ? round(position) : floor(position);
    extents.push_back(size + kMargin + 1);
    lookups.push_back(checkIndex(convert(whole, DataType::Int32) + kMargin, extents.back()));
    fractions.push_back(position - detach(whole));
  }
  // Each bit of `corner` says whether it is the further neighbour along one axis.
  const auto isFurther = [&](int corner, int axis) { return (corner >> (axes - 1 - axis)) & 1; };
  const auto pixelsAt = [&](int corner) {
    const auto map = [&](const Indices& at) {
      Mapped mapped{{at[0], at[1]}};
      for (int k = 0; k < axes; ++k) {
        const Index position = at[sizes.size() + k] - kMargin + isFurther(corner, k);
        mapped.coordinates.push_back(position);
        mapped.predicate = allOf({mapped.predicate, position >= 0, position < source[kFirstAxis + k]});
      }
      return mapped;
    };
    return gatherRead(image, sizes, IndexMap(FusionGuard::current().indices(), sizes, map, extents), lookups);
  };
  if (sampling.is_nearest) {
    return pixelsAt(0);
  }
  TensorView* total = nullptr;
  for (int corner = 0; corner < 1 << axes; ++corner) {
    const auto share = [&](int k) { return isFurther(corner, k) != 0 ? fractions[k] : 1 - fractions[k]; };
    Term weight = share(0);
    for (int k = 1; k < axes; ++k) {
      weight = weight * share(k);
    }
    total = addProduct(total, pixelsAt(corner), weight);
  }
  return total;
}

TensorView* channelsToPixels(TensorView* x, int64_t factor) {
  const Indices sizes = x->sizes();
  const Index channels = sizes.end()[-3] / factor / factor;
  const Index& height = sizes.end()[-2];
  const Index& width = sizes.back();
  return regroupImage(x, {channels, factor, factor, height, width}, {0, 3, 1, 4, 2},
                      {channels, height * factor, width * factor});
}

TensorView* pixelsToChannels(TensorView* x, int64_t factor) {
  const Indices sizes = x->sizes();
  const Index& channels = sizes.end()[-3];
  const Index height = sizes.end()[-2] / factor;
  const Index width = sizes.back() / factor;
  return regroupImage(x, {channels, height, factor, width, factor}, {0, 2, 4, 1, 3},
                      {channels * factor * factor, height, width});
}

}  // namespace tsfuser
