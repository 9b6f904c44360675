#include "fuser/segment/scalarize.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/scans.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

class Scalarizer {
 public:
  Scalarizer(const NestPlan& plan, Buffers& buffers)
      : plan_(plan), buffers_(buffers), graph_(plan.context(), plan.extents(plan.all()), plan.reduced()) {
    for (size_t k = 0; k < plan.axes().size(); ++k) {
      variables_.emplace(plan.axes()[k].variable, graph_.axes()[k].variable);
    }
  }

  LoopNest run(const NestPlan::Target& target) {
    std::for_each(target.lookups.begin(), target.lookups.end(), [&](const Demand* lookup) { nodeOf(lookup); });
    const KernelNode* value = nodeOf(target.value);
    const node::Store& store = target.store;
    graph_.store({{store.buffer, translate(store.address), translate(store.predicate)}, store.is_atomic}, value,
                 plan_.storesRows() ? graph_.all() : graph_.kept());
    LoopNest nest{std::move(graph_), store.buffer, store.is_atomic, plan_.storesRows(), plan_.sizes()};
    nest.overwrites = plan_.overwrites();
    return nest;
  }

 private:
  Index translate(const Index& index) const {
    return substitute(index, [&](const Index& leaf) { return leaf.isHost() ? leaf : variables_.at(leaf); });
  }

  // Operands are made in order, so a lookup has its variable before the demands that are written in it.
  const KernelNode* nodeOf(const Demand* root) {
    const auto isMissing = [&](const Demand* demand) { return nodes_.count(demand) == 0; };
    std::vector<const Demand*> path{root};
    while (isMissing(root)) {
      const Demand* demand = path.back();
      const auto missing = std::find_if(demand->operands.begin(), demand->operands.end(), isMissing);
      if (missing != demand->operands.end()) {
        path.push_back(*missing);
        continue;
      }
      const KernelNode* node = nodes_[demand] = demand->is_computed ? compute(*demand) : load(*demand);
      if (const auto lookup = plan_.lookupVariables().find(demand); lookup != plan_.lookupVariables().end()) {
        variables_.emplace(lookup->second, graph_.lookup(node, lookup->second.node()->operands[0]));
      }
      path.pop_back();
    }
    return nodes_.at(root);
  }

  const KernelNode* load(const Demand& demand) {
    const TensorMemory& memory = buffers_.of(demand.tensor);
    if (memory.buffer->is_scalar) {
      return graph_.load({memory.buffer, 0, 1});
    }
    return graph_.load(
        {memory.buffer, translate(dot(demand.coordinates, memory.strides)), translate(demand.predicate)});
  }

  // Whether `demand` is an element of a sparse product that no entry reaches, or a multiple or a sum of only such.
  bool isStructuralZero(const Demand& demand) const {
    const Expr& expr = *demand.tensor->definition();
    const Demands& operands = demand.operands;
    const auto zeros = static_cast<size_t>(
        std::count_if(operands.begin(), operands.end(), [&](const Demand* x) { return zeros_.count(x) != 0; }));
    if (expr.kind == ExprKind::SparseProduct) {
      return zeros == operands.size();
    }
    const bool adds = expr.op == Op::Add && (expr.kind == ExprKind::Elementwise || expr.number == Number(0.0));
    const bool multiplies = expr.applies(Op::Mul);
    return zeros > 0 && (multiplies || (zeros == operands.size() && (adds || expr.isView())));
  }

  const KernelNode* computeSparseProduct(const Demand& demand) {
    const KernelNode* total = nullptr;
    const bool shares_products = demand.tensor->definition()->matrix->columns <= kMostSharedProducts;
    auto operand = demand.operands.begin();
    for (const SparseMatrix::Entry& entry : entriesFor(demand)) {
      if (const Demand* element = *operand++; zeros_.count(element) == 0) {
        const KernelNode* value = nodes_.at(element);
        if (shares_products || entry.value == 1 || !value->isOp(Op::Mul)) {
          total = addMultiple(total, entry.value, value);
        } else {
          const KernelNode* scaled = addMultiple(nullptr, entry.value, value->operands[0]);
          total = addMultiple(total, 1, graph_.elementwise(Op::Mul, value->dtype, {scaled, value->operands[1]}));
        }
      }
    }
    return total;
  }

  // `total`, which may be null, plus `factor` times `value`. It takes one instruction at most, as in a matrix product.
  const KernelNode* addMultiple(const KernelNode* total, double factor, const KernelNode* value) {
    const DataType dtype = value->dtype;
    if (factor == 1 && (total == nullptr || !value->isOp(Op::Mul))) {
      return total == nullptr ? value : graph_.elementwise(Op::Add, dtype, {total, value});
    }
    KernelNodes operands = factor == 1 ? value->operands : KernelNodes{graph_.constant(factor, dtype), value};
    if (total != nullptr) {
      operands.push_back(total);
    }
    return graph_.elementwise(total == nullptr ? Op::Mul : Op::Fma, dtype, std::move(operands));
  }

  const KernelNode* compute(const Demand& demand) {
    const Expr& expr = *demand.tensor->definition();
    const DataType dtype = demand.tensor->dtype();
    if (isStructuralZero(demand)) {
      zeros_.insert(&demand);
      return graph_.constant(false, dtype);
    }
    const bool is_short_sum =
        expr.kind == ExprKind::Reduce && expr.op == Op::Add && !cost::isLongReduction(*demand.tensor);
    KernelNodes operands;
    for (const Demand* operand : demand.operands) {
      if (!is_short_sum || zeros_.count(operand) == 0) {
        operands.push_back(nodes_.at(operand));
      }
    }
    switch (expr.kind) {
      case ExprKind::SparseProduct:
        return computeSparseProduct(demand);
      case ExprKind::Constant:
        return graph_.constant(expr.number, dtype);
      case ExprKind::Iota:
        return graph_.indexValue(translate(demand.iota), dtype);
      case ExprKind::Elementwise:
        return computeElementwise(expr, std::move(operands));
      case ExprKind::Reduce:
        return computeReduction(demand, operands);
      case ExprKind::Library: {
        const Scan& function = *generatedScan(*demand.tensor);
        return graph_.scan({function.kind, function.is_reversed}, std::move(operands));
      }
      case ExprKind::Read:
        return demand.operand_predicate == 0 ? graph_.constant(false, dtype)
                                             : graph_.zeroUnless(translate(demand.operand_predicate), operands.back());
      case ExprKind::CheckIndex:
        return graph_.check({expr.map.result().coordinates[0], translate(demand.predicate)}, operands[0]);
      default:
        return operands[0];
    }
  }

  const KernelNode* computeElementwise(const Expr& expr, KernelNodes operands) {
    const DataType dtype = expr.output->dtype();
    if (operands.size() < expr.operands.size()) {  // the branch that a Where takes
      return operands[0];
    }
    if (operands.size() == expr.operands.size()) {
      return graph_.elementwise(expr.op, dtype, std::move(operands), expr.approximate);
    }
    // The two factors of a contracted product, and then the other term.
    if (expr.op == Op::Sub) {
      const KernelNode*& negated = operands[plan_.isContracted(expr.operands[0]) ? 2 : 0];
      negated = graph_.elementwise(Op::Neg, dtype, {negated});
    }
    return graph_.elementwise(Op::Fma, dtype, std::move(operands));
  }

  const KernelNode* computeReduction(const Demand& demand, const KernelNodes& operands) {
    const Expr& expr = *demand.tensor->definition();
    const DataType dtype = demand.tensor->dtype();
    if (operands.empty() || !cost::isLongReduction(*demand.tensor)) {
      return reduceUnrolled(graph_, {expr.op, expr.number}, dtype, operands);
    }
    const KernelNode* identity = graph_.constant(reductionIdentity(expr.op, dtype), dtype);
    return graph_.reduce({expr.op, expr.number},
                         graph_.select(translate(demand.operand_predicate), operands[0], identity));
  }

  const NestPlan& plan_;
  Buffers& buffers_;
  KernelGraph graph_;
  std::unordered_map<Index, Index> variables_;  // from the plan's to the graph's
  std::unordered_map<const Demand*, const KernelNode*> nodes_;
  std::unordered_set<const Demand*> zeros_;  // see isStructuralZero
};

}  // namespace

LoopNests scalarize(const NestPlan& plan, Buffers& buffers) {
  LoopNests nests;
  for (const NestPlan::Target& target : plan.targets()) {
    if (LoopNest nest = Scalarizer(plan, buffers).run(target); nest.graph.writesMemory()) {
      nests.push_back(std::move(nest));
    }
  }
  return nests;
}

const KernelNode* reduceUnrolled(KernelGraph& graph, const node::Reduce& reduce, DataType dtype,
                                 const KernelNodes& operands) {
  // Adding to 0.0 does change a float: it makes -0.0 positive.
  const bool starts_neutral = !operands.empty() && reduce.initial == reductionIdentity(reduce.op, dtype) &&
                              !(reduce.op == Op::Add && isFloating(dtype));
  const KernelNode* total = starts_neutral ? nullptr : graph.constant(reduce.initial, dtype);
  for (const KernelNode* next : operands) {
    total = total == nullptr ? next : graph.elementwise(reduce.op, dtype, {total, next});
  }
  return total;
}

}  // namespace tsfuser::segment
