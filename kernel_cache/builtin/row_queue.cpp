#include "kernel_cache/builtin/row_queue.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "fuser/cost/products.h"
#include "fuser/schedule/sizing.h"
#include "kernel_cache/definition.h"

namespace tsfuser {
namespace {

constexpr const char* kName = "row_products";
constexpr int64_t kWarps = 4;
// A kernel for rows that may change takes at least this many.
constexpr int64_t kLeastChangingRows = 2;
// With a shorter sum lanes idle, and with a longer one or with fewer columns, too few threads have too much to do.
constexpr int64_t kLeastVectors = kWarpSize;
constexpr int64_t kMostVectors = 2048;
constexpr int64_t kLeastColumns = 64;
// Past this, the work outweighs what a call of cuBLAS costs, and cuBLAS has tensor cores for it.
constexpr int64_t kMostTermsPerMultiprocessor = int64_t{1} << 17;

// The members of the kernel's RowProduct, in order.
constexpr std::array kPointers{"left", "right", "addend", "result"};
constexpr std::array kIntegers{"rows",         "columns",       "depth",     "left_stride",
                               "right_stride", "addend_stride", "team_bits", "first_block"};
constexpr size_t kSlotsPerProduct = kPointers.size() + kIntegers.size();

// The vectors of a column that a thread has in flight, each with one of every row.
int64_t loadsInFlight(int64_t rows) {
  return rows <= 4 ? 4 : 2;
}

// Unless it is told how many blocks must fit a multiprocessor, the compiler saves registers by doing the loads in turn.
int64_t residentBlocks(int64_t rows) {
  return rows <= 2 ? 8 : 4;
}

// A block takes the last product that does not start after it.
std::string kernelSource(const char* type, int64_t rows) {
  std::vector<std::string> parameters;
  std::string choice;
  for (size_t k = 0; k < RowQueue::kCapacity; ++k) {
    std::vector<std::string> members;
    const auto add = [&](const char* of_type, const char* name) {
      members.push_back(fmt::format("{}{}", name, k));
      parameters.push_back(fmt::format("{} {}", of_type, members.back()));
    };
    for (const char* name : kPointers) {
      add(name == kPointers.back() ? "Global<T>" : "Global<const T>", name);
    }
    for (const char* name : kIntegers) {
      add("int32_t", name);
    }
    const std::string start = k == 0 ? "RowProduct<T>" : fmt::format("if (int32_t(blockIdx.x) >= first_block{})", k);
    choice += fmt::format("  {} product = {{{}}};\n", start, fmt::join(members, ", "));
  }
  return fmt::format(R"(#include "tsfuser/row_product.cuh"

using T = {};

extern "C" __global__ void __launch_bounds__({}, {}) {}(
    {}) {{
  if (!awaitEarlierKernels()) return;
{}  multiplyRows<{}, {}, {}>(product);
}}
)",
                     type, kWarps * kWarpSize, residentBlocks(rows), kName, fmt::join(parameters, ",\n    "), choice,
                     rows, loadsInFlight(rows), kWarps);
}

int64_t spanOf(int64_t lines, int64_t stride, int64_t length) {
  return (lines - 1) * stride + length;
}

}  // namespace

std::shared_ptr<const RowKernel> RowKernel::findFor(const RowProduct& example, bool has_fixed_rows,
                                                    c10::ScalarType dtype, Device& device) {
  const char* type = dtype == c10::kFloat      ? "float"
                     : dtype == c10::kHalf     ? "Half"
                     : dtype == c10::kBFloat16 ? "BFloat16"
                                               : nullptr;
  if (type == nullptr) {
    return nullptr;
  }
  auto kernel = std::make_shared<RowKernel>();
  const int64_t rows =
      has_fixed_rows ? example.rows : std::max(schedule::powerOfTwoAbove(example.rows), kLeastChangingRows);
  kernel->rows_ = std::min(rows, cost::mostFewRows(toDataType(dtype)));
  kernel->element_bytes_ = static_cast<int64_t>(c10::elementSize(dtype));
  kernel->most_terms_ = kMostTermsPerMultiprocessor * device.properties().multiprocessors;
  if (!kernel->takes(example) || device.properties().max_threads_per_block < kWarps * kWarpSize) {
    return nullptr;
  }
  kernel->code_ = device.kernel(kName, kernelSource(type, kernel->rows_));
  return kernel;
}

bool RowKernel::takes(const RowProduct& product) const {
  const int64_t width = kMaxVectorBytes / element_bytes_;
  const bool is_aligned = (product.left | product.right) % kMaxVectorBytes == 0 && product.depth % width == 0 &&
                          product.right_stride % width == 0 && (product.rows == 1 || product.left_stride % width == 0);
  const int64_t longest = std::max({spanOf(product.rows, product.left_stride, product.depth),
                                    spanOf(product.columns, product.right_stride, product.depth),
                                    spanOf(product.columns, product.addend_stride.value_or(0), 1)});
  return is_aligned && product.rows <= rows_ && product.columns >= kLeastColumns &&
         product.depth >= kLeastVectors * width && product.depth <= kMostVectors * width &&
         rows_ * product.columns * product.depth <= most_terms_ && longest <= std::numeric_limits<int32_t>::max();
}

bool RowQueue::hasRoomFor(const RowKernel& kernel) const {
  return products_.empty() || (products_.size() < kCapacity && kernel_->code_ == kernel.code_);
}

void RowQueue::push(const RowProduct& product, const RowKernel& kernel) {
  products_.push_back(product);
  kernel_ = &kernel;
}

void RowQueue::launch() {
  std::array<uint64_t, kCapacity * kSlotsPerProduct> slots{};
  std::array<int64_t, slots.size()> accessible_bytes{};
  size_t slot = 0;
  const auto addPointer = [&](uint64_t address, int64_t elements) {
    accessible_bytes[slot] = elements * kernel_->element_bytes_;
    slots[slot++] = address;
  };
  const auto addIntegers = [&](auto... values) { ((slots[slot++] = static_cast<uint64_t>(values)), ...); };
  int64_t blocks = 0;
  for (const RowProduct& product : products_) {
    // As few warps share a column as can load all of it at once.
    const int64_t warp_bytes = kWarpSize * kMaxVectorBytes * loadsInFlight(kernel_->rows_);
    int team_bits = 0;
    while ((kWarps >> team_bits) > 1 && (warp_bytes << team_bits) < product.depth * kernel_->element_bytes_) {
      ++team_bits;
    }
    addPointer(product.left, spanOf(product.rows, product.left_stride, product.depth));
    addPointer(product.right, spanOf(product.columns, product.right_stride, product.depth));
    addPointer(product.addend, spanOf(product.columns, product.addend_stride.value_or(0), 1));
    addPointer(product.result, product.rows * product.columns);
    addIntegers(product.rows, product.columns, product.depth, product.left_stride, product.right_stride,
                product.addend_stride.value_or(-1), team_bits, blocks);
    const int64_t block_columns = kWarps >> team_bits;
    blocks += (product.columns + block_columns - 1) / block_columns;
  }
  // The places that are left start after the last block.
  for (; slot < slots.size(); slot += kSlotsPerProduct) {
    slots[slot + kSlotsPerProduct - 1] = blocks;
  }
  products_.clear();
  LaunchShape shape;
  shape.block[0] = kWarps * kWarpSize;
  shape.grid[0] = static_cast<uint32_t>(blocks);
  shape.startEarlyUnlessLarge();
  kernel_->code_->launch(shape, {slots, accessible_bytes});
}

}  // namespace tsfuser
