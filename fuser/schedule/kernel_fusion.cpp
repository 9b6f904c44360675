#include "fuser/schedule/kernel_fusion.h"

#include <algorithm>

#include "fuser/ops/inputs.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/scans.h"
#include "fuser/overloaded.h"

namespace tsfuser::schedule {
namespace {

// The definition of a tensor that computes `node`, without its operands. Its map gives `parameters` as one address.
Expr definitionOf(const KernelNode& node, const Indices& parameters) {
  Expr expr;
  const auto mapTo = [&](ExprKind kind, const Index& index, const Index& predicate) {
    expr.kind = kind;
    expr.map = IndexMap(parameters, {{index}, predicate});
  };
  const auto reduceBy = [&](Op op, const Number& initial) {
    expr.kind = ExprKind::Reduce;
    expr.op = op;
    expr.number = initial;
  };
  std::visit(
      Overloaded{[&](const node::Constant& constant) {
                   expr.kind = ExprKind::Constant;
                   expr.number = constant.number;
                 },
                 [](const node::Scalar&) {},  // it is an input
                 [&](const node::IndexValue& value) { mapTo(ExprKind::Iota, value.index, 1); },
                 [&](const node::RaggedCoordinate& ragged) {
                   Indices with_length = parameters;
                   with_length.emplace_back(0);  // the map does not use the operand
                   expr.kind = ExprKind::Iota;
                   expr.map = IndexMap(with_length, {{ragged.coordinate}});
                 },
                 [&](const node::Elementwise& elementwise) {
                   expr.op = elementwise.op;
                   expr.approximate = elementwise.approximate;
                 },
                 [&](const node::Load& load) { mapTo(ExprKind::Read, load.address, load.predicate); },
                 [&](const node::Store& store) {
                   mapTo(ExprKind::Write, store.address, store.predicate);
                   expr.op = store.is_atomic ? Op::Add : Op::Copy;
                 },
                 [&](const node::Check& check) { mapTo(ExprKind::CheckIndex, check.bound, check.predicate); },
                 [&](const node::Reduce& reduce) { reduceBy(reduce.op, reduce.initial); },
                 [&](const node::Scan& scan) {  // see fuser/lower/scan_steps.h
                   auto function = std::make_shared<Scan>(scan.kind, -1, scan.is_reversed, /*generated=*/true);
                   expr.op = Op::Add;  // anything but a copy, which would count as a view
                   expr.call = std::make_shared<LibraryCall>(LibraryCall{std::move(function), {}, {}});
                 },
                 [&](const node::ColumnStore& store) { reduceBy(store.op, reductionIdentity(store.op, node.dtype)); }},
      node.operation);
  return expr;
}

// Whether `tensor` is work in registers, which can be done in a consumer's innermost loop.
bool takesInnermost(const TensorView& tensor) {
  const ExprKind kind = tensor.definition()->kind;
  return kind != ExprKind::Read && kind != ExprKind::Write && tensor.memoryType() == MemoryType::Local &&
         generatedScan(tensor) == nullptr;
}

}  // namespace

KernelFusion::KernelFusion(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                           std::vector<AxisOrder> groups, Persistence persistence)
    : graph_(graph), fusion_(std::make_unique<Fusion>(context)), groups_(std::move(groups)) {
  const KernelNodes live = graph.live();
  const std::vector<std::set<int>> passes = choosePasses(graph, persistence);
  tensors_.resize(passes.size());
  for (const KernelNode* node : live) {
    if (node->buffer() != nullptr) {
      inputFor(node->buffer());
    }
  }
  for (const KernelNode* node : live) {
    for (const int pass : passes[node->id]) {
      tensors_[node->id][pass] = define(*node, pass);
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

TensorView* KernelFusion::inputFor(const GlobalBuffer* buffer) {
  const auto found = std::find(buffers_.begin(), buffers_.end(), buffer);
  if (found != buffers_.end()) {
    return fusion_->inputs()[found - buffers_.begin()];
  }
  const FusionGuard guard(fusion_.get());
  // Addresses are worked out already, so every buffer is one long row.
  TensorView* input = buffer->is_scalar
                          ? makeScalar(buffer->dtype)
                          : makeStridedTensor({kUnbounded}, {{1}, {true}, buffer->alignment}, buffer->dtype);
  fusion_->addInput(input);
  buffers_.push_back(buffer);
  return input;
}

AxisSet KernelFusion::wholeGroups(AxisSet axes) const {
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

Expr KernelFusion::exprOf(const KernelNode& node, Tensors operands, bool has_loops) {
  Indices parameters;
  for (const AxisOrder& group : has_loops ? groups_ : std::vector<AxisOrder>{}) {
    for (size_t k = 0; k < std::max<size_t>(group.size(), 1); ++k) {
      parameters.push_back(group.empty() ? 0 : graph_.axes()[group[k]].variable);
    }
  }
  parameters.insert(parameters.end(), node.lookups.begin(), node.lookups.end());
  Expr expr = definitionOf(node, parameters);
  expr.operands = std::move(operands);
  if (node.access() != nullptr) {
    expr.operands.insert(expr.operands.begin(), inputFor(node.buffer()));
  }
  return expr;
}

TensorView* KernelFusion::addMember(TensorView* tensor, const KernelNode& node, AxisSet axes, int pass) {
  members_.push_back({tensor, &node, axes, pass});
  passes_.emplace(tensor, pass);
  return tensor;
}

TensorView* KernelFusion::define(const KernelNode& node, int pass) {
  if (node.is<node::Scalar>()) {
    return inputFor(node.buffer());
  }
  Tensors operands;
  for (const KernelNode* operand : node.operands) {
    operands.push_back(std::prev(tensors_[operand->id].upper_bound(pass))->second);
  }
  const AxisSet reduced = node.is<node::Reduce>()        ? graph_.reduced()
                          : node.is<node::ColumnStore>() ? graph_.kept() & ~graph_.columns.batch
                                                         : 0;
  const AxisSet axes = wholeGroups(node.axes);
  const bool has_loops = axes != 0 || node.stage > 0 || node.writesMemory();
  const Domain root = has_loops ? rootOver(axes, reduced) : Domain{};
  TensorView* tensor =
      fusion_->define(fusion_->newTensor(node.dtype, root), exprOf(node, std::move(operands), has_loops));
  if (node.is<node::Store>()) {
    fusion_->addOutput(tensor);
  } else if (node.is<node::Check>()) {
    fusion_->keep(tensor);
  }
  if (has_loops) {
    addMember(tensor, node, axes | reduced, pass);
  }
  if (!node.is<node::Reduce>()) {
    return tensor;
  }
  std::vector<bool> new_axes;
  std::transform(root.begin(), root.end(), std::back_inserter(new_axes),
                 [](const auto* x) { return x->isReduction(); });
  return addMember(broadcast(tensor, new_axes), node, axes, pass + 1);
}

KernelFusion::Member& KernelFusion::addCopyAfter(const Member& member) {
  const auto place = members_.begin() + (&member - members_.data()) + 1;
  return *members_.insert(place, {member.tensor->cacheAfter(), member.node, member.axes, member.pass});
}

KernelFusion::Member& KernelFusion::addCopyBefore(const Member& store) {
  Expr* write = store.tensor->definition();
  Expr expr;
  expr.operands = {write->operands[1]};
  TensorView* copy =
      fusion_->define(fusion_->newTensor(store.tensor->dtype(), rootOver(store.axes, 0)), std::move(expr));
  mergeGroups(copy);
  fusion_->replaceOperand(write, write->operands[1], copy);
  return *members_.insert(members_.begin() + (&store - members_.data()), {copy, store.node, store.axes, store.pass});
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
