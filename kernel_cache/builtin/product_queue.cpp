#include "kernel_cache/builtin/product_queue.h"

#include <fmt/format.h>

#include <limits>

#include "fuser/cost/products.h"

namespace tsfuser {
namespace {

constexpr const char* kName = "small_products";
constexpr int64_t kMostTeams = 4;
// These three are as in product.cuh.
constexpr int64_t kTileSide = 32;
constexpr int64_t kTeam = 64;
constexpr size_t kSlotsPerProduct = 14;

constexpr const char* kSource = R"(#include "tsfuser/product.cuh"

extern "C" __global__ void __launch_bounds__({}) {}(const Products<{}, {}> products) {{
  if (!awaitEarlierKernels()) return;
  multiplyTiles<{}>(products);
}}
)";

int64_t tilesOf(const SmallProduct& product) {
  return product.batch * ((product.left.lines + kTileSide - 1) / kTileSide) *
         ((product.right.lines + kTileSide - 1) / kTileSide);
}

// The elements from the first of a factor to the end of its last.
int64_t spanOf(const SmallProduct& product, const SmallProduct::Factor& factor) {
  return (product.batch - 1) * factor.batch_stride + (factor.lines - 1) * factor.line_stride +
         (product.depth - 1) * factor.depth_stride + 1;
}

int64_t spanOfAddend(const SmallProduct& product) {
  return (product.right.lines - 1) * product.addend_stride.value_or(0) + 1;
}

int64_t teamsOn(const DeviceProperties& device) {
  return std::min(kMostTeams, device.max_threads_per_block / kTeam);
}

}  // namespace

bool SmallProduct::suits(const DeviceProperties& device) const {
  constexpr int64_t kLongestSpan = std::numeric_limits<int32_t>::max();
  return cost::isSmallProduct(static_cast<double>(tilesOf(*this)) * kTileSide * kTileSide, depth, device) &&
         std::max({spanOf(*this, left), spanOf(*this, right), spanOfAddend(*this)}) <= kLongestSpan;
}

std::shared_ptr<const CompiledKernel> productKernel(Device& device, c10::ScalarType dtype) {
  if (dtype != c10::kFloat && dtype != c10::kDouble) {
    return nullptr;
  }
  const int64_t teams = teamsOn(device.properties());
  return device.kernel(kName, fmt::format(kSource, teams * kTeam, kName, dtype == c10::kFloat ? "float" : "double",
                                          ProductQueue::kCapacity, teams));
}

bool ProductQueue::hasRoomFor(const CompiledKernel& kernel) const {
  return products_.empty() || (products_.size() < kCapacity && kernel_ == &kernel);
}

void ProductQueue::push(const SmallProduct& product, const CompiledKernel& kernel, c10::ScalarType dtype) {
  products_.push_back(product);
  kernel_ = &kernel;
  element_bytes_ = static_cast<int64_t>(c10::elementSize(dtype));
}

void ProductQueue::launch(const DeviceProperties& device) {
  // The members of the kernel's one parameter, in order.
  std::array<uint64_t, kCapacity + kCapacity * kSlotsPerProduct> slots{};
  std::array<int64_t, slots.size()> accessible_bytes{};
  size_t slot = kCapacity;
  const auto addPointer = [&](uint64_t address, int64_t elements) {
    accessible_bytes[slot] = elements * element_bytes_;
    slots[slot++] = address;
  };
  const auto addIntegers = [&](auto... values) { ((slots[slot++] = static_cast<uint64_t>(values)), ...); };
  int64_t blocks = 0;
  for (size_t k = 0; k < kCapacity; ++k) {
    slots[k] = blocks;  // so a place that is left starts after the last block
    if (k >= products_.size()) {
      continue;
    }
    const SmallProduct& product = products_[k];
    for (const SmallProduct::Factor& factor : {product.left, product.right}) {
      addPointer(factor.address, spanOf(product, factor));
      addIntegers(factor.lines, factor.batch_stride, factor.line_stride, factor.depth_stride);
    }
    addPointer(product.addend, spanOfAddend(product));
    addPointer(product.result, product.batch * product.left.lines * product.right.lines);
    addIntegers(product.depth, product.addend_stride.value_or(-1));
    blocks += tilesOf(product);
  }
  products_.clear();
  LaunchShape shape;
  shape.block[0] = static_cast<uint32_t>(teamsOn(device) * kTeam);
  shape.grid[0] = static_cast<uint32_t>(blocks);
  shape.startEarlyUnlessLarge();
  kernel_->launch(shape, {slots, accessible_bytes});
}

}  // namespace tsfuser
