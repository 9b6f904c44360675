#include "fuser/ir/clone.h"

#include "fuser/error.h"
#include "fuser/ir/axis_map.h"

namespace tsfuser {
namespace {

// Binds input `number`, and the symbols among its sizes, to `given` and its sizes.
void bindInput(Copier& copier, size_t number, const TensorView& declared, TensorView* given) {
  TSFUSER_CHECK(declared.rank() == given->rank(), "input {} ({}) has rank {}, not {}", number, declared.name(),
                given->rank(), declared.rank());
  TSFUSER_CHECK(declared.dtype() == given->dtype(), "input {} ({}) has type {}, not {}", number, declared.name(),
                typeName(given->dtype()), typeName(declared.dtype()));
  const Domain ours = declared.axes();
  const Domain theirs = given->axes();
  for (size_t k = 0; k < ours.size(); ++k) {
    const Index& size = theirs[k]->size();
    if (isKind(ours[k]->size(), IndexKind::Symbol) && !copier.isBound(ours[k]->size())) {
      copier.bind(ours[k]->size(), size);
    }
    const Index wanted = copier(ours[k]->size());
    TSFUSER_CHECK(holds(equal(wanted, size)), "axis {} of input {} ({}) has size {}, not {}", k, number,
                  declared.name(), size.hint(), wanted.hint());
    TSFUSER_CHECK(!ours[k]->isBroadcast() || theirs[k]->isBroadcast() || holds(size <= 1),
                  "axis {} of input {} ({}) was declared as expanded, but its stride is not 0", k, number,
                  declared.name());
  }
  copier.bind(&declared, given);
}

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

Tensors cloneInto(const Fusion& from, Fusion& into, const Tensors& inputs) {
  TSFUSER_CHECK(inputs.size() == from.inputs().size(), "the Fusion has {} inputs, but was given {}",
                from.inputs().size(), inputs.size());
  Copier copier(into);
  for (size_t k = 0; k < inputs.size(); ++k) {
    bindInput(copier, k, *from.inputs()[k], inputs[k]);
    inputs[k]->setName(from.inputs()[k]->name());
  }
  copier(from.liveTensors());
  return copier(from.outputs());
}

Tensors cloneInputs(const Fusion& from, Fusion& into) {
  Copier copier(into);
  std::unordered_map<Index, Index> same = equateSizes(from);
  // A symbol becomes the copy of the size that it must equal, or else a new symbol.
  const std::function<void(const Index&)> bindSymbol = [&](const Index& part) {
    if (const auto other = same.extract(part)) {
      forEachPart(other.mapped(), bindSymbol);
      copier.bind(part, copier(other.mapped()));
    } else if (isKind(part, IndexKind::Symbol) && !copier.isBound(part)) {
      copier.bind(part, into.indices().symbol(part.hint(), 1));
    }
  };
  for (const TensorView* input : from.inputs()) {
    Layout layout = input->layout();
    for (const Indices& indices : {layout.strides, input->sizes()}) {
      for (const Index& index : indices) {
        forEachPart(index, bindSymbol);
      }
    }
    layout.strides = copier(layout.strides);
    TensorView* copy = copier.placeholder(input);
    copy->setLayout(std::move(layout));
    if (input->memoryType() == MemoryType::Parameter) {
      copy->setMemoryType(MemoryType::Parameter);
    }
    into.addInput(copy);
  }
  return into.inputs();
}

}  // namespace tsfuser
