#include "fuser/ir/clone.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ir/schedule_editor.h"

namespace tsfuser {
namespace {

class Cloner {
 public:
  explicit Cloner(Fusion& into) : into_(into) {}

  void bind(size_t number, const TensorView& declared, TensorView* given) {
    TSFUSER_CHECK(declared.rank() == given->rank(), "input {} ({}) has rank {}, not {}", number, declared.name(),
                  given->rank(), declared.rank());
    TSFUSER_CHECK(declared.dtype() == given->dtype(), "input {} ({}) has type {}, not {}", number, declared.name(),
                  typeName(given->dtype()), typeName(declared.dtype()));
    const Domain ours = declared.axes();
    const Domain theirs = given->axes();
    for (size_t k = 0; k < ours.size(); ++k) {
      const Index& size = theirs[k]->size();
      if (isKind(ours[k]->size(), IndexKind::Symbol)) {
        leaves_.emplace(ours[k]->size(), size);
      }
      const Index wanted = translate(ours[k]->size());
      TSFUSER_CHECK(holds(equal(wanted, size)), "axis {} of input {} ({}) has size {}, not {}", k, number,
                    declared.name(), size.hint(), wanted.hint());
      TSFUSER_CHECK(!ours[k]->isBroadcast() || theirs[k]->isBroadcast() || holds(size <= 1),
                    "axis {} of input {} ({}) was declared as expanded, but its stride is not 0", k, number,
                    declared.name());
    }
    copies_.emplace(&declared, given);
  }

  void copy(const TensorView& tensor) {
    if (copies_.count(&tensor) != 0) {
      return;
    }
    TSFUSER_CHECK(tensor.definition() != nullptr, "{} is neither computed nor an input: pass it to addInput",
                  tensor.name());
    checkOperandSizes(tensor, [&](const Index& size) { return translate(size); });
    Domain root;
    for (const IterDomain* axis : tensor.root()) {
      root.push_back(into_.newAxis(axis->type(), translate(axis->size())));
    }
    TensorView* result = into_.newTensor(tensor.dtype(), root);
    result->setName(tensor.name());
    Expr expr = *tensor.definition();
    for (TensorView*& operand : expr.operands) {
      operand = copies_.at(operand);
    }
    expr.map = translate(expr.map);
    if (expr.inverse) {
      expr.inverse = translate(*expr.inverse);
    }
    into_.define(result, std::move(expr));
    ScheduleEditor::copySchedule(tensor, *result, [&](const Index& index) { return translate(index); });
    if (tensor.memoryType() == MemoryType::Shared) {
      result->setMemoryType(MemoryType::Shared);
    }
    copies_.emplace(&tensor, result);
  }

  TensorView* copyOf(const TensorView* tensor) const { return copies_.at(tensor); }

 private:
  Index translate(const Index& index) {
    return substitute(index, [&](const Index& leaf) {
      if (const auto found = leaves_.find(leaf); found != leaves_.end()) {
        return found->second;
      }
      TSFUSER_CHECK(isKind(leaf, IndexKind::Variable), "the size {} is not that of any input", toString(leaf));
      const Index variable = into_.indices().variable(translate(leaf.node()->operands[0]));
      return leaves_.emplace(leaf, variable).first->second;
    });
  }

  Indices translate(Indices indices) {
    std::transform(indices.begin(), indices.end(), indices.begin(), [&](const Index& x) { return translate(x); });
    return indices;
  }

  IndexMap translate(const IndexMap& map) {
    return {translate(map.parameters()), {translate(map.result().coordinates), translate(map.result().guard)}};
  }

  Fusion& into_;
  std::unordered_map<Index, Index> leaves_;
  std::unordered_map<const TensorView*, TensorView*> copies_;
};

}  // namespace

void checkOperandSizes(const TensorView& tensor, const std::function<Index(const Index&)>& translate) {
  for (const TensorView* operand : tensor.definition()->operands) {
    const AxisMap map = mapRoots(*operand, tensor);
    for (size_t k = 0; k < map.pairs().size(); ++k) {
      const auto& [ours, theirs] = map.pairs()[k];
      const Index size = translate(ours->size());
      const Index wanted = translate(theirs->size());
      TSFUSER_CHECK((ours->isBroadcast() && ours->size() == 1) || holds(equal(size, wanted)),
                    "axis {} of {} has size {}, but {} needs {}, and it was not declared as a broadcast", k,
                    operand->name(), size.hint(), tensor.name(), wanted.hint());
    }
  }
}

Tensors cloneInto(const Fusion& from, Fusion& into, const Tensors& inputs) {
  TSFUSER_CHECK(inputs.size() == from.inputs().size(), "the Fusion has {} inputs, but was given {}",
                from.inputs().size(), inputs.size());
  Cloner cloner(into);
  for (size_t k = 0; k < inputs.size(); ++k) {
    cloner.bind(k, *from.inputs()[k], inputs[k]);
    inputs[k]->setName(from.inputs()[k]->name());
  }
  for (const TensorView* tensor : from.liveTensors()) {
    cloner.copy(*tensor);
  }
  Tensors outputs;
  for (const TensorView* output : from.outputs()) {
    outputs.push_back(cloner.copyOf(output));
  }
  return outputs;
}

}  // namespace tsfuser
