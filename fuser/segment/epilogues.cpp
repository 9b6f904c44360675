#include "fuser/segment/epilogues.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "fuser/ir/extents.h"
#include "fuser/ir/view_origin.h"
#include "fuser/ops/library.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/views.h"

namespace tsfuser::segment {
namespace {

// The tensor of `dtype` that `value` is, or was widened from. Null if there is none.
TensorView* heldAs(TensorView* value, DataType dtype) {
  if (value->dtype() != dtype) {
    value = value->isMadeBy(Op::Cast) ? value->operand() : value;
  }
  return value->dtype() == dtype ? value : nullptr;
}

// The sum of `terms`, which vary along `axis` alone, as a vector of `length`.
TensorView* biasFrom(const Tensors& terms, int axis, const Index& length, DataType dtype) {
  TensorView* sum = nullptr;
  for (TensorView* term : terms) {
    for (int k = term->rank(); k-- > 0;) {
      term = k == axis ? term : select(term, k, 0);
    }
    term = expand(term, {length});
    sum = sum == nullptr ? term : elementwise(Op::Add, {sum, term}, term->dtype());
  }
  return asStored(sum != nullptr ? sum : expand(constant(0.0, computeType(dtype)), {length}), dtype);
}

class Absorber {
 public:
  explicit Absorber(Fusion& fusion) : fusion_(fusion) {
    for (TensorView* tensor : fusion.liveTensors()) {
      for (TensorView* operand : tensor->definition() == nullptr ? Tensors{} : tensor->definition()->operands) {
        readers_[operand].push_back(tensor);
        if (tensor->isMadeBy(ExprKind::Library)) {
          noteStored(operand);
        }
      }
    }
    for (TensorView* output : fusion.outputs()) {
      readers_[output].push_back(output);
      noteStored(output);
    }
  }

  void absorb(TensorView* relu) {
    const Tensors terms = termsOf(relu->operand());
    // The step that comes last has the results of the others at hand.
    TensorView* host = nullptr;
    for (TensorView* term : terms) {
      TensorView* result = resultBehind(term);
      if (result != nullptr && result->sizes() == relu->sizes() && (host == nullptr || result->id() > host->id())) {
        host = result;
      }
    }
    const Tensors holders = host == nullptr ? Tensors{} : holdersOf(relu, host->dtype());
    const std::optional<Tensors> operands = holders.empty() ? std::nullopt : operandsFor(host, terms);
    if (!operands) {
      return;
    }
    LibraryCall call = *host->definition()->call;
    call.function = std::exchange(call.with_epilogue, nullptr);
    call.operands.push_back({OperandLayouts::Dense, {0}});
    call.operands.resize(operands->size(), {OperandLayouts::Dense, call.result_orders[0]});
    TensorView* result =
        callLibrary(std::make_shared<LibraryCall>(std::move(call)), *operands, {{host->dtype(), host->sizes()}})[0];
    for (TensorView* holder : holders) {
      redefine(holder, result);
    }
    redefine(relu, result);
  }

 private:
  void noteStored(const TensorView* tensor) {
    while (stored_.insert(tensor).second && tensor->definition() != nullptr && tensor->definition()->isView()) {
      tensor = tensor->operand();
    }
  }

  bool hasOneReader(const TensorView* tensor) const { return readers_.at(tensor).size() == 1; }

  // The terms of `sum`, as far as nothing else needs the partial sums.
  Tensors termsOf(TensorView* sum) const {
    Tensors terms;
    for (Tensors pending{sum}; !pending.empty();) {
      TensorView* next = pending.back();
      pending.pop_back();
      if (next->isMadeBy(Op::Add) && hasOneReader(next)) {
        pending.insert(pending.end(), next->definition()->operands.begin(), next->definition()->operands.end());
      } else {
        terms.push_back(next);
      }
    }
    return terms;
  }

  // The result that `term` is, if its step offers an epilogue and nothing else needs it. Otherwise null.
  TensorView* resultBehind(TensorView* term) const {
    TensorView* result = term->isMadeBy(Op::Cast) ? term->operand() : term;
    const bool offers = result->isMadeBy(ExprKind::Library) && result->definition()->call->with_epilogue != nullptr;
    return offers && term->dtype() == computeType(result->dtype()) && hasOneReader(term) && hasOneReader(result)
               ? result
               : nullptr;
  }

  // The tensors of `dtype` through which all the readers of `relu` see it. None unless one of them must be stored, as
  // the readers otherwise do the work in passing.
  Tensors holdersOf(TensorView* relu, DataType dtype) const {
    const Tensors holders = relu->dtype() == dtype ? Tensors{relu} : readers_.at(relu);
    const auto holds_it = [&](const TensorView* x) {
      return x->dtype() == dtype && (x == relu || x->isMadeBy(Op::Cast));
    };
    const auto is_stored = [&](const TensorView* x) { return stored_.count(x) != 0; };
    return std::all_of(holders.begin(), holders.end(), holds_it) &&
                   std::any_of(holders.begin(), holders.end(), is_stored)
               ? holders
               : Tensors{};
  }

  // Those of the step of `host`, then a bias, and then a residual if there is one. None if `terms` are anything else.
  std::optional<Tensors> operandsFor(TensorView* host, const Tensors& terms) const {
    const DataType dtype = host->dtype();
    const int axis = host->definition()->call->result_orders[0].back();
    Tensors biases;
    Tensors residuals;
    for (TensorView* term : terms) {
      const Indices extents = extentsOf(*term);
      TensorView* held = heldAs(term, dtype);
      if (held == host) {
        continue;
      }
      // The bias is rounded to `dtype`, which would be wrong for a wider number.
      if (!extents.empty() && product(extents) == extents[axis] && isWidenedFrom(*term, dtype)) {
        biases.push_back(term);
      } else if (held != nullptr && extents == host->sizes() && isInMemory(*held)) {
        residuals.push_back(held);
      } else {
        return std::nullopt;
      }
    }
    if (residuals.size() > 1) {
      return std::nullopt;
    }
    Tensors operands = host->definition()->operands;
    operands.push_back(biasFrom(biases, axis, host->sizes()[axis], dtype));
    operands.insert(operands.end(), residuals.begin(), residuals.end());
    return operands;
  }

  bool isInMemory(const TensorView& tensor) const {
    return tensor.definition() == nullptr || tensor.isMadeBy(ExprKind::Library) || stored_.count(&tensor) != 0;
  }

  void redefine(TensorView* tensor, TensorView* value) {
    Expr expr;
    expr.op = tensor->dtype() == value->dtype() ? Op::Copy : Op::Cast;
    expr.operands = {value};
    fusion_.define(tensor, std::move(expr));
  }

  Fusion& fusion_;
  // Both are as they were before any epilogue was absorbed. An output counts among its own readers.
  std::unordered_map<const TensorView*, Tensors> readers_;
  std::unordered_set<const TensorView*> stored_;
};

}  // namespace

void absorbEpilogues(Fusion& fusion) {
  Tensors relus = fusion.liveTensors();
  relus.erase(std::remove_if(relus.begin(), relus.end(), [](const TensorView* x) { return !x->isMadeBy(Op::Relu); }),
              relus.end());
  if (relus.empty()) {
    return;
  }
  const FusionGuard guard(&fusion);
  Absorber absorber(fusion);
  for (TensorView* relu : relus) {
    absorber.absorb(relu);
  }
}

}  // namespace tsfuser::segment
