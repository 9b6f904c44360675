// as_strided can take any view, but its backward fills a tensor as large as the base for each view, and autograd then
// adds those up. So where gradients are recorded, views are taken with ops whose backward is cheaper, if any can give
// them: the backward of permute and view launches nothing, and that of a split is one cat for all its parts.

#include "kernel_cache/program/result_view.h"

#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <numeric>
#include <tuple>

namespace tsfuser {
namespace {

using Results = c10::SmallVectorImpl<c10::IValue>;

// Neighbouring axes that step through memory as one axis would.
struct Run {
  int64_t size = 1;
  int64_t stride = 1;

  bool operator==(const Run& other) const { return size == other.size && stride == other.stride; }
};

// Innermost first. Two tensors that start at one address and have the same runs have the same elements.
using Runs = c10::SmallVector<Run, 6>;

void append(Runs& runs, const Run& run) {
  if (!runs.empty() && run.stride == runs.back().size * runs.back().stride) {
    runs.back().size *= run.size;
  } else if (run.size != 1) {
    runs.push_back(run);
  }
}

// The axes from outermost in memory to innermost. Those of size 1 stay where they are.
at::DimVector memoryOrder(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  at::DimVector order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t outer = 0; outer < order.size(); ++outer) {
    for (size_t inner = outer + 1; sizes[outer] != 1 && inner < order.size(); ++inner) {
      if (sizes[inner] != 1 && strides[order[inner]] > strides[order[outer]]) {
        std::swap(order[outer], order[inner]);
      }
    }
  }
  return order;
}

Runs runsOf(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  const at::DimVector order = memoryOrder(sizes, strides);
  Runs runs;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    append(runs, {sizes[*axis], strides[*axis]});
  }
  return runs;
}

at::Tensor permuted(const at::Tensor& tensor, const at::DimVector& order) {
  return std::is_sorted(order.begin(), order.end()) ? tensor : tensor.permute(order);
}

at::Tensor inMemoryOrder(const at::Tensor& tensor) {
  return permuted(tensor, memoryOrder(tensor.sizes(), tensor.strides()));
}

// `view`, taken from a tensor that has the same elements and whose axes are in memory order.
at::Tensor rearranged(const at::Tensor& tensor, const ResultView& view) {
  at::DimVector sorted_sizes;
  at::DimVector inverse(view.sizes.size());
  for (const int64_t axis : memoryOrder(view.sizes, view.strides)) {
    inverse[axis] = static_cast<int64_t>(sorted_sizes.size());
    sorted_sizes.push_back(view.sizes[axis]);
  }
  return permuted(tensor.view(sorted_sizes), inverse);
}

// A view that shows one range of every row of its base. To have rows, one run of the base is folded into rows of some
// width. Every slice along one axis is such a band, however the base is reshaped before and the slice after.
struct Band {
  const ResultView* view = nullptr;
  size_t run = 0;
  int64_t width = 0;
  int64_t start = 0;
  int64_t length = 0;

  // Bands that agree in this can be the parts of one split.
  auto folding() const { return std::make_tuple(view->base, run, width); }
};

// `shown` are the runs of `view`, and differ from those of its base.
std::optional<Band> bandOf(const ResultView& view, const Runs& shown, const Runs& base) {
  auto [run, next] = std::mismatch(base.begin(), base.end(), shown.begin(), shown.end());
  if (run == base.end() || run->stride == 0) {
    return std::nullopt;
  }
  Band band{&view, static_cast<size_t>(run - base.begin()), run->size, view.offset / run->stride, 1};
  if (next != shown.end() && next->stride == run->stride) {
    band.length = (next++)->size;
  }
  if (next != shown.end() && next->stride > run->stride && next->stride < run->size * run->stride) {
    band.width = next->stride / run->stride;
  }
  // That is the only band which the view can be. It is that band if it has the same start and the same runs.
  Runs expected(base.begin(), run);
  append(expected, {band.length, run->stride});
  append(expected, {run->size / band.width, band.width * run->stride});
  std::for_each(run + 1, base.end(), [&](const Run& outer) { append(expected, outer); });
  const bool fits = view.offset % run->stride == 0 && run->size % band.width == 0 && band.start >= 0 &&
                    band.start + band.length <= band.width && expected == shown;
  return fits ? std::optional(band) : std::nullopt;
}

// PyTorch lets no one write to the parts of a split, or to their base while they are in use. The program may have taken
// these views one by one, so they get the rights of such views. After a write, autograd takes them anew by as_strided.
void allowWrites(const std::vector<at::Tensor>& parts, const at::Tensor& base) {
  namespace autograd = torch::autograd;
  const autograd::DifferentiableViewMeta* above = autograd::impl::get_view_autograd_meta(base);
  const autograd::CreationMeta rights =
      above != nullptr && above->has_bw_view() ? above->get_creation_meta() : autograd::CreationMeta::DEFAULT;
  for (const at::Tensor& part : parts) {
    autograd::DifferentiableViewMeta* own = autograd::impl::get_view_autograd_meta(part);
    if (own != nullptr && own->get_creation_meta() == autograd::CreationMeta::MULTI_OUTPUT_NODE) {
      own->set_creation_meta(rights);
    }
  }
}

// `bands` share their folding, are sorted, and do not overlap.
void takeAsOneSplit(c10::ArrayRef<Band> bands, Results& results) {
  const Band& first = bands.front();
  const at::Tensor& base = *first.view->base;
  const Runs runs = runsOf(base.sizes(), base.strides());
  at::DimVector sizes;
  for (size_t k = runs.size(); k-- > 0;) {
    if (k == first.run) {
      sizes.append({runs[k].size / first.width, first.width});
    } else {
      sizes.push_back(runs[k].size);
    }
  }
  at::DimVector lengths;  // of the bands, and of the gaps between them
  at::DimVector part_of;
  int64_t end = 0;
  for (const Band& band : bands) {
    if (band.start > end) {
      lengths.push_back(band.start - end);
    }
    part_of.push_back(static_cast<int64_t>(lengths.size()));
    lengths.push_back(band.length);
    end = band.start + band.length;
  }
  if (end < first.width) {
    lengths.push_back(first.width - end);
  }
  const std::vector<at::Tensor> parts =
      inMemoryOrder(base).view(sizes).split_with_sizes(lengths, static_cast<int64_t>(runs.size() - first.run));
  allowWrites(parts, base);
  for (size_t k = 0; k < bands.size(); ++k) {
    results[bands[k].view->position] = rearranged(parts[part_of[k]], *bands[k].view);
  }
}

at::Tensor asStrided(const at::Tensor& base, const ResultView& view) {
  return base.as_strided(view.sizes, view.strides, base.storage_offset() + view.offset);
}

void takeBands(c10::SmallVectorImpl<Band>& bands, Results& results) {
  std::sort(bands.begin(), bands.end(), [](const Band& a, const Band& b) {
    return std::make_tuple(a.folding(), a.start, a.length) < std::make_tuple(b.folding(), b.start, b.length);
  });
  c10::SmallVector<Band, 8> split;
  for (auto band = bands.begin(); band != bands.end();) {
    split.assign(1, *band);
    for (++band; band != bands.end() && band->folding() == split.front().folding() &&
                 band->start >= split.back().start + split.back().length;
         ++band) {
      split.push_back(*band);
    }
    if (split.size() > 1) {
      takeAsOneSplit(split, results);
    } else {
      results[split[0].view->position] = asStrided(*split[0].view->base, *split[0].view);
    }
  }
}

}  // namespace

void takeViews(c10::ArrayRef<ResultView> views, Results& results) {
  c10::SmallVector<Band, 8> bands;
  for (const ResultView& view : views) {
    const at::Tensor& base = *view.base;
    c10::IValue& result = results[view.position];
    if (view.detached) {
      result = asStrided(base.detach(), view).detach();
      continue;
    }
    if (base.requires_grad() && c10::GradMode::is_enabled() &&
        std::count(view.sizes.begin(), view.sizes.end(), 0) == 0) {
      const Runs shown = runsOf(view.sizes, view.strides);
      const Runs all = runsOf(base.sizes(), base.strides());
      if (view.offset == 0 && shown == all) {
        result = rearranged(inMemoryOrder(base), view);
        continue;
      }
      if (const std::optional<Band> band = bandOf(view, shown, all)) {
        bands.push_back(*band);
        continue;
      }
    }
    result = asStrided(base, view);
  }
  takeBands(bands, results);
}

}  // namespace tsfuser
