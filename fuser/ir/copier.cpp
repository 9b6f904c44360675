#include "fuser/ir/copier.h"

#include <algorithm>
#include <unordered_set>

#include "fuser/error.h"
#include "fuser/ir/schedule_editor.h"

namespace tsfuser {

TensorView* Copier::placeholder(const TensorView* from) {
  Domain axes;
  for (const IterDomain* axis : from->axes()) {
    axes.push_back(into_.newAxis(axis->type(), (*this)(axis->size())));
  }
  return tensors_[from] = into_.newTensor(from->dtype(), axes);
}

TensorView* Copier::operator()(const TensorView* from) {
  // A chain of tensors may be too long for recursion.
  std::vector<const TensorView*> pending = {from};
  while (!pending.empty()) {
    const TensorView* tensor = pending.back();
    if (tensors_.count(tensor) != 0) {
      pending.pop_back();
      continue;
    }
    const Expr* expr = tensor->definition();
    if (expr == nullptr) {
      throwUnbound(fmt::format("{} is neither computed nor an input: pass it to addInput", tensor->name()));
    }
    const size_t waiting = pending.size();
    std::copy_if(expr->operands.rbegin(), expr->operands.rend(), std::back_inserter(pending),
                 [&](const TensorView* operand) { return tensors_.count(operand) == 0; });
    if (pending.size() == waiting) {
      tensors_.emplace(tensor, copyDefinition(*tensor, (*this)(expr->operands)));
    }
  }
  return tensors_.at(from);
}

Tensors Copier::operator()(const Tensors& from) {
  // Library steps run in the order in which they were made, so their copies keep it.
  std::map<int64_t, const TensorView*> steps;
  std::unordered_set<const TensorView*> seen;
  for (Tensors pending = from; !pending.empty();) {
    const TensorView* tensor = pending.back();
    pending.pop_back();
    const Expr* expr = tensor->definition();
    if (expr != nullptr && tensors_.count(tensor) == 0 && seen.insert(tensor).second) {
      pending.insert(pending.end(), expr->operands.begin(), expr->operands.end());
      if (expr->kind == ExprKind::Library) {
        steps.emplace(tensor->id(), tensor);
      }
    }
  }
  for (const auto& [id, step] : steps) {
    (*this)(step);
  }
  Tensors copies;
  for (const TensorView* tensor : from) {
    copies.push_back((*this)(tensor));
  }
  return copies;
}

Index Copier::operator()(const Index& index) {
  return substitute(index, [&](const Index& leaf) { return copyLeaf(leaf); });
}

Indices Copier::operator()(const Indices& indices) {
  Indices copies;
  for (const Index& index : indices) {
    copies.push_back((*this)(index));
  }
  return copies;
}

IndexMap Copier::operator()(const IndexMap& map) {
  return {(*this)(map.parameters()), {(*this)(map.result().coordinates), (*this)(map.result().predicate)}};
}

Index Copier::copyLeaf(const Index& from) {
  if (const auto found = leaves_.find(from); found != leaves_.end()) {
    return found->second;
  }
  const bool is_shared = from.node()->context == &into_.indices();
  if (isKind(from, IndexKind::Symbol)) {
    if (!is_shared) {
      throwUnbound(fmt::format("the size {} is not that of any input", toString(from)));
    }
    shared_symbols_.push_back(from);
    return leaves_[from] = from;
  }
  const Index extent = (*this)(from.node()->operands[0]);
  return leaves_[from] = is_shared ? from : into_.indices().variable(extent);
}

TensorView* Copier::copyDefinition(const TensorView& tensor, Tensors operands) {
  const auto translate = [&](const Index& index) { return (*this)(index); };
  checkOperandSizes(tensor, translate);
  Domain root;
  for (const IterDomain* axis : tensor.root()) {
    root.push_back(into_.newAxis(axis->type(), translate(axis->size())));
  }
  TensorView* copy = into_.newTensor(tensor.dtype(), root);
  copy->setName(tensor.name());
  Expr expr = *tensor.definition();
  expr.operands = std::move(operands);
  expr.map = (*this)(expr.map);
  if (expr.inverse) {
    expr.inverse = (*this)(*expr.inverse);
  }
  into_.define(copy, std::move(expr));
  ScheduleEditor::copySchedule(tensor, *copy, translate);
  if (tensor.memoryType() == MemoryType::Shared) {
    copy->setMemoryType(MemoryType::Shared);
  }
  return copy;
}

void Copier::throwUnbound(const std::string& message) const {
  throw UserError(message);
}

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

}  // namespace tsfuser
