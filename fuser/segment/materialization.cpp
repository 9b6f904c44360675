#include "fuser/segment/materialization.h"

#include <algorithm>
#include <set>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/extents.h"
#include "fuser/ops/library.h"
#include "fuser/ops/scans.h"
#include "fuser/schedule/row_limits.h"
#include "fuser/segment/library_operands.h"
#include "fuser/segment/recomputation.h"
#include "fuser/segment/rows.h"
#include "fuser/segment/scratch_layouts.h"

namespace tsfuser::segment {
namespace {

// A scan that kernels do is no step.
bool isLibraryStepResult(const TensorView& tensor) {
  return tensor.definition()->kind == ExprKind::Library && generatedScan(tensor) == nullptr;
}

// The least level at which a nest runs before all of `readers`.
int levelBefore(const Readers& readers) {
  int level = 0;
  for (const Reader& reader : readers) {
    level = std::max(level, reader.level + 1);
  }
  return level;
}

// Those of `readers` that run first.
Readers firstOf(const Readers& readers) {
  const int level = levelBefore(readers) - 1;
  Readers first;
  std::copy_if(readers.begin(), readers.end(), std::back_inserter(first),
               [&](const Reader& x) { return x.level == level; });
  return first;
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
    case ExprKind::SparseProduct:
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
    for (const TensorView* tensor : live) {
      if (tensor->isMadeBy(ExprKind::Accumulate) && buffers_.isReturned(tensor) && needsOwnLayout(*tensor)) {
        buffers_.copyToOutput(tensor);
      }
    }
    for (size_t k = fusion_.outputs().size(); k-- > 0;) {
      addOutputNest(k);
    }
    for (const TensorView* tensor : live) {
      if (tensor->definition() != nullptr && isLibraryStepResult(*tensor)) {
        ++libraryCallOf(*tensor).unvisited_results;
      }
    }
    for (auto tensor = live.rbegin(); tensor != live.rend(); ++tensor) {
      if ((*tensor)->definition() != nullptr) {
        visit(**tensor);
      }
    }
    std::reverse(result_.nests.begin(), result_.nests.end());
    for (auto& [position, use] : library_uses_) {
      result_.library_uses.push_back(std::move(use));
    }
    return std::move(result_);
  }

 private:
  // A library call, while its results are being visited.
  struct PendingCall {
    size_t unvisited_results = 0;
    int level = 0;
    std::vector<BufferView> results;
  };

  PendingCall& libraryCallOf(const TensorView& result) {
    return calls_[{result.definition()->call.get(), result.definition()->operands}];
  }

  // Whether many updates are scattered into `target` by components. Their atomics coalesce only with channels
  // innermost.
  bool needsOwnLayout(const TensorView& target) {
    const TensorView& updates = *target.definition()->operands[1];
    return components_.hasComponents(updates) &&
           cost::byteCount(updates) * (cost::kUncoalescedAtomics - 1) > cost::kLaunch + 2 * cost::byteCount(target);
  }

  void addNests(int level, const TensorView* values, const Indices& sizes, const TensorMemory& memory,
                const Expr* scatter = nullptr) {
    if (isEmpty(sizes)) {
      return;
    }
    const std::optional<Decomposition> components = decompose(*values, sizes, components_);
    const Decomposition sets = components ? *components : undivided(*values, sizes);
    for (auto set = sets.rbegin(); set != sets.rend(); ++set) {
      result_.nests.push_back(std::make_unique<NestPlan>(values, sizes, *set, memory, scatter, contracted_));
      levels_.push_back(level);
      is_by_components_.push_back(components || set->components.size() > 1);
      collectDemands(levels_.size() - 1);
    }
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
      addNests(0, write->operands[1], output->sizes(), buffers_.of(write->operands[0]), write);
    } else if (!buffers_.holdsComputedTensor(number)) {
      addNests(0, withoutCopies(output), output->sizes(), memory);
    }
  }

  // A chain of scatters shares one buffer: its base is stored, and then each scatter updates it. Additions come in any
  // order, so they must be the last.
  void addScatterNests(const TensorView& tensor, int level) {
    if (isEmpty(tensor.sizes())) {
      return;
    }
    const TensorMemory& memory = buffers_.of(&tensor);
    const TensorView* base = &tensor;
    const Expr* scatter = nullptr;
    do {
      scatter = base->definition();
      addNests(level, scatter->operands[1], scatter->operands[1]->sizes(), memory, scatter);
      base = scatter->operands[0];
    } while (base->isMadeBy(ExprKind::Accumulate) && base->uses().size() == 1 && !buffers_.isReturned(base) &&
             (scatter->op == Op::Add || base->definition()->op == Op::Copy));
    addNests(level + 1, base, tensor.sizes(), memory);
  }

  Readers readersOf(const TensorView& tensor) {
    Readers readers;
    for (const auto& [nest, demands] : pending_[&tensor]) {
      readers.push_back({result_.nests[nest].get(), levels_[nest], demands, is_by_components_[nest]});
    }
    return readers;
  }

  const char* reasonToStoreComponents(const TensorView& tensor, const Readers& readers) {
    if (!components_.hasComponents(tensor)) {
      return nullptr;
    }
    // It can then share the kernel of the other work on the same channels.
    if (cost::isLongReduction(tensor)) {
      return "it is a sum over the channels of components";
    }
    const bool is_product = tensor.definition()->kind == ExprKind::SparseProduct;
    const auto hasVaryingRow = [&](const Demand* demand) {
      const std::vector<ComponentIndex> indices = components_.at(tensor, demand->coordinates);
      return std::any_of(indices.begin(), indices.end(), std::mem_fn(&ComponentIndex::is_row));
    };
    const bool varies = std::any_of(readers.begin(), readers.end(), [&](const Reader& reader) {
      return std::any_of(reader.demands.begin(), reader.demands.end(), hasVaryingRow);
    });
    // Storing any other tensor helps only if its own nest does better.
    return varies && (is_product || decompose(tensor, extentsOf(tensor), components_))
               ? "it is a product with a table, whose components its reader does not take one by one"
               : nullptr;
  }

  // Why `tensor` is materialized, or null if its readers compute it. `overhead` is as for isCheaperToStore.
  const char* reasonToMaterialize(const TensorView& tensor, const Readers& readers, double overhead) {
    if (tensor.isMadeBy(ExprKind::Accumulate)) {
      return "it is the result of a scatter";
    }
    // Readers that take its elements in place join its kernel later, and then the store goes.
    if (generatedScan(tensor) != nullptr) {
      return "it is the result of a scan";
    }
    if (!isCandidate(tensor)) {
      return nullptr;
    }
    const WorkEstimate& work = estimates_.at(&tensor);
    if (const char* reason = reasonToStoreComponents(tensor, readers)) {
      return reason;
    }
    for (size_t k = 0; k < readers.size() && work.reduction != nullptr; ++k) {
      if (const char* refusal = fitRows(*readers[k].nest, readers[k].demands, estimates_, options_.device).refusal) {
        return refusal;
      }
    }
    if (needsTiles(tensor, work, readers)) {
      return "it is a wide stencil, whose tiles do not fit the rows of its reader";
    }
    if (const char* excess =
            exceedsCodeLimits(tensor, work, readers, schedule::mostAccumulatorBytes(options_.device))) {
      return excess;
    }
    return isCheaperToStore(tensor, work, readers, buffers_.isReturned(&tensor), overhead)
               ? "that costs less than computing it again"
               : nullptr;
  }

  // Whether the readers that run first compute all of `tensor` in passing, and others come after a library step. The
  // kernel of the first can then store it without a launch of its own, as a norm stores the residual that it adds up.
  bool isStoredInPassing(const TensorView& tensor, const Readers& readers) {
    const int level = levelBefore(readers) - 1;
    const Readers first = firstOf(readers);
    const auto isAligned = [&](const Reader& reader) { return readsEachOnce(reader, extentsOf(tensor)); };
    const auto followsStep = [&](const Reader& reader) {
      const auto step = step_levels_.upper_bound(reader.level);
      return step != step_levels_.end() && *step < level;
    };
    return std::any_of(readers.begin(), readers.end(), followsStep) &&
           std::all_of(first.begin(), first.end(), isAligned) &&
           reasonToMaterialize(tensor, first, cost::kLaunch) == nullptr;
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

  // Once all its results have been visited, a library step asks for its operands.
  void visitLibraryResult(const TensorView& tensor) {
    const Expr& expr = *tensor.definition();
    const TensorMemory& memory = buffers_.of(&tensor);
    result_.reasons[memory.buffer] = "it is the result of " + expr.call->function->name();
    PendingCall& call = libraryCallOf(tensor);
    call.level = std::max({call.level, levelBefore(readersOf(tensor)), library_operands_[&tensor]});
    call.results.resize(expr.call->result_orders.size());
    call.results[expr.result] = {memory.buffer, tensor.sizes(), memory.strides};
    if (--call.unvisited_results > 0) {
      return;
    }
    step_levels_.insert(call.level);
    LibraryUse& use = library_uses_[positionOfStep(tensor)] = {expr.call->function, {}, call.results};
    for (size_t k = 0; k < expr.operands.size(); ++k) {
      const auto [view, source, copied_sizes] = findOperandMemory(*expr.operands[k], expr.call->operands[k], buffers_);
      if (source == nullptr) {
        addNests(call.level + 1, expr.operands[k], copied_sizes, {view.buffer, view.strides});
      } else {
        library_operands_[source] = std::max(library_operands_[source], call.level + 1);
      }
      use.operands.push_back(view);
    }
  }

  void visitComputed(const TensorView& tensor) {
    const Readers readers = readersOf(tensor);
    const char* reason = nullptr;
    int level = levelBefore(readers);
    if (const auto operand = library_operands_.find(&tensor); operand != library_operands_.end()) {
      reason = "a library step reads it";
      level = std::max(level, operand->second);
    } else if (!readers.empty()) {
      const bool is_in_passing = isStoredInPassing(tensor, readers);
      reason = reasonToMaterialize(tensor, readers, is_in_passing ? cost::kAllocation : cost::kLaunch);
      if (reason == nullptr && is_in_passing && isCandidate(tensor) &&
          lengthensSmallKernels(tensor, estimates_.at(&tensor), firstOf(readers))) {
        reason = "computing it again would make small kernels longer";
      }
      level = reason == nullptr ? 0 : is_in_passing ? level - 1 : level;
    }
    if (reason != nullptr) {
      result_.reasons[buffers_.of(&tensor, scratchStrides(tensor, estimates_.at(&tensor), readers)).buffer] = reason;
      // The demands of the readers that run later stay loads.
      for (const auto& [nest, demands] : std::exchange(pending_[&tensor], {})) {
        if (levels_[nest] == level) {
          pending_[&tensor][nest] = demands;
        }
      }
    }
    if (const bool is_returned = buffers_.isReturned(&tensor); is_returned || reason != nullptr) {
      if (tensor.isMadeBy(ExprKind::Accumulate)) {
        addScatterNests(tensor, level);
      } else {
        addNests(level, &tensor, is_returned ? tensor.sizes() : extentsOf(tensor), buffers_.of(&tensor));
      }
    }
    computeInReaders(tensor);
  }

  void visit(const TensorView& tensor) {
    isLibraryStepResult(tensor) ? visitLibraryResult(tensor) : visitComputed(tensor);
    pending_.erase(&tensor);
  }

  const Fusion& fusion_;
  const TensorSet& contracted_;
  Buffers& buffers_;
  const CompileOptions& options_;
  WorkEstimates estimates_;
  Materialization result_;
  ComponentIndices components_;
  std::vector<int> levels_;  // of each nest
  std::vector<bool> is_by_components_;
  // The demands on each tensor that has not been visited, by the number of their nest.
  std::unordered_map<const TensorView*, std::map<size_t, Demands>> pending_;
  std::map<std::pair<const LibraryCall*, Tensors>, PendingCall> calls_;
  std::set<int> step_levels_;                   // the levels at which library steps run
  std::map<int64_t, LibraryUse> library_uses_;  // by their positions in the program
  // The tensors that library steps read from memory, with the least level at which each must be stored.
  std::unordered_map<const TensorView*, int> library_operands_;
};

}  // namespace

Materialization chooseMaterialization(const Fusion& fusion, const TensorSet& contracted, Buffers& buffers,
                                      const CompileOptions& options) {
  return Materializer(fusion, contracted, buffers, options).run();
}

}  // namespace tsfuser::segment
