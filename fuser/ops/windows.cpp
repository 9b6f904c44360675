#include "fuser/ops/windows.h"

#include <algorithm>
#include <limits>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The windows of one axis of `size`.
struct Axis : Window {
  Index start(const Index& place) const { return is_adaptive ? place * size / places : place * stride - padding; }
  Index end(const Index& place) const {
    return is_adaptive ? ceilDiv((place + 1) * size, places) : start(place) + (taps - 1) * dilation + 1;
  }

  // Whether a tap lies in its window, and not in the padding. Only the taps near a window's ends are tested.
  Index has(const Index& place, int64_t tap) const {
    const Index position = start(place) + tap * dilation;
    if (is_adaptive) {
      return tap < size.constant() / places.constant() ? 1 : position < end(place);
    }
    return allOf(
        {tap * dilation < padding ? position >= 0 : 1, (taps - 1 - tap) * dilation < overhang ? position < size : 1});
  }

  // The place of the window whose `tap` is at `position`, and whether there is one.
  std::pair<Index, Index> placeOf(const Index& position, int64_t tap) const {
    const Index from_first = position - tap * dilation + padding;
    const Index place = is_adaptive ? ceilDiv(from_first * places, size) : from_first / stride;
    const Index is_hit =
        is_adaptive ? allOf({equal(start(place), from_first), position < end(place)}) : equal(from_first % stride, 0);
    return {place, allOf({from_first >= 0, place < places, is_hit})};
  }

  Index size;
};

// The taps of the windows over a tensor of `source` sizes, numbered in row-major order.
class Taps {
 public:
  Taps(const Indices& source, const Windows& windows)
      : source_(source), sizes_(source), first_(source.size() - windows.size()) {
    for (size_t k = 0; k < windows.size(); ++k) {
      axes_.push_back({windows[k], source[first_ + k]});
      sizes_[first_ + k] = windows[k].places;
      shape_.emplace_back(windows[k].taps);
    }
  }

  int64_t count() const { return product(shape_).constant(); }

  // The elements of `x` at one tap of each window, or zeros in the padding.
  Term of(TensorView* x, int64_t tap) const {
    const auto inverse = [&](const Indices& at) {
      Mapped mapped{at};
      for (size_t k = 0; k < axes_.size(); ++k) {
        const auto [place, exists] = axes_[k].placeOf(at[first_ + k], along(k, tap));
        mapped.coordinates[first_ + k] = place;
        mapped.predicate = allOf({mapped.predicate, exists});
      }
      return mapped;
    };
    return read(x, sizes_, mapOver(sizes_, [&](const Indices& at) { return locate(at, tap); }),
                mapOver(source_, inverse));
  }

  Term isInside(int64_t tap) const {
    return positionMask(sizes_, [&](const Indices& at) { return locate(at, tap).predicate; });
  }

  // The row-major position of each window's first tap, and how far from that another tap is.
  Term firstPosition() const {
    return overPlaces(DataType::Int64, [&](const Indices& at) { return flattened(locate(at, 0).coordinates); });
  }
  Index distanceOf(int64_t tap) const {
    Indices offsets(source_.size(), 0);
    for (size_t k = 0; k < axes_.size(); ++k) {
      offsets[first_ + k] = along(k, tap) * axes_[k].dilation;
    }
    return flattened(offsets);
  }

  Term elementCount(bool counts_padding) const {
    return overPlaces(DataType::Int32, [&](const Indices& at) {
      Index count = 1;
      for (size_t k = 0; k < axes_.size(); ++k) {
        const Axis& axis = axes_[k];
        const int64_t margin = counts_padding ? axis.padding : 0;
        const Index start = axis.start(at[first_ + k]);
        const Index end = axis.end(at[first_ + k]);
        count = count * ((axis.overhang > margin ? minOf(end, axis.size + margin) : end) -
                         (axis.padding > margin ? maxOf(start, 0) : start));
      }
      return count;
    });
  }

 private:
  int64_t along(size_t axis, int64_t tap) const { return unflattenPosition(tap, shape_)[axis].constant(); }

  Mapped locate(const Indices& at, int64_t tap) const {
    Mapped mapped{at};
    for (size_t k = 0; k < axes_.size(); ++k) {
      mapped.coordinates[first_ + k] = axes_[k].start(at[first_ + k]) + along(k, tap) * axes_[k].dilation;
      mapped.predicate = allOf({mapped.predicate, axes_[k].has(at[first_ + k], along(k, tap))});
    }
    return mapped;
  }

  Index flattened(Indices coordinates) const {
    std::fill_n(coordinates.begin(), first_, 0);
    return dot(coordinates, denseStrides(source_));
  }

  Term overPlaces(DataType dtype, const std::function<Index(const Indices&)>& function) const {
    Indices sizes = sizes_;
    std::fill_n(sizes.begin(), first_, 1);
    return iota(sizes, function, dtype);
  }

  Indices source_;
  Indices sizes_;  // of the result
  size_t first_;   // the first axis that has windows
  std::vector<Axis> axes_;
  Indices shape_;  // of a window
};

}  // namespace

Window adaptiveWindow(int64_t size, int64_t count) {
  Window window{count};
  window.is_adaptive = true;
  for (int64_t place = 0; place < count; ++place) {
    window.taps = std::max(window.taps, ((place + 1) * size + count - 1) / count - place * size / count);
  }
  return window;
}

int64_t tapCount(const Windows& windows) {
  int64_t count = 1;
  for (const Window& window : windows) {
    if (__builtin_mul_overflow(count, window.taps, &count)) {
      return std::numeric_limits<int64_t>::max();
    }
  }
  return count;
}

Term convolve(TensorView* x, TensorView* weight, int64_t groups, const Windows& windows) {
  const int channels = x->rank() - static_cast<int>(windows.size()) - 1;
  const int64_t outputs = specialize(weight->sizes()[0]);
  const int64_t inputs = specialize(weight->sizes()[1]);

  // Both get an axis of groups, and one of the channels in a group.
  Indices sizes = x->sizes();
  sizes[channels] = inputs;
  sizes.insert(sizes.begin() + channels, groups);
  TensorView* grouped = reshape(x, sizes);
  Indices weight_sizes{groups, outputs / groups, inputs * tapCount(windows)};
  weight_sizes.resize(windows.size() + 2, 1);
  TensorView* weights = reshape(weight, weight_sizes);

  TensorView* total = nullptr;
  for (int64_t input = 0; input < inputs; ++input) {
    TensorView* channel = slice(grouped, channels + 1, input, input + 1);
    const Taps taps(channel->sizes(), windows);
    for (int64_t tap = 0; tap < taps.count(); ++tap) {
      const int64_t term = input * taps.count() + tap;
      const Term element = taps.of(channel, tap);
      const Term factor = slice(weights, 2, term, term + 1);
      total = total == nullptr ? element * factor : applyPromoted(Op::Fma, {element, factor, total});
    }
  }
  sizes = total->sizes();
  sizes.erase(sizes.begin() + channels);
  sizes[channels] = outputs;
  return reshape(total, sizes);
}

Term windowSum(TensorView* x, const Windows& windows) {
  const Taps taps(x->sizes(), windows);
  Term total = taps.of(x, 0);
  for (int64_t tap = 1; tap < taps.count(); ++tap) {
    total = total + taps.of(x, tap);
  }
  return total;
}

Term windowSize(TensorView* x, const Windows& windows, bool counts_padding) {
  return Taps(x->sizes(), windows).elementCount(counts_padding);
}

Term windowMax(TensorView* x, const Windows& windows) {
  const Taps taps(x->sizes(), windows);
  const auto elementAt = [&](int64_t tap) { return where(taps.isInside(tap), taps.of(x, tap), -kInfinity); };
  Term greatest = elementAt(0);
  for (int64_t tap = 1; tap < taps.count(); ++tap) {
    greatest = maximum(greatest, elementAt(tap));
  }
  return greatest;
}

WindowChoice chooseWindowMax(TensorView* x, const Windows& windows) {
  const Taps taps(x->sizes(), windows);
  Terms elements(taps.count(), 0);
  Term greatest = -kInfinity;
  Term chosen = convert(0, DataType::Int32);
  Term distance = convert(0, DataType::Int64);
  // From the last tap back, an element wins at a tie, and nothing wins against a NaN.
  for (int64_t tap = taps.count(); tap-- > 0;) {
    const Term element = elements[tap] = taps.of(x, tap);
    greatest = convert(greatest, x->dtype());
    const Term wins = taps.isInside(tap) & ~((element < greatest) | isNan(greatest));
    greatest = where(wins, element, greatest);
    chosen = where(wins, tap, chosen);
    distance = where(wins, indexValue(taps.distanceOf(tap), DataType::Int64), distance);
  }
  // The gradient then needs only this one byte for each window. Adding -0 changes no number.
  chosen = convert(chosen, taps.count() <= std::numeric_limits<int8_t>::max() ? DataType::Int8 : DataType::Int32);
  Term value = where(eq(chosen, 0), elements[0], -0.0);
  for (int64_t tap = 1; tap < taps.count(); ++tap) {
    value = value + where(eq(chosen, tap), elements[tap], -0.0);
  }
  return {value, taps.firstPosition() + distance};
}

}  // namespace tsfuser
