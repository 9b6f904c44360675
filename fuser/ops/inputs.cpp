#include "fuser/ops/inputs.h"

#include "fuser/error.h"

namespace tsfuser {
namespace {

// What a size or stride is taken to be until the Fusion meets its inputs.
constexpr int64_t kExampleSize = 1024;

Contiguity uniformContiguity(const std::vector<int64_t>& sizes, bool flag) {
  Contiguity contiguity;
  for (const int64_t size : sizes) {
    contiguity.push_back(size == 1 ? std::nullopt : std::optional(flag));
  }
  return contiguity;
}

}  // namespace

TensorView* makeStridedTensor(const Indices& sizes, Layout layout, DataType dtype) {
  TSFUSER_CHECK(layout.contiguity.size() == sizes.size(), "a tensor of rank {} has {} contiguity flags", sizes.size(),
                layout.contiguity.size());
  Fusion& fusion = FusionGuard::current();
  Domain root;
  for (size_t k = 0; k < sizes.size(); ++k) {
    root.push_back(fusion.newAxis(layout.contiguity[k] ? IterType::Iteration : IterType::Broadcast, sizes[k]));
  }
  TensorView* tensor = fusion.newTensor(dtype, root);
  tensor->setLayout(std::move(layout));
  return tensor;
}

TensorView* makeTensor(const std::vector<int64_t>& sizes, const Contiguity& contiguity, DataType dtype) {
  TSFUSER_CHECK(contiguity.size() == sizes.size(), "a tensor of rank {} has {} contiguity flags", sizes.size(),
                contiguity.size());
  IndexContext& context = FusionGuard::current().indices();
  Indices extents;
  for (size_t k = 0; k < sizes.size(); ++k) {
    TSFUSER_CHECK(sizes[k] >= -1, "axis {} has size {}; a size is -1 or not negative", k, sizes[k]);
    TSFUSER_CHECK(sizes[k] != 1 || !contiguity[k], "axis {} is a broadcast, so its contiguity is nullopt", k);
    extents.push_back(sizes[k] == -1 ? context.declaredSize(kExampleSize) : Index(sizes[k]));
  }
  Layout layout{Indices(sizes.size(), 0), contiguity};
  Index dense_stride = 1;
  for (size_t k = sizes.size(); k-- > 0;) {
    if (const std::optional<bool> flag = contiguity[k]) {
      layout.strides[k] = *flag ? dense_stride : context.symbol(dense_stride.hint(), 0);
      dense_stride = layout.strides[k] * extents[k];
    }
  }
  return makeStridedTensor(extents, std::move(layout), dtype);
}

TensorView* makeConcreteTensor(const std::vector<int64_t>& sizes, DataType dtype) {
  return makeTensor(sizes, uniformContiguity(sizes, false), dtype);
}

TensorView* makeSymbolicTensor(int rank, DataType dtype) {
  return makeConcreteTensor(std::vector<int64_t>(rank, -1), dtype);
}

TensorView* makeContiguousTensor(int rank, DataType dtype) {
  const std::vector<int64_t> sizes(rank, -1);
  return makeTensor(sizes, uniformContiguity(sizes, true), dtype);
}

TensorView* makeScalar(DataType dtype) {
  TensorView* scalar = FusionGuard::current().newTensor(dtype, {});
  scalar->setMemoryType(MemoryType::Parameter);
  return scalar;
}

}  // namespace tsfuser
