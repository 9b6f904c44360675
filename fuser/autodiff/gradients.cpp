#include "fuser/autodiff/gradients.h"

#include <algorithm>

#include "fuser/autodiff/channel_sums.h"
#include "fuser/autodiff/gradient_rounding.h"
#include "fuser/autodiff/rebuilder.h"
#include "fuser/einsum/component_indices.h"
#include "fuser/ir/library_call.h"
#include "fuser/ir/sparse_matrix.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/primitive_table.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/reductions.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

// The axes along which `tensor` was spread to the sizes of `gradient`.
std::vector<int> spreadAxes(const TensorView& gradient, const TensorView& tensor) {
  const Indices from = gradient.sizes();
  const Indices to = tensor.sizes();
  std::vector<int> axes;
  for (size_t k = 0; k < from.size(); ++k) {
    if (to.empty() || (to[k] == 1 && from[k] != 1)) {
      axes.push_back(static_cast<int>(k));
    }
  }
  return axes;
}

TensorView* sumTo(TensorView* gradient, const TensorView& tensor) {
  const std::vector<int> axes = spreadAxes(*gradient, tensor);
  if (axes.empty()) {
    return gradient;
  }
  TensorView* sum = reduce(Op::Add, axes, gradient);
  return tensor.rank() == 0 ? sum : restoreAxes(sum, axes).tensor();
}

// Removes axes of size 1. Those that sumTo has just put back are simply left out again.
TensorView* dropAxes(TensorView* tensor, const std::vector<bool>& dropped) {
  const Expr* expr = tensor->definition();
  bool undoes = expr != nullptr && expr->kind == ExprKind::Broadcast;
  std::vector<int> axes;
  std::vector<bool> remaining;
  for (size_t k = 0; k < dropped.size(); ++k) {
    if (dropped[k]) {
      axes.push_back(static_cast<int>(k));
      undoes = undoes && expr->new_axes[k];
    } else if (undoes) {
      remaining.push_back(expr->new_axes[k]);
    }
  }
  if (!undoes) {
    return squeeze(tensor, axes);
  }
  TensorView* operand = expr->operands[0];
  return static_cast<int>(remaining.size()) == operand->rank() ? operand : broadcast(operand, remaining);
}

TensorView* reductionGradient(const Expr& expr, TensorView* gradient) {
  const Term x = expr.operands[0];
  const std::vector<int> axes = reducedAxes(*expr.output);
  const auto spread = [&](TensorView* reduced) { return restoreAxes(reduced, axes); };
  const auto count = [&](const Term& flags) { return spread(reduce(Op::Add, axes, cast(flags, x->dtype()))); };
  if (expr.op == Op::Add) {
    return expand(spread(gradient), x->sizes());
  }
  if (expr.op == Op::Mul) {
    // The product of the other elements. `zeros` is 0, but carries the second derivative where one of them is zero.
    const Term is_zero = eq(x, 0);
    const Term nonzero = where(is_zero, 1, x);
    const Term zero = where(is_zero, x, 0);
    const Term zeros = spread(reduce(Op::Add, axes, zero)) - zero;
    const Term other_zeros = count(is_zero) - is_zero;
    const Term others = spread(reductionOp(Op::Mul, axes, expr.number, nonzero)) / nonzero;
    // A zero beside finite numbers makes their product 0, also where it overflows or this element is not finite.
    const Term is_unbounded = ~isFinite(x);
    const Term vanishes = (other_zeros > 0) & eq(count(is_unbounded), is_unbounded) & ~isFinite(others);
    return spread(gradient) * where(vanishes, 0, others) *
           where(eq(other_zeros, 0), 1, where(eq(other_zeros, 1), zeros, 0));
  }
  // Ties share the gradient, and so do NaNs. The extreme is found anew, since a value that is computed again may round
  // differently from the one that forward saw.
  const Term is_extreme = eq(x, spread(reductionOp(expr.op, axes, expr.number, x))) | isNan(x);
  return spread(gradient) / count(is_extreme) * is_extreme;
}

TensorView* scatterGradient(const Expr& expr, size_t k, TensorView* gradient) {
  const Tensors lookups(expr.operands.begin() + 2, expr.operands.end());
  if (k == 1) {
    return gatherRead(gradient, expr.operands[1]->sizes(), expr.map, lookups);
  }
  return expr.op == Op::Add ? gradient : overwrite(gradient, zeroGradient(expr.operands[1]), expr.map, lookups);
}

// The parts of y = exp(x) * (1 / sum(exp(x))).
struct Softmax {
  TensorView* x = nullptr;
  std::vector<int> axes;
  Tensors between;
};

std::optional<Softmax> asSoftmax(const TensorView& y) {
  Softmax softmax;
  // The operand of `tensor`, if it is defined as asked.
  const auto undo = [&](TensorView* tensor, ExprKind kind, Op op) -> TensorView* {
    const Expr* expr = tensor != nullptr ? tensor->definition() : nullptr;
    if (expr == nullptr || expr->kind != kind || expr->op != op) {
      return nullptr;
    }
    softmax.between.push_back(tensor);
    return expr->operands[0];
  };
  const Expr* product = y.definition();
  if (product == nullptr || product->kind != ExprKind::Elementwise || product->op != Op::Mul) {
    return std::nullopt;
  }
  TensorView* weights = product->operands[0];
  softmax.x = undo(weights, ExprKind::Elementwise, Op::Exp);
  TensorView* spread = undo(product->operands[1], ExprKind::Elementwise, Op::Reciprocal);
  TensorView* total = undo(spread, ExprKind::Broadcast, Op::Copy);
  if (softmax.x == nullptr || undo(total, ExprKind::Reduce, Op::Add) != weights) {
    return std::nullopt;
  }
  softmax.axes = reducedAxes(*total);
  const std::vector<bool>& new_axes = spread->definition()->new_axes;
  const bool restores_axes = spread->rank() == y.rank() && total->definition()->number == Number(0.0) &&
                             std::all_of(softmax.axes.begin(), softmax.axes.end(), [&](int k) { return new_axes[k]; });
  return restores_axes ? std::optional(std::move(softmax)) : std::nullopt;
}

// What has reached one tensor from its consumers.
struct Contributions {
  // Not yet summed over broadcast axes; one for each shape, so that each shape costs one reduction.
  Tensors dense;
  // Reads that may take an element twice, with their gradients.
  std::vector<std::pair<const Expr*, TensorView*>> scattered;
  ChannelSums open_sums;

  void add(TensorView* gradient) {
    const Indices sizes = gradient->sizes();
    const auto alike = std::find_if(dense.begin(), dense.end(), [&](TensorView* t) { return t->sizes() == sizes; });
    if (alike == dense.end()) {
      dense.push_back(gradient);
    } else {
      *alike = tsfuser::add(*alike, gradient);
    }
  }

  // Writes out the sums over components, and moves those over their channels to `open_sums`.
  void sumByComponents(const TensorView& tensor, ComponentIndices& components) {
    for (TensorView* gradient : std::exchange(dense, {})) {
      const std::vector<int> spread = spreadAxes(*gradient, tensor);
      if (spread.empty() || tensor.rank() == 0 || !components.hasComponents(*gradient)) {
        dense.push_back(gradient);
        continue;
      }
      const std::vector<int> choosing = components.componentAxes(*gradient);
      std::vector<int> axes;
      std::set_intersection(spread.begin(), spread.end(), choosing.begin(), choosing.end(), std::back_inserter(axes));
      gradient = axes.empty() ? gradient : sumComponents(gradient, axes);
      if (const std::vector<int> rest = spreadAxes(*gradient, tensor);
          rest.size() == 1 && gradient->sizes()[rest[0]].isConstant()) {
        open_sums.add(gradient, rest[0]);
      } else {
        dense.push_back(gradient);
      }
    }
  }

  // The scatters are chained, so that they share one buffer.
  TensorView* total(const TensorView& tensor) const {
    TensorView* sum = open_sums.total();
    for (TensorView* gradient : dense) {
      TensorView* term = sumTo(gradient, tensor);
      sum = sum == nullptr ? term : tsfuser::add(sum, term).tensor();
    }
    for (const auto& [expr, gradient] : scattered) {
      sum = accumulate(sum == nullptr ? zeroGradient(&tensor) : sum, gradient, expr->map,
                       {expr->operands.begin() + 1, expr->operands.end()});
    }
    return sum;
  }
};

void contribute(const Expr& expr, size_t k, TensorView* gradient, Contributions& into) {
  const Indices sizes = expr.operands[k]->sizes();
  switch (expr.kind) {
    case ExprKind::Elementwise:
      if (TensorView* local = operandGradient(expr, k, gradient)) {
        into.add(expand(keepingRounded(local, gradient), gradient->sizes()));
      }
      break;
    case ExprKind::Broadcast:
      into.add(dropAxes(gradient, expr.new_axes));
      break;
    case ExprKind::Reduce:
      into.add(reductionGradient(expr, gradient));
      break;
    case ExprKind::SparseProduct:
      into.add(sparseProduct(std::make_shared<SparseMatrix>(expr.matrix->transposed()), gradient));
      break;
    case ExprKind::Read:
      if (expr.inverse) {
        into.add(read(gradient, sizes, *expr.inverse, expr.map));
      } else {
        into.scattered.emplace_back(&expr, gradient);
      }
      break;
    default:
      into.add(scatterGradient(expr, k, gradient));
  }
}

// What `outputs` need, each after its operands, with the library steps in the order of the program. Their gradients
// then come in the reverse of it, as in eager, so each is used soon after it is made.
Tensors inOrderOfSteps(const Tensors& outputs) {
  Tensors roots;
  for (TensorView* tensor : dependencyOrder(outputs)) {
    if (tensor->isMadeBy(ExprKind::Library)) {
      roots.push_back(tensor);
    }
  }
  std::sort(roots.begin(), roots.end(), [](const TensorView* a, const TensorView* b) { return a->id() < b->id(); });
  roots.insert(roots.end(), outputs.begin(), outputs.end());
  return dependencyOrder(roots);
}

// An operand counts as reached even if `gradient` is null.
void passToOperands(const Expr& expr, TensorView* gradient, const TensorSet& needing,
                    std::unordered_map<const TensorView*, Contributions>& reached) {
  std::vector<bool> wanted;
  for (size_t k = 0; k < expr.operands.size(); ++k) {
    wanted.push_back(needing.count(expr.operands[k]) != 0 && passesGradient(expr, k));
  }
  // One library step may give the gradients of several operands.
  const bool asks_library =
      gradient != nullptr && expr.kind == ExprKind::Library && std::count(wanted.begin(), wanted.end(), true) != 0;
  const Tensors from_library = asks_library ? expr.call->function->gradients(expr, gradient, wanted) : Tensors();
  for (size_t k = 0; k < wanted.size(); ++k) {
    if (!wanted[k]) {
      continue;
    }
    Contributions& contributions = reached[expr.operands[k]];
    if (asks_library) {
      contributions.add(cast(from_library.at(k), computeType(expr.operands[k]->dtype())));
    } else if (gradient != nullptr) {
      contribute(expr, k, gradient, contributions);
    }
  }
}

}  // namespace

bool passesGradient(const Expr& expr, size_t k) {
  switch (expr.kind) {
    case ExprKind::Elementwise:
      return passesGradient(expr.op, k);
    case ExprKind::Broadcast:
    case ExprKind::Reduce:
    case ExprKind::Read:
      return k == 0;
    case ExprKind::Accumulate:
      return k < 2;
    case ExprKind::Library:
      return expr.call->function->passesGradient(expr.result, k);
    case ExprKind::SparseProduct:
      return true;
    default:
      return false;
  }
}

TensorSet needingGradients(const Tensors& roots, const Tensors& sources) {
  TensorSet needing(sources.begin(), sources.end());
  for (const TensorView* tensor : dependencyOrder(roots)) {
    const Expr* expr = tensor->definition();
    for (size_t k = 0; expr != nullptr && isFloating(tensor->dtype()) && k < expr->operands.size(); ++k) {
      if (needing.count(expr->operands[k]) != 0 && passesGradient(*expr, k)) {
        needing.insert(tensor);
      }
    }
  }
  return needing;
}

Gradients differentiate(const Tensors& outputs, const Tensors& seeds, const Tensors& sources) {
  Gradients gradients;
  if (outputs.empty()) {
    return gradients;
  }
  const FusionGuard guard(outputs[0]->fusion());
  const TensorSet needing = needingGradients(outputs, sources);
  const TensorSet is_source(sources.begin(), sources.end());
  ComponentIndices components;
  std::unordered_map<const TensorView*, Contributions> reached;
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (seeds[k] != nullptr && needing.count(outputs[k]) != 0) {
      reached[outputs[k]].add(cast(seeds[k], computeType(outputs[k]->dtype())));
    }
  }
  const Tensors order = inOrderOfSteps(outputs);
  for (auto tensor = order.rbegin(); tensor != order.rend(); ++tensor) {
    const auto found = reached.find(*tensor);
    if (found == reached.end()) {
      continue;
    }
    Contributions& own = found->second;
    TensorView*& entry = gradients[*tensor];
    own.sumByComponents(**tensor, components);
    if (const TensorView* operand = own.open_sums.isEmpty() || is_source.count(*tensor) != 0
                                        ? nullptr
                                        : ChannelSums::operandToPassTo(**tensor, needing)) {
      own.open_sums.passOn(**tensor, reached[operand].open_sums);
      entry = zeroGradient(*tensor);
    }
    TensorView* gradient = own.total(**tensor);
    gradient = gradient != nullptr ? roundedAtBranch(gradient, **tensor) : nullptr;
    entry = gradient != nullptr ? gradient : entry;
    // The rules of its primitives would read the exponentials. This one reads the result, which the next op often
    // saves.
    if (const std::optional<Softmax> softmax = gradient != nullptr ? asSoftmax(**tensor) : std::nullopt) {
      const Term y = *tensor;
      reached[softmax->x].add(y * (Term(gradient) - sum(y * gradient, softmax->axes, /*keep=*/true)));
      for (const TensorView* passed_over : softmax->between) {
        gradients[passed_over] = zeroGradient(passed_over);
      }
      continue;
    }
    if (const Expr* expr = (*tensor)->definition()) {
      passToOperands(*expr, gradient, needing, reached);
    }
  }
  return gradients;
}

TensorView* seedFor(const TensorView* output) {
  return output->fusion()->newTensor(output->dtype(), newAxes(*output->fusion(), output->sizes()));
}

TensorView* zeroGradient(const TensorView* tensor) {
  const FusionGuard guard(tensor->fusion());
  return expand(constant(0.0, computeType(tensor->dtype())), tensor->sizes());
}

}  // namespace tsfuser
