#include "fuser/segment/materialization.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/error.h"
#include "fuser/ir/extents.h"
#include "fuser/schedule/row_limits.h"
#include "fuser/segment/recomputation.h"
#include "fuser/segment/rows.h"

namespace tsfuser::segment {
namespace {

bool isAccumulate(const TensorView* tensor) {
  return tensor->definition() != nullptr && tensor->definition()->kind == ExprKind::Accumulate;
}

// Whether storing `tensor` could be better than storing its operand. It cannot if it only repeats or widens that.
bool isCandidate(const TensorView& tensor) {
  const Expr& expr = *tensor.definition();
  switch (expr.kind) {
    case ExprKind::Elementwise:
      return expr.op != Op::Copy && expr.op != Op::Detach &&
             (expr.op != Op::Cast || sizeOf(tensor.dtype()) <= sizeOf(expr.operands[0]->dtype()));
    case ExprKind::Read:
      return cost::elementCount(tensor) <= cost::elementCount(*expr.operands[0]);
    case ExprKind::Reduce:
      return true;
    default:
      return false;
  }
}

class Materializer {
 public:
  Materializer(const Fusion& fusion, const TensorSet& contracted, Buffers& buffers, const CompileOptions& options)
      : fusion_(fusion), contracted_(contracted), buffers_(buffers), options_(options) {}

  Materialization run() {
    const Tensors live = fusion_.liveTensors();
    estimates_ = estimateWork(live);
    for (size_t k = fusion_.outputs().size(); k-- > 0;) {
      addOutputNest(k);
    }
    for (auto tensor = live.rbegin(); tensor != live.rend(); ++tensor) {
      if ((*tensor)->definition() != nullptr) {
        visit(**tensor);
      }
    }
    std::reverse(result_.nests.begin(), result_.nests.end());
    return std::move(result_);
  }

 private:
  // The number of the new nest, unless there is nothing to store.
  std::optional<size_t> addNest(int level, const TensorView* values, const Indices& sizes, const TensorMemory& memory,
                                const Expr* scatter = nullptr) {
    if (isEmpty(sizes)) {
      return std::nullopt;
    }
    result_.nests.push_back(std::make_unique<NestPlan>(values, sizes, memory, scatter, contracted_));
    levels_.push_back(level);
    collectDemands(levels_.size() - 1);
    return levels_.size() - 1;
  }

  void collectDemands(size_t nest) {
    for (Demand* demand : result_.nests[nest]->takeNewDemands()) {
      pending_[demand->tensor][nest].push_back(demand);
    }
  }

  // An output that is the memory of a computed tensor gets its nest when that tensor is visited.
  void addOutputNest(size_t number) {
    const TensorView* output = fusion_.outputs()[number];
    const TensorMemory& memory = buffers_.ofOutput(number);
    if (const Expr* write = output->definition(); write != nullptr && write->kind == ExprKind::Write) {
      addNest(0, write->operands[1], output->sizes(), buffers_.of(write->operands[0]), write);
    } else if (const TensorView* source = withoutCopies(output); buffers_.of(source).buffer != memory.buffer) {
      addNest(0, source, output->sizes(), memory);
    }
  }

  // A sum of scatters shares one buffer: its base is stored, and then each scatter adds to it.
  void addScatterNests(const TensorView& tensor, int level) {
    TSFUSER_SUPPORT(!options_.deterministic || !isFloating(tensor.dtype()),
                    "a scatter of floats is not deterministic, and deterministic algorithms were asked for");
    if (isEmpty(tensor.sizes())) {
      return;
    }
    const TensorMemory& memory = buffers_.of(&tensor);
    const TensorView* base = &tensor;
    do {
      const Expr* scatter = base->definition();
      addNest(level, scatter->operands[1], scatter->operands[1]->sizes(), memory, scatter);
      base = scatter->operands[0];
    } while (isAccumulate(base) && base->uses().size() == 1 && !buffers_.isReturned(base));
    addNest(level + 1, base, tensor.sizes(), memory);
  }

  Readers readersOf(const TensorView& tensor) {
    Readers readers;
    for (const auto& [nest, demands] : pending_[&tensor]) {
      readers.push_back({result_.nests[nest].get(), levels_[nest], demands});
    }
    return readers;
  }

  // Why `tensor` is materialized, or null if its readers compute it.
  const char* reasonToMaterialize(const TensorView& tensor, const Readers& readers) const {
    if (isAccumulate(&tensor)) {
      return "it is the result of a scatter";
    }
    if (!isCandidate(tensor)) {
      return nullptr;
    }
    const WorkEstimate& work = estimates_.at(&tensor);
    for (size_t k = 0; k < readers.size() && work.reduction != nullptr; ++k) {
      if (const char* refusal = fitRows(*readers[k].nest, readers[k].demands, estimates_, options_.device).refusal) {
        return refusal;
      }
    }
    if (const char* excess =
            exceedsCodeLimits(tensor, work, readers, schedule::mostAccumulatorBytes(options_.device))) {
      return excess;
    }
    return isCheaperToStore(tensor, work, readers, buffers_.isReturned(&tensor))
               ? "that costs less than computing it again"
               : nullptr;
  }

  void computeInReaders(const TensorView& tensor) {
    const bool is_reduction = estimates_.at(&tensor).reduction == &tensor;
    for (const auto& [number, demands] : pending_[&tensor]) {
      NestPlan& nest = *result_.nests[number];
      if (const AxisSet rows = is_reduction ? fitRows(nest, demands, estimates_, options_.device).new_rows : 0) {
        nest.reduceAlong(rows);
      }
      for (Demand* demand : demands) {
        nest.compute(*demand);
      }
      collectDemands(number);
    }
  }

  void visit(const TensorView& tensor) {
    const Readers readers = readersOf(tensor);
    const char* reason = readers.empty() ? nullptr : reasonToMaterialize(tensor, readers);
    int level = 0;
    if (reason != nullptr) {
      result_.reasons[buffers_.of(&tensor).buffer] = reason;
      for (const Reader& reader : readers) {
        level = std::max(level, reader.level + 1);
      }
      pending_.erase(&tensor);  // those demands stay loads
    }
    if (const bool is_returned = buffers_.isReturned(&tensor); is_returned || reason != nullptr) {
      if (isAccumulate(&tensor)) {
        addScatterNests(tensor, level);
      } else {
        addNest(level, &tensor, is_returned ? tensor.sizes() : extentsOf(tensor), buffers_.of(&tensor));
      }
    }
    computeInReaders(tensor);
    pending_.erase(&tensor);
  }

  const Fusion& fusion_;
  const TensorSet& contracted_;
  Buffers& buffers_;
  const CompileOptions& options_;
  WorkEstimates estimates_;
  Materialization result_;
  std::vector<int> levels_;  // of each nest
  // The demands on each tensor that has not been visited, by the number of their nest.
  std::unordered_map<const TensorView*, std::map<size_t, Demands>> pending_;
};

}  // namespace

Materialization chooseMaterialization(const Fusion& fusion, const TensorSet& contracted, Buffers& buffers,
                                      const CompileOptions& options) {
  return Materializer(fusion, contracted, buffers, options).run();
}

}  // namespace tsfuser::segment
