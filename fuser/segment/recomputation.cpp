#include "fuser/segment/recomputation.h"

#include <algorithm>
#include <set>

#include "fuser/cost/cost_model.h"
#include "fuser/cost/small_kernels.h"
#include "fuser/ir/extents.h"
#include "fuser/segment/limits.h"

namespace tsfuser::segment {
namespace {

constexpr const char* kTooMuchCode = "its reader has as much code as one kernel takes";

// How many elements the nest computes for `reader`'s demands. Threads at different points of a broadcast compute the
// same element, and `counts_broadcasts` says whether to count those repeats.
double countEvaluations(const Reader& reader, bool counts_broadcasts) {
  const NestPlan& nest = *reader.nest;
  // A thread of a scatter, or one that has all the components of a channel, takes no vectors.
  const double reuse = nest.isAtomic() || reader.is_by_components ? 1 : cost::kBroadcastReuse;
  double evaluations = 0;
  double total_share = 0;
  double largest_share = 0;
  for (const Demand* demand : reader.demands) {
    const AxisSet used = nest.axesOf(demand->coordinates);
    // What is the same along a whole row is computed once for it.
    const AxisSet unused = ((used & nest.reduced()) == 0 ? nest.kept() : nest.all()) & ~used;
    const double repeats = counts_broadcasts ? hintedProduct(nest.extents(unused)) / reuse : 1;
    const double share = shareOfPoints(nest, demand->predicate);
    evaluations += hintedProduct(nest.extents(used)) * std::max(repeats, 1.0) * share;
    total_share += share;
    largest_share = std::max(largest_share, share);
  }
  // Demands under predicates that exclude each other belong to the parts of a cat. Shaping gives a thread one element
  // of each part, and they then share their work.
  return evaluations * largest_share / std::min(total_share, 1.0);
}

// Whether the demands cover the same elements many times at shifted coordinates, as those of a deep stencil do.
bool overlapsTooMuch(const TensorView& tensor, const Reader& reader) {
  if (reader.demands.size() <= kMostOverlap) {
    return false;
  }
  // Demands with different constant coordinates, such as those along a short axis, are for different elements.
  std::map<std::vector<int64_t>, size_t> alike;
  size_t most = 0;
  for (const Demand* demand : reader.demands) {
    std::vector<int64_t> constants;
    for (const Index& coordinate : demand->coordinates) {
      constants.push_back(coordinate.isConstant() ? coordinate.constant() : -1);
    }
    most = std::max(most, ++alike[constants]);
  }
  return most > kMostOverlap && countEvaluations(reader, false) > kMostOverlap * cost::elementCount(tensor);
}

// Whether each thread computes many elements that others compute too, as it does before a layer that mixes the
// channels.
bool isRepeatedAcrossThreads(const TensorView& tensor, const Reader& reader) {
  const double points = hintedProduct(reader.nest->extents(reader.nest->all()));
  return reader.demands.size() > kMostOverlap && cost::instructionsPerElement(*tensor.definition()) > 0 &&
         static_cast<double>(reader.demands.size()) * points > 2 * cost::elementCount(tensor);
}

// How many terms each element of `tensor` has if it is a short reduction, and otherwise none.
size_t unrolledTerms(const TensorView& tensor) {
  const bool is_short = tensor.definition()->kind == ExprKind::Reduce && !cost::isLongReduction(tensor);
  return is_short ? product(reducedSizes(tensor)).constant() : 0;
}

int nestedDivisions(const Index& index) {
  if (index.isHost() || isKind(index, IndexKind::Variable)) {
    return 0;
  }
  std::unordered_map<Index, int> depths;
  forEachPart(index, [&](const Index& part) {
    int depth = 0;
    for (const Index& operand : isKind(part, IndexKind::Variable) ? Indices{} : part.node()->operands) {
      depth = std::max(depth, depths[operand]);
    }
    depths[part] = part.isHost() ? 0 : depth + (isDivision(part) ? 1 : 0);
  });
  return depths[index];
}

bool hasDeepCoordinates(const Reader& reader) {
  return std::any_of(reader.demands.begin(), reader.demands.end(), [](const Demand* demand) {
    return std::any_of(demand->coordinates.begin(), demand->coordinates.end(),
                       [](const Index& coordinate) { return nestedDivisions(coordinate) >= kMostNestedDivisions; });
  });
}

// Whether the nest would have to choose among all the parts of the cat `tensor` at each point. It need not where the
// parts lie along a kept axis, which shaping can split.
bool choosesAtEachPoint(const TensorView& tensor, const Reader& reader) {
  return choosesByPosition(*tensor.definition()) &&
         std::any_of(reader.demands.begin(), reader.demands.end(), [&](const Demand* demand) {
           const Index condition = positionCondition(*tensor.definition(), demand->coordinates);
           Borders borders;
           addBorders(*reader.nest, condition, borders);
           return !condition.isHost() && borders.empty();
         });
}

// Whether `points` depends on a size that `elements` does not.
bool canOutgrow(const Index& points, const Index& elements) {
  bool found = false;
  forEachPart(points, [&](const Index& part) {
    found = found || (isKind(part, IndexKind::Symbol) && !dependsOn(elements, part));
  });
  return found;
}

bool anyReduces(const Readers& readers) {
  return std::any_of(readers.begin(), readers.end(), [](const Reader& reader) { return reader.nest->reduced() != 0; });
}

}  // namespace

bool readsEachOnce(const Reader& reader, const Indices& extents) {
  const NestPlan& nest = *reader.nest;
  return reader.demands.size() == 1 && nest.count(nest.all()) == product(extents) &&
         nest.axesOf(reader.demands[0]->coordinates) == nest.all();
}

const char* exceedsCodeLimits(const TensorView& tensor, const WorkEstimate& work, const Readers& readers,
                              int64_t most_accumulator_bytes) {
  std::set<int> levels;
  for (const Reader& reader : readers) {
    levels.insert(reader.level);
    if (hasDeepCoordinates(reader)) {
      return "it is read through too many reshapes of transposes for one address";
    }
    if (reader.demands.size() * unrolledTerms(tensor) > kMostUnrolledTerms) {
      return "it is a short reduction that its reader needs at too many coordinates";
    }
    if (work.isTrivial()) {
      continue;
    }
    if (reader.is_by_components) {
      if (reader.nest->arithmetic() >= kMostArithmeticForComponents) {
        return kTooMuchCode;
      }
      if (isRepeatedAcrossThreads(tensor, reader)) {
        return "each thread of its reader needs it for many channels";
      }
      continue;
    }
    // A quarter of the room for totals is kept back, so that a normalisation which the nest has begun can be finished.
    if (reader.nest->instructions() >= kMostNestInstructions ||
        reader.nest->accumulatorBytes() * 4 > most_accumulator_bytes * 3) {
      return kTooMuchCode;
    }
    if (reader.demands.size() > kMostDemandsInNest ||
        (cost::instructionsPerElement(*tensor.definition()) > 0 && overlapsTooMuch(tensor, reader))) {
      return "its reader needs it at too many coordinates";
    }
  }
  const bool is_spread = readers.size() > kMostNestsComputing || levels.size() > kMostLevelsComputing;
  return is_spread && !work.isTrivial() ? "too many kernels need it" : nullptr;
}

bool isCheaperToStore(const TensorView& tensor, const WorkEstimate& work, const Readers& readers, bool is_returned,
                      double overhead) {
  struct Level {
    double evaluations = 0;
    double points = 0;
  };
  const double elements = cost::elementCount(tensor);
  std::map<int, Level> levels;
  if (is_returned) {
    levels[0] = {elements, elements};
  }
  double choices = 0;
  double reloads = 0;
  Index most_points = 0;
  for (const Reader& reader : readers) {
    const Index points = reader.nest->count(reader.nest->all());
    const double evaluations = countEvaluations(reader, work.reduction == nullptr);
    Level& level = levels[reader.level];
    level = {std::max(level.evaluations, evaluations), std::max(level.points, static_cast<double>(points.hint()))};
    // A wide stencil would load a stored copy as often as it loads the tensor's source.
    if (!reader.is_by_components && reader.demands.size() > kShortAxis) {
      reloads = std::max(reloads, (evaluations - elements) * std::min(work.instructions, cost::kLoadInstructions));
    }
    most_points = points.hint() > most_points.hint() ? points : most_points;
    choices = std::max(choices, choosesAtEachPoint(tensor, reader) ? evaluations * work.choosing : 0);
  }
  Level total;
  for (const auto& [number, level] : levels) {
    total = {total.evaluations + level.evaluations, total.points + level.points};
  }

  // Within a kernel the caches serve repeated loads, but each further kernel reads the tensor's sources again.
  const auto kernels = static_cast<double>(levels.size());
  const double rereading = std::clamp(total.evaluations / elements - 1, 0.0, kernels - 1) * work.bytes;
  const double recomputing =
      cost::exposedCost(total.evaluations * work.instructions + choices - reloads, total.points) + rereading;
  const double storing =
      elements * work.instructions * cost::kInstruction + cost::byteCount(tensor) * (kernels + (is_returned ? 0 : 1));
  // The edges of a gather can multiply while its source stays as it is. Otherwise both costs grow with the sizes.
  if (canOutgrow(most_points, product(extentsOf(tensor)))) {
    return cost::isWorth(recomputing, storing + overhead, most_points);
  }
  return cost::isWorth(recomputing - storing, overhead, most_points);
}

bool needsTiles(const TensorView& tensor, const WorkEstimate& work, const Readers& readers) {
  if (work.taps <= static_cast<int64_t>(kMostOverlap) || !anyReduces(readers)) {
    return false;
  }
  const double loading = static_cast<double>(work.taps) * cost::elementCount(tensor) * cost::kLoadInstructions;
  return cost::isWorth(loading * cost::kInstruction - 2 * cost::byteCount(tensor), cost::kLaunch,
                       product(extentsOf(tensor)));
}

bool lengthensSmallKernels(const TensorView& tensor, const WorkEstimate& work, const Readers& first) {
  // A reduction cannot join the small kernel that would store its operand.
  return !work.isTrivial() && !anyReduces(first) && cost::hasFewPoints(product(extentsOf(tensor)), kSmallKernelPoints);
}

}  // namespace tsfuser::segment
