#include "fuser/cost/products.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"

namespace tsfuser::cost {
namespace {

// The simple kernel walks a sum from end to end in each thread, and has about half of cuBLAS's speed on large products.
// At either limit it takes about 4 us longer than cuBLAS on the device, and 8 us less on the host.
constexpr int64_t kLongestSmallSum = 384;
constexpr double kMostSmallTermsPerMultiprocessor = 1e6;

// However small a product is, cuBLAS keeps the device for about 4 us.
constexpr double kLeastProduct = 1.5 * kLaunch;

bool isShort(const Index& size) {
  return size.isConstant() && size.constant() <= kLongestUnrolledReduction;
}

double reciprocalOf(const Index& size) {
  return size.isConstant() ? 1 / static_cast<double>(size.constant()) : 0;
}

}  // namespace

bool isWorthInlining(const ProductSizes& sizes, DataType dtype) {
  const auto& [batch, rows, inner, columns] = sizes;
  if (batch == 0 || rows == 0 || inner == 0 || columns == 0) {
    return true;
  }
  // A right factor that is long both ways is too large for a cache to serve it to one row after another. If there is
  // only one row in all, it is a layer's weight, which has no neighbour to fuse with.
  if (!isShort(inner) && !isShort(columns) && (rows != 1 || batch == 1)) {
    return false;
  }
  // An element of the result belongs to `inner` terms, and those of the factors to `columns` and to `rows` terms.
  // Doubles count as floats, since their instructions are slower by as much as they are wider.
  const auto element_bytes = static_cast<double>(std::min(sizeOf(dtype), sizeOf(DataType::Float)));
  const double bytes_per_term = element_bytes * (reciprocalOf(rows) + reciprocalOf(inner) + reciprocalOf(columns));
  return kTermInstructions * kInstruction <= bytes_per_term;
}

bool isSmallProduct(double results, int64_t inner, const DeviceProperties& device) {
  return inner <= kLongestSmallSum &&
         results * static_cast<double>(inner) <=
             kMostSmallTermsPerMultiprocessor * static_cast<double>(device.multiprocessors);
}

// Each warp of that kernel reads all the rows again. With tensor cores, cuBLAS is already faster at four.
int64_t mostFewRows(DataType dtype) {
  return is16BitFloat(dtype) ? 2 : 8;
}

bool isWorthJoining(const std::vector<ProductSizes>& products, DataType dtype, const DeviceProperties& device) {
  Index copied = 0;
  for (const auto& [batch, rows, inner, columns] : products) {
    const double results = static_cast<double>(rows.hint()) * static_cast<double>(columns.hint());
    // These share a launch as they are.
    if (rows.hint() <= mostFewRows(dtype) || (!is16BitFloat(dtype) && isSmallProduct(results, inner.hint(), device))) {
      return false;
    }
    copied = copied + columns * inner * sizeOf(dtype);
  }
  const double saving = kLeastProduct * static_cast<double>(products.size() - 1) - kLaunch;
  return holds(2 * copied < static_cast<int64_t>(saving));
}

}  // namespace tsfuser::cost
