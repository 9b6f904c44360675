#include "fuser/lower/kernel_body.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ir/reduction_identity.h"
#include "fuser/lower/all_reduce.h"
#include "fuser/lower/scan_steps.h"
#include "fuser/lower/tensor_statement.h"

namespace tsfuser::lower {
namespace {

bool isReduce(const TensorView& tensor) {
  return tensor.definition()->kind == ExprKind::Reduce;
}

bool isWorthPacking(const Index& size) {
  constexpr int64_t kLeastElements = 24;
  return size % 2 == 0 && size.lowest() >= kLeastElements;
}

ParallelTypes reducedAcross(const TensorView& tensor, const LoopMap& map, const Kernel& kernel) {
  ParallelTypes across;
  for (const IterDomain* axis : tensor.loop()) {
    const ParallelType type = map.parallelType(axis);
    if (axis->isReduction() && isLaunchParallel(type) && kernel.launch.at(type).extent != 1) {
      across.insert(type);
    }
  }
  return across;
}

ParallelTypes reducedAcrossBlocks(const LoopNests& nests, const LoopMap& map, const Kernel& kernel) {
  ParallelTypes across;
  for (const Nest& nest : nests.outermost) {
    for (const TensorView* member : nest.members) {
      across.merge(reducedAcross(*member, map, kernel));
    }
  }
  return across;
}

class Writer {
 public:
  Writer(const LoopNests& nests, const LoopMap& map, const BufferMap& buffers, IndexContext& context,
         const LowerOptions& options, Kernel& kernel)
      : map_(map),
        buffers_(buffers),
        context_(context),
        kernel_(kernel),
        ragged_(options.choices.ragged_coordinate),
        walks_backwards_(options.choices.walks_backwards),
        reducer_(kernel, context, reducedAcrossBlocks(nests, map, kernel), options.device),
        statements_(map, buffers, context, kernel) {}

  Block writeKernel(const std::vector<Nest>& nests) {
    Block block = write(nests);
    reducer_.finish(block);
    return block;
  }

 private:
  struct Accumulator {
    Buffer* buffer = nullptr;
    Domain axes;
    Indices extents;
  };

  int depth() const { return static_cast<int>(loop_values_.size()); }

  // Writes `nests` in order, inside the current loops. A reduction is combined across threads as late as it can be,
  // which is before the first nest that reads it, so that several reductions can share their barriers.
  Block write(const std::vector<Nest>& nests) {
    Block block;
    Tensors unfinished;
    for (auto nest = nests.begin(); nest != nests.end(); ++nest) {
      if (usesAny(*nest, unfinished)) {
        finishReductions(block, std::exchange(unfinished, {}));
        keepPacked(block, nests.begin(), nest, nests.end());
      }
      for (TensorView* member : nest->members) {
        if (member->memoryType() == MemoryType::Local && member->computeAtPosition() == depth()) {
          block.emplace_back(Allocate{buffers_.bufferOf(member)});
        }
        if (isReduce(*member) && firstReducedLoop(*member) == depth()) {
          startReduction(block, *member);
          unfinished.push_back(member);
        }
        if (stepsAt(*member, depth())) {
          scans_.try_emplace(member, *member, map_, buffers_, kernel_).first->second.start(block);
        }
      }
      if (stepsAt(*nest->members[0], depth() - 1)) {
        TSFUSER_ASSERT(nest->members.size() == 1, "a scan shares a loop within its step");
        append(block, scans_.at(nest->members[0]).step(loop_values_));
      } else if (!nest->children.empty()) {
        writeLoop(block, nest->members, [&] { return write(nest->children); });
      } else if (const Position position(map_, *nest->members[0], loop_values_); isReduce(position.tensor())) {
        append(block, statements_.accumulate(position, accumulated(position)));
      } else {
        append(block, statements_.compute(position));
      }
    }
    finishReductions(block, unfinished);
    return block;
  }

  void writeLoop(Block& block, const Tensors& members, const std::function<Block()>& inside) {
    const IterDomain* axis = members[0]->axis(depth());
    const ParallelType type = map_.parallelType(axis);
    const bool is_repeated =
        !isLaunchParallel(type) &&
        std::none_of(members.begin(), members.end(), [&](const auto* x) { return map_.varies(x->axis(depth())); });
    const Index extent = is_repeated ? 1 : map_.extent(axis);
    if (isLaunchParallel(type)) {
      loop_values_.push_back(extent == 1 ? 0 : kernel_.launch.at(type).variable);
      append(block, inside());
    } else {
      const bool is_ragged = type == ParallelType::Serial && std::count(members.begin(), members.end(), ragged_) != 0;
      const Index steps = is_ragged ? raggedSteps(block) : extent;
      const Index variable = context_.variable(extent);
      const std::pair outside(iteration_, iterations_);
      loop_values_.push_back(walksBackwards(members, depth()) || (type == ParallelType::Serial && walks_backwards_)
                                 ? extent - 1 - variable
                                 : variable);
      iteration_ = iteration_ * extent + variable;
      iterations_ = iterations_ * extent;
      const size_t tickets = statements_.ticketsInScope();
      appendLoop(block, variable, steps, type, inside());
      if (extent != 1) {
        statements_.leaveScope(tickets);
      }
      std::tie(iteration_, iterations_) = outside;
    }
    loop_values_.pop_back();
  }

  // How many steps this thread takes in the loop that starts here, before it would pass the end of its ragged row. The
  // look-up of the row's length is appended to `block`.
  Index raggedSteps(Block& block) {
    const auto atStep = [&](int64_t step) {
      Indices values = loop_values_;
      values.emplace_back(step);
      values.resize(ragged_->nDims(), 0);
      return Position(map_, *ragged_, values);
    };
    const IterDomain* axis = ragged_->root().back();
    const Index length = context_.variable(axis->size() + 1);
    block.emplace_back(Lookup{length, buffers_.read(*ragged_->definition()->operands[0], atStep(0))});
    const Index first = atStep(0).along(axis);
    return ceilDiv(length - first, atStep(1).along(axis) - first);
  }

  static bool usesAny(const Nest& nest, const Tensors& tensors) {
    return std::any_of(nest.members.begin(), nest.members.end(), [&](const TensorView* member) {
      const Tensors& operands = member->definition()->operands;
      return std::find_first_of(operands.begin(), operands.end(), tensors.begin(), tensors.end()) != operands.end();
    });
  }

  // Marks the 16-bit buffers that the nests before `next` write and the later ones read. A reduction lies between them,
  // and the CUDA compiler would otherwise keep those values as floats meanwhile, in twice the registers.
  template <typename Iterator>
  void keepPacked(Block& block, Iterator first, Iterator next, Iterator end) const {
    for (Iterator nest = first; nest != next; ++nest) {
      for (TensorView* member : nest->members) {
        const bool is_held = member->memoryType() == MemoryType::Local && member->computeAtPosition() == depth();
        if (is_held && is16BitFloat(member->dtype()) && isWorthPacking(buffers_.bufferOf(member)->size) &&
            std::any_of(next, end, [&](const Nest& later) { return usesAny(later, {member}); })) {
          block.emplace_back(KeepPacked{buffers_.bufferOf(member)});
        }
      }
    }
  }

  void startReduction(Block& block, const TensorView& tensor) {
    Accumulator& accumulator = accumulators_[&tensor];
    std::copy_if(tensor.loop().begin() + depth(), tensor.loop().end(), std::back_inserter(accumulator.axes),
                 [&](const IterDomain* x) { return !x->isReduction() && !isLaunchParallel(map_.parallelType(x)); });
    accumulator.extents = buffers_.registerExtents(tensor, accumulator.axes);
    const Index size = product(accumulator.extents);
    accumulator.buffer = kernel_.addLocal(tensor.name() + "_total", tensor.dtype(), size);
    const Index k = context_.variable(size);
    const Element identity = literal(reductionIdentity(tensor.definition()->op, tensor.dtype()), tensor.dtype());
    block.emplace_back(Allocate{accumulator.buffer});
    appendLoop(block, k, size, ParallelType::Unroll, {Assign{{accumulator.buffer, k}, {identity}}});
  }

  Element accumulated(const Position& position) const {
    const Accumulator& accumulator = accumulators_.at(&position.tensor());
    Indices values;
    for (const IterDomain* axis : accumulator.axes) {
      values.push_back(position.along(axis));
    }
    return {accumulator.buffer, flattenCoordinates(values, accumulator.extents)};
  }

  // Reductions that cross the same dimensions share their barriers and their ticket.
  void finishReductions(Block& block, const Tensors& tensors) {
    std::map<ParallelTypes, Tensors> batches;
    for (TensorView* tensor : tensors) {
      batches[reducedAcross(*tensor, map_, kernel_)].push_back(tensor);
    }
    for (const auto& [across, batch] : batches) {
      std::vector<Partials> partials;
      for (const TensorView* tensor : batch) {
        partials.push_back({accumulators_.at(tensor).buffer, tensor->definition()->op});
      }
      const Index is_last = reducer_.combine(block, partials, across, iteration_, iterations_);
      for (TensorView* tensor : batch) {
        statements_.noteCombined(*tensor, across, is_last);
        append(block, writeResults(*tensor));
      }
    }
  }

  Block writeResults(TensorView& tensor) {
    if (depth() == tensor.nDims()) {
      const Position position(map_, tensor, loop_values_);
      return statements_.finish(position, accumulated(position));
    }
    Block block;
    if (tensor.axis(depth())->isReduction()) {
      loop_values_.emplace_back(0);
      block = writeResults(tensor);
      loop_values_.pop_back();
    } else {
      writeLoop(block, {&tensor}, [&] { return writeResults(tensor); });
    }
    return block;
  }

  const LoopMap& map_;
  const BufferMap& buffers_;
  IndexContext& context_;
  Kernel& kernel_;
  const TensorView* ragged_;
  bool walks_backwards_;
  AllReducer reducer_;
  TensorStatements statements_;
  std::unordered_map<const TensorView*, Accumulator> accumulators_;
  std::unordered_map<const TensorView*, ScanSteps> scans_;
  Indices loop_values_;
  Index iteration_ = 0;
  Index iterations_ = 1;
};

}  // namespace

Block writeKernelBody(const LoopNests& nests, const LoopMap& map, const BufferMap& buffers, IndexContext& context,
                      const LowerOptions& options, Kernel& kernel) {
  return Writer(nests, map, buffers, context, options, kernel).writeKernel(nests.outermost);
}

}  // namespace tsfuser::lower
