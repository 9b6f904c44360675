#include "fuser/schedule/kernel_fusion.h"

#include <algorithm>

#include "fuser/ops/inputs.h"
#include "fuser/ops/primitives.h"

namespace tsfuser::schedule {
namespace {

using Kind = Value::Kind;

ExprKind exprKindOf(Kind kind) {
  switch (kind) {
    case Kind::Constant:
      return ExprKind::Constant;
    case Kind::Coordinate:
      return ExprKind::Iota;
    case Kind::Load:
      return ExprKind::Read;
    case Kind::Check:
      return ExprKind::CheckIndex;
    case Kind::Store:
      return ExprKind::Write;
    case Kind::Reduce:
    case Kind::ColumnStore:
      return ExprKind::Reduce;
    default:
      return ExprKind::Elementwise;
  }
}

bool takesInnermost(const TensorView& tensor) {
  const ExprKind kind = tensor.definition()->kind;
  return kind != ExprKind::Read && kind != ExprKind::Write && tensor.memoryType() == MemoryType::Local;
}

}  // namespace

KernelFusion::KernelFusion(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                           std::vector<AxisOrder> groups, Persistence persistence)
    : graph_(graph), fusion_(std::make_unique<Fusion>(context)), groups_(std::move(groups)) {
  const Values live = graph.live();
  const std::vector<std::set<int>> passes = choosePasses(graph, persistence);
  tensors_.resize(passes.size());
  for (const Value* value : live) {
    if (value->array != nullptr) {
      inputFor(value->array);
    }
  }
  for (const Value* value : live) {
    for (const int pass : passes[value->id]) {
      tensors_[value->id][pass] = define(*value, pass);
    }
  }
  for (const Member& member : members_) {
    mergeGroups(member.tensor);
  }
}

void KernelFusion::mergeGroups(TensorView* tensor) const {
  for (size_t group = 0; group < groups_.size(); ++group) {
    for (size_t k = 1; k < groups_[group].size(); ++k) {
      tensor->merge(static_cast<int>(group));
    }
  }
}

TensorView* KernelFusion::inputFor(const Array* array) {
  const auto found = std::find(arrays_.begin(), arrays_.end(), array);
  if (found != arrays_.end()) {
    return fusion_->inputs()[found - arrays_.begin()];
  }
  const FusionGuard guard(fusion_.get());
  // Addresses are worked out already, so every array is one long row.
  TensorView* input = array->is_scalar ? makeScalar(array->dtype)
                                       : makeStridedTensor({kUnbounded}, {{1}, {true}, array->alignment}, array->dtype);
  fusion_->addInput(input);
  arrays_.push_back(array);
  return input;
}

AxisSet KernelFusion::closure(AxisSet axes) const {
  for (const AxisOrder& group : groups_) {
    axes |= (axes & setOf(group)) == 0 ? 0 : setOf(group);
  }
  return axes;
}

Domain KernelFusion::rootOver(AxisSet axes, AxisSet reduced) const {
  Domain root;
  for (const AxisOrder& group : groups_) {
    // An empty group is an axis of one element.
    const bool is_reduced = (reduced & setOf(group)) != 0;
    const bool is_present = is_reduced || (axes & setOf(group)) != 0;
    const IterType type = is_reduced ? IterType::Reduction : is_present ? IterType::Iteration : IterType::Broadcast;
    for (size_t k = 0; k < std::max<size_t>(group.size(), 1); ++k) {
      root.push_back(fusion_->newAxis(type, is_present ? graph_.axes()[group[k]].extent : 1));
    }
  }
  return root;
}

Expr KernelFusion::exprOf(const Value& value, Tensors operands, bool has_loops) {
  Expr expr;
  expr.kind = exprKindOf(value.kind);
  expr.op = value.op;
  expr.number = value.kind == Kind::ColumnStore ? reductionIdentity(value.op, value.dtype) : value.number;
  expr.approximate = value.approximate;
  expr.operands = std::move(operands);
  if (value.isAccess()) {
    expr.operands.insert(expr.operands.begin(), inputFor(value.array));
  }
  if (value.isAccess() || value.kind == Kind::Coordinate || value.kind == Kind::Check) {
    Indices parameters;
    for (const AxisOrder& group : has_loops ? groups_ : std::vector<AxisOrder>{}) {
      for (size_t k = 0; k < std::max<size_t>(group.size(), 1); ++k) {
        parameters.push_back(group.empty() ? 0 : graph_.axes()[group[k]].variable);
      }
    }
    parameters.insert(parameters.end(), value.lookups.begin(), value.lookups.end());
    expr.map = IndexMap(std::move(parameters), {{value.index}, value.guard});
  }
  return expr;
}

TensorView* KernelFusion::addMember(TensorView* tensor, const Value& value, AxisSet axes, int pass) {
  members_.push_back({tensor, &value, axes, pass});
  passes_.emplace(tensor, pass);
  return tensor;
}

TensorView* KernelFusion::define(const Value& value, int pass) {
  if (value.kind == Kind::Parameter) {
    return inputFor(value.array);
  }
  Tensors operands;
  for (const Value* operand : value.operands) {
    operands.push_back(std::prev(tensors_[operand->id].upper_bound(pass))->second);
  }
  const AxisSet reduced = value.kind == Kind::Reduce        ? graph_.reduced()
                          : value.kind == Kind::ColumnStore ? graph_.kept() & ~graph_.batch
                                                            : 0;
  const AxisSet axes = closure(value.axes);
  const bool has_loops = axes != 0 || value.stage > 0 || value.isStore();
  const Domain root = has_loops ? rootOver(axes, reduced) : Domain{};
  TensorView* tensor =
      fusion_->define(fusion_->newTensor(value.dtype, root), exprOf(value, std::move(operands), has_loops));
  if (value.kind == Kind::Store) {
    fusion_->addOutput(tensor);
  } else if (value.kind == Kind::Check) {
    fusion_->keep(tensor);
  }
  if (has_loops) {
    addMember(tensor, value, axes | reduced, pass);
  }
  if (value.kind != Kind::Reduce) {
    return tensor;
  }
  std::vector<bool> new_axes;
  std::transform(root.begin(), root.end(), std::back_inserter(new_axes),
                 [](const auto* x) { return x->isReduction(); });
  return addMember(broadcast(tensor, new_axes), value, axes, pass + 1);
}

KernelFusion::Member& KernelFusion::addCopyAfter(const Member& member) {
  const auto place = members_.begin() + (&member - members_.data()) + 1;
  return *members_.insert(place, {member.tensor->cacheAfter(), member.value, member.axes, member.pass});
}

KernelFusion::Member& KernelFusion::addCopyBefore(const Member& store) {
  Expr* write = store.tensor->definition();
  Expr expr;
  expr.operands = {write->operands[1]};
  TensorView* copy =
      fusion_->define(fusion_->newTensor(store.tensor->dtype(), rootOver(store.axes, 0)), std::move(expr));
  mergeGroups(copy);
  fusion_->replaceOperand(write, write->operands[1], copy);
  return *members_.insert(members_.begin() + (&store - members_.data()), {copy, store.value, store.axes, store.pass});
}

bool KernelFusion::outlivesPass(const Member& member) const {
  const std::vector<Expr*>& uses = member.tensor->uses();
  return std::any_of(uses.begin(), uses.end(), [&](const Expr* use) { return passes_.at(use->output) != member.pass; });
}

void KernelFusion::inlineMembers(const std::function<int(const Member&)>& outer) {
  std::unordered_map<const TensorView*, const Member*> member_of;
  for (const Member& member : members_) {
    member_of.emplace(member.tensor, &member);
  }
  for (const Member& member : members_) {
    TensorView& tensor = *member.tensor;
    const bool is_innermost =
        takesInnermost(tensor) && tensor.definition()->kind != ExprKind::Reduce &&
        std::all_of(tensor.uses().begin(), tensor.uses().end(), [&](const Expr* use) {
          const Member& consumer = *member_of.at(use->output);
          return takesInnermost(*consumer.tensor) && consumer.axes == member.axes && consumer.pass == member.pass;
        });
    if (!tensor.uses().empty()) {
      tensor.inlineAt(is_innermost ? -1 : outer(member));
    }
  }
}

}  // namespace tsfuser::schedule
