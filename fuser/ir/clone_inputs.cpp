#include <algorithm>

#include "fuser/ir/axis_map.h"
#include "fuser/ir/clone.h"
#include "fuser/ops/inputs.h"

namespace tsfuser {
namespace {

// For each symbol that an op requires to equal another size, that size.
std::unordered_map<Index, Index> equateSizes(const Fusion& fusion) {
  std::unordered_map<Index, Index> same;
  const auto find = [&](Index size) {
    for (auto next = same.find(size); next != same.end(); next = same.find(size)) {
      size = next->second;
    }
    return size;
  };
  for (const TensorView* tensor : fusion.liveTensors()) {
    for (const TensorView* operand : tensor->definition() == nullptr ? Tensors{} : tensor->definition()->operands) {
      const AxisMap map = mapRoots(*operand, *tensor);
      for (const auto& [ours, theirs] : map.pairs()) {
        const Index a = find(ours->size());
        const Index b = find(theirs->size());
        const Index& symbol = isKind(a, IndexKind::Symbol) ? a : b;
        const Index& other = symbol == a ? b : a;
        if (ours->size() != 1 && isKind(symbol, IndexKind::Symbol) && !dependsOn(other, symbol)) {
          same.emplace(symbol, other);
        }
      }
    }
  }
  return same;
}

}  // namespace

Tensors cloneInputs(const Fusion& from, Fusion& into) {
  std::unordered_map<Index, Index> same = equateSizes(from);
  std::unordered_map<Index, Index> symbols;
  const std::function<Index(const Index&)> translate = [&](const Index& symbol) {
    if (const auto other = same.find(symbol); other != same.end()) {
      const Index size = same.extract(other).mapped();
      symbols.insert_or_assign(symbol, substitute(size, translate));
    } else if (symbols.count(symbol) == 0) {
      symbols.emplace(symbol, into.indices().symbol(symbol.hint(), 1));
    }
    return symbols.at(symbol);
  };
  const auto translateAll = [&](Indices indices) {
    std::transform(indices.begin(), indices.end(), indices.begin(),
                   [&](const Index& x) { return substitute(x, translate); });
    return indices;
  };

  const FusionGuard guard(&into);
  for (const TensorView* input : from.inputs()) {
    Layout layout = input->layout();
    layout.strides = translateAll(layout.strides);
    into.addInput(input->memoryType() == MemoryType::Parameter
                      ? makeScalar(input->dtype())
                      : makeStridedTensor(translateAll(input->sizes()), std::move(layout), input->dtype()));
  }
  return into.inputs();
}

}  // namespace tsfuser
