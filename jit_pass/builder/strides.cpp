#include "jit_pass/builder/strides.h"

#include <algorithm>
#include <numeric>

#include "fuser/error.h"
#include "fuser/ir/layout.h"

namespace tsfuser {
namespace {

using c10::MemoryFormat;

// The axes from outermost to innermost, or nullopt if the format is not for this rank.
std::optional<std::vector<int>> formatOrder(size_t rank, MemoryFormat format) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (format == MemoryFormat::Contiguous) {
    return order;
  }
  if (format != (rank == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d) || rank < 4 || rank > 5) {
    return std::nullopt;
  }
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool isDenseIn(const Operand& tensor, const std::vector<int>& order) {
  Indices matches;
  Index expected = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (tensor.sizes()[*axis] != 1) {
      matches.push_back(equal(tensor.strides()[*axis], expected));
      expected = expected * tensor.sizes()[*axis];
    }
  }
  return holds(allOf(matches));
}

// Whether `axis` lies outside `other` in memory; nullopt if no operand tells.
std::optional<bool> liesOutside(int axis, int other, const Indices& sizes, const std::vector<Indices>& operands) {
  for (const Indices& strides : operands) {
    if (holds(equal(strides[axis], 0)) || holds(equal(strides[other], 0))) {
      continue;
    }
    if (holds(strides[axis] < strides[other])) {
      return false;
    }
    if (holds(strides[axis] > strides[other]) || holds(sizes[axis] > sizes[other])) {
      return true;
    }
  }
  return std::nullopt;
}

}  // namespace

Indices formatStrides(const Indices& sizes, MemoryFormat format) {
  const std::optional<std::vector<int>> order = formatOrder(sizes.size(), format);
  TSFUSER_CHECK(order.has_value(), "the memory format is not for a tensor of rank {}", sizes.size());
  return stridesInOrder(sizes, *order);
}

Indices iteratorStrides(const Indices& sizes, const std::vector<Indices>& operand_strides) {
  // The operands may leave some pairs of axes unordered, so the result depends on the way of sorting. Eager's way is an
  // insertion sort from the innermost axis, which steps over such pairs.
  std::vector<int> order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (size_t next = 1; next < order.size(); ++next) {
    size_t place = next;
    for (size_t inner = next; inner-- > 0;) {
      const std::optional<bool> swaps = liesOutside(order[inner], order[place], sizes, operand_strides);
      if (swaps == false) {
        break;
      }
      if (swaps == true) {
        std::swap(order[inner], order[place]);
        place = inner;
      }
    }
  }
  std::reverse(order.begin(), order.end());
  return stridesInOrder(sizes, order);
}

Indices elementwiseStrides(const Indices& sizes, const Operands& operands) {
  std::vector<Indices> operand_strides;
  bool is_one_shape = true;
  for (const Operand& operand : operands) {
    Indices& strides = operand_strides.emplace_back(sizes.size(), 0);
    const size_t added = sizes.size() - operand.sizes().size();
    is_one_shape = is_one_shape && added == 0;
    for (size_t k = 0; k < operand.sizes().size(); ++k) {
      const bool is_broadcast = operand.sizes()[k] == 1 && sizes[added + k] != 1;
      strides[added + k] = is_broadcast ? 0 : operand.strides()[k];
      is_one_shape = is_one_shape && !is_broadcast;
    }
  }
  for (const MemoryFormat format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast}) {
    const auto has_format = [&](const Operand& operand) { return isContiguous(operand, format); };
    if (is_one_shape && std::all_of(operands.begin(), operands.end(), has_format)) {
      return formatStrides(sizes, format);
    }
  }
  return iteratorStrides(sizes, operand_strides);
}

Indices likeStrides(const Operand& tensor, MemoryFormat format) {
  if (format != MemoryFormat::Preserve || tensor.isEmpty()) {
    return formatStrides(tensor.sizes(), format == MemoryFormat::Preserve ? MemoryFormat::Contiguous : format);
  }
  return isDense(tensor) ? tensor.strides() : iteratorStrides(tensor.sizes(), {tensor.strides()});
}

bool isContiguous(const Operand& tensor, MemoryFormat format) {
  if (format == MemoryFormat::Preserve) {
    format = MemoryFormat::Contiguous;
  }
  const std::optional<std::vector<int>> order = formatOrder(tensor.rank(), format);
  return order && ((format == MemoryFormat::Contiguous && tensor.isEmpty()) || isDenseIn(tensor, *order));
}

bool isDense(const Operand& tensor) {
  std::vector<int> order(tensor.rank());
  std::iota(order.begin(), order.end(), 0);
  const Indices& strides = tensor.strides();
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return strides[a].hint() > strides[b].hint(); });
  return tensor.isEmpty() || isDenseIn(tensor, order);
}

MemoryFormat suggestedFormat(const Operand& tensor) {
  const MemoryFormat last = tensor.rank() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  const std::optional<std::vector<int>> order = formatOrder(tensor.rank(), last);
  if (!order || tensor.isEmpty()) {
    return MemoryFormat::Contiguous;
  }
  // Each axis must lie outside the one before it. A tensor of one pixel and one channel counts as contiguous.
  const Indices& strides = tensor.strides();
  Indices nested = {strides[1] > 0};
  Index least = strides[1];
  for (auto axis = order->rbegin(); axis != order->rend(); ++axis) {
    nested.push_back(strides[*axis] >= least);
    if (*axis == 0) {
      nested.push_back(negation(equal(least, strides[1])));
    }
    least = strides[*axis] * tensor.sizes()[*axis];
  }
  return holds(allOf(nested)) ? last : MemoryFormat::Contiguous;
}

std::optional<Indices> viewStrides(const Operand& tensor, const Indices& sizes) {
  if (tensor.isEmpty() || tensor.numel() == 1) {
    return sizes == tensor.sizes() ? tensor.strides() : formatStrides(sizes);
  }
  // Runs of axes that are dense with one another, innermost first. No new axis may span two.
  struct Run {
    Index count;
    Index stride;
  };
  std::vector<Run> runs;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    const Index& size = tensor.sizes()[axis];
    const Index& stride = tensor.strides()[axis];
    if (size == 1) {
      continue;
    }
    if (!runs.empty() && holds(equal(stride, runs.back().count * runs.back().stride))) {
      runs.back().count = runs.back().count * size;
    } else {
      runs.push_back({size, stride});
    }
  }
  Indices strides(sizes.size());
  size_t left = sizes.size();
  for (const Run& run : runs) {
    Index count = 1;
    for (; left > 0 && (sizes[left - 1] == 1 || holds(count < run.count)); --left) {
      strides[left - 1] = count * run.stride;
      count = count * sizes[left - 1];
    }
    if (!holds(equal(count, run.count))) {
      return std::nullopt;
    }
  }
  return strides;
}

}  // namespace tsfuser
