#include "kernel_cache/builtin/product_queue.h"

#include <fmt/ranges.h>

#include <limits>

#include "fuser/cost/products.h"

namespace tsfuser {
namespace {

constexpr const char* kName = "small_products";
// These three are as in product.cuh.
constexpr uint32_t kThreads = 128;
constexpr int64_t kTileRows = 32;
constexpr int64_t kTileColumns = 64;
constexpr size_t kParametersPerProduct = 15;

int64_t tilesOf(const SmallProduct& product) {
  return product.batch * ((product.left.lines + kTileRows - 1) / kTileRows) *
         ((product.right.lines + kTileColumns - 1) / kTileColumns);
}

// The elements from the first of a factor to the end of its last.
int64_t spanOf(const SmallProduct& product, const SmallProduct::Factor& factor) {
  return (product.batch - 1) * factor.batch_stride + (factor.lines - 1) * factor.line_stride +
         (product.depth - 1) * factor.depth_stride + 1;
}

int64_t spanOfAddend(const SmallProduct& product) {
  return (product.right.lines - 1) * product.addend_stride.value_or(0) + 1;
}

// A block takes the last product that does not start after it. The parameters are the members of a Product, in order.
std::string kernelSource(const char* type) {
  std::vector<std::string> parameters;
  std::string choice;
  for (size_t k = 0; k < ProductQueue::kCapacity; ++k) {
    std::vector<std::string> members;
    const auto add = [&](const char* of_type, const std::string& name) {
      members.push_back(fmt::format("{}{}", name, k));
      parameters.push_back(fmt::format("{} {}", of_type, members.back()));
    };
    for (const std::string side : {"left", "right"}) {
      add("Global<const T>", side);
      for (const char* part : {"_lines", "_batch_stride", "_line_stride", "_depth_stride"}) {
        add("int32_t", side + part);
      }
    }
    add("Global<const T>", "addend");
    add("Global<T>", "result");
    for (const char* name : {"depth", "addend_stride", "first_block"}) {
      add("int32_t", name);
    }
    choice += k == 0 ? fmt::format("  Product<T> product = {{{}}};\n", fmt::join(members, ", "))
                     : fmt::format("  if (block >= first_block{}) product = {{{}}};\n", k, fmt::join(members, ", "));
  }
  return fmt::format(R"(#include "tsfuser/product.cuh"

using T = {};

extern "C" __global__ void __launch_bounds__({}) {}(
    {}) {{
  const int32_t block = blockIdx.x;
{}  multiplyTile(product);
}}
)",
                     type, kThreads, kName, fmt::join(parameters, ",\n    "), choice);
}

}  // namespace

bool SmallProduct::suits(const DeviceProperties& device) const {
  constexpr int64_t kLongestSpan = std::numeric_limits<int32_t>::max();
  return cost::isSmallProduct(static_cast<double>(tilesOf(*this)) * kTileRows * kTileColumns, depth, device) &&
         std::max({spanOf(*this, left), spanOf(*this, right), spanOfAddend(*this)}) <= kLongestSpan;
}

std::shared_ptr<const CompiledKernel> productKernel(Device& device, c10::ScalarType dtype) {
  static const std::string for_floats = kernelSource("float");
  static const std::string for_doubles = kernelSource("double");
  if (dtype != c10::kFloat && dtype != c10::kDouble) {
    return nullptr;
  }
  return device.kernel(kName, dtype == c10::kFloat ? for_floats : for_doubles);
}

bool ProductQueue::hasRoomFor(const CompiledKernel& kernel) const {
  return products_.empty() || (products_.size() < kCapacity && kernel_ == &kernel);
}

void ProductQueue::push(const SmallProduct& product, const CompiledKernel& kernel, c10::ScalarType dtype) {
  products_.push_back(product);
  kernel_ = &kernel;
  element_bytes_ = static_cast<int64_t>(c10::elementSize(dtype));
}

void ProductQueue::launch() {
  std::array<uint64_t, kCapacity * kParametersPerProduct> slots{};
  std::array<int64_t, slots.size()> accessible_bytes{};
  size_t slot = 0;
  const auto addPointer = [&](uint64_t address, int64_t elements) {
    accessible_bytes[slot] = elements * element_bytes_;
    slots[slot++] = address;
  };
  const auto addIntegers = [&](auto... values) { ((slots[slot++] = static_cast<uint64_t>(values)), ...); };
  int64_t blocks = 0;
  for (const SmallProduct& product : products_) {
    for (const SmallProduct::Factor& factor : {product.left, product.right}) {
      addPointer(factor.address, spanOf(product, factor));
      addIntegers(factor.lines, factor.batch_stride, factor.line_stride, factor.depth_stride);
    }
    addPointer(product.addend, spanOfAddend(product));
    addPointer(product.result, product.batch * product.left.lines * product.right.lines);
    addIntegers(product.depth, product.addend_stride.value_or(-1), blocks);
    blocks += tilesOf(product);
  }
  // The places that are left start after the last block.
  for (; slot < slots.size(); slot += kParametersPerProduct) {
    slots[slot + kParametersPerProduct - 1] = blocks;
  }
  products_.clear();
  LaunchShape shape;
  shape.block[0] = kThreads;
  shape.grid[0] = static_cast<uint32_t>(blocks);
  kernel_->launch(shape, {slots, accessible_bytes});
}

}  // namespace tsfuser
