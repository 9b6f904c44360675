#include "fuser/autodiff/recomputation.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "fuser/autodiff/flow_network.h"
#include "fuser/cost/cost_model.h"
#include "fuser/ir/view_origin.h"

namespace tsfuser {
namespace {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

// A cut counts each recomputation once, but every pass of backward that needs a tensor repeats it. In a chain of n
// normalisations that would be n * n steps. So the passes are taken in stretches of this many, and what one stretch
// recomputes starts from saved tensors. A single normalisation takes two passes, and so is never divided.
constexpr int kPassesPerStretch = 4;

using Numbering = std::unordered_map<const TensorView*, int>;

const Tensors& operandsOf(const TensorView& tensor) {
  static const Tensors none;
  return tensor.definition() != nullptr ? tensor.definition()->operands : none;
}

// Whether all of its operand must have been visited before any of it is known, as for a long reduction or a scatter.
bool endsPass(const TensorView& tensor) {
  return tensor.definition() != nullptr && !cost::isRecomputable(tensor);
}

// For each tensor that depends on a seed, the pass that computes it: the most passes that end between it and a seed.
Numbering numberPasses(const Tensors& order, const Tensors& seeds) {
  Numbering passes;
  for (const TensorView* seed : seeds) {
    passes[seed] = 0;
  }
  for (const TensorView* tensor : order) {
    for (const TensorView* operand : operandsOf(*tensor)) {
      if (const auto found = passes.find(operand); found != passes.end()) {
        const int pass = found->second + (endsPass(*tensor) ? 1 : 0);
        passes[tensor] = std::max(passes[tensor], pass);
      }
    }
  }
  return passes;
}

// The tensors that are so far along a chain that computing one again could repeat work from a whole stretch of passes.
TensorSet findChained(const Tensors& order) {
  Numbering passes;   // the most that end on a path to each tensor
  Numbering spanned;  // the most times that this number rises on a path of recomputable tensors
  TensorSet found;
  for (const TensorView* tensor : order) {
    int& pass = passes[tensor];
    int& span = spanned[tensor];
    for (const TensorView* operand : operandsOf(*tensor)) {
      pass = std::max(pass, passes.at(operand) + (endsPass(*tensor) ? 1 : 0));
    }
    for (const TensorView* operand : endsPass(*tensor) ? Tensors{} : operandsOf(*tensor)) {
      span = std::max(span, spanned.at(operand) + (pass > passes.at(operand) ? 1 : 0));
    }
    if (span >= kPassesPerStretch) {
      found.insert(tensor);
    }
  }
  return found;
}

// The tensors through which recomputation would run from one stretch of passes into another. Those that are near
// memory anyway, such as a weight that every step uses, are left out.
TensorSet findCheckpoints(const Tensors& order, const Numbering& passes, const SavingCosts& saving_costs) {
  // For the other tensors, the last pass that may need each, by itself or to compute another.
  Numbering last_passes = passes;
  Tensors recomputable;
  for (auto tensor = order.rbegin(); tensor != order.rend(); ++tensor) {
    const auto found = last_passes.find(*tensor);
    const bool is_savable = saving_costs.count(*tensor) != 0;
    if (found == last_passes.end() || (is_savable && endsPass(**tensor))) {
      continue;
    }
    if (is_savable) {
      recomputable.push_back(*tensor);
    }
    const int pass = found->second;
    for (const TensorView* operand : operandsOf(**tensor)) {
      if (passes.count(operand) == 0) {
        last_passes[operand] = std::max(last_passes[operand], pass);
      }
    }
  }
  const TensorSet in_chains = findChained(order);
  TensorSet checkpoints;
  for (const TensorView* tensor : recomputable) {
    for (const TensorView* operand : operandsOf(*tensor)) {
      if (in_chains.count(operand) != 0 &&
          last_passes.at(operand) / kPassesPerStretch != last_passes.at(tensor) / kPassesPerStretch) {
        checkpoints.insert(withoutViewsAndCasts(operand));
      }
    }
  }
  return checkpoints;
}

double recomputingCost(const TensorView& tensor) {
  if (!cost::isRecomputable(tensor)) {
    return kInfinite;
  }
  const double points = cost::elementCount(tensor);
  return cost::exposedCost(cost::instructionsPerElement(*tensor.definition()) * points, points);
}

// The elements of the two largest tensors in memory that `tensor` is computed from, as far as a short search finds
// them.
double sourceElements(const TensorView& tensor) {
  constexpr size_t kMostVisited = 256;
  std::vector<double> counts(2, 0);
  TensorSet seen;
  for (std::deque<const TensorView*> pending{&tensor}; !pending.empty() && seen.size() < kMostVisited;
       pending.pop_front()) {
    const TensorView* next = pending.front();
    if (!seen.insert(next).second) {
      continue;
    }
    if (cost::isRecomputable(*next)) {
      pending.insert(pending.end(), operandsOf(*next).begin(), operandsOf(*next).end());
    } else {
      counts.push_back(cost::elementCount(*next));
    }
  }
  std::sort(counts.rbegin(), counts.rend());
  return counts[0] + counts[1];
}

// A library step of backward reads its operands from memory. To compute one of them again, a kernel must write it, and
// read its sources. If other work needs it too, each kernel of that reads the sources in its place.
std::unordered_map<const TensorView*, double> costsOfOperands(const Tensors& order, const SavingCosts& saving_costs) {
  std::unordered_map<const TensorView*, int> other_readers;
  for (const TensorView* tensor : order) {
    if (cost::isRecomputable(*tensor) && !tensor->definition()->isViewOrCast()) {
      for (const TensorView* operand : operandsOf(*tensor)) {
        ++other_readers[withoutViewsAndCasts(operand)];
      }
    }
  }
  std::unordered_map<const TensorView*, double> costs;
  for (const TensorView* step : order) {
    const bool is_backwards = step->isMadeBy(ExprKind::Library) && saving_costs.count(step) == 0;
    for (const TensorView* operand : is_backwards ? operandsOf(*step) : Tensors{}) {
      const TensorView* value = withoutViewsAndCasts(operand);
      if (!cost::isRecomputable(*value)) {
        continue;
      }
      const double elements = cost::elementCount(*value);
      const double more_reads = std::max(sourceElements(*value) - elements, 0.0) * (other_readers[value] > 0 ? 3 : 1);
      // A choice for sizes that change must suit large ones too, so there the launch does not count.
      costs[value] = (2 * elements + more_reads) * static_cast<double>(sizeOf(operand->dtype())) +
                     (product(value->sizes()).isConstant() ? cost::kLaunch : 0);
    }
  }
  return costs;
}

}  // namespace

// The network has two nodes for a tensor. On the source's side, the first means that backward needs the tensor, and
// the second that backward computes it. The edge between them is cut if the tensor is saved, and the edge from the
// second to the sink if it is computed. An infinite edge makes a computed tensor need its operands.
TensorSet chooseNotRecomputed(const Tensors& gradients, const Tensors& seeds, const SavingCosts& saving_costs) {
  const Tensors order = dependencyOrder(gradients);
  const TensorSet checkpoints = findCheckpoints(order, numberPasses(order, seeds), saving_costs);

  std::unordered_map<const TensorView*, double> operand_costs = costsOfOperands(order, saving_costs);

  FlowNetwork network;
  Numbering needed;
  Numbering computed;
  for (const TensorView* gradient : gradients) {
    needed[gradient] = FlowNetwork::kSource;
  }
  const auto require = [&](int consumer, const TensorView* operand) {
    const auto [node, is_new] = needed.try_emplace(operand, FlowNetwork::kSource);
    if (consumer == FlowNetwork::kSource) {
      node->second = FlowNetwork::kSource;  // it is needed whatever is saved
    } else if (is_new || node->second != FlowNetwork::kSource) {
      node->second = is_new ? network.addNode() : node->second;
      network.addEdge(consumer, node->second, kInfinite);
    }
  };
  for (auto next = order.rbegin(); next != order.rend(); ++next) {
    const TensorView* tensor = *next;
    if (needed.count(tensor) == 0) {
      continue;
    }
    int node = needed.at(tensor);
    if (const auto saving = saving_costs.find(tensor); saving != saving_costs.end()) {
      const double recomputing =
          checkpoints.count(tensor) != 0 ? kInfinite : recomputingCost(*tensor) + operand_costs[tensor];
      node = computed[tensor] = network.addNode();
      network.addEdge(needed.at(tensor), node, saving->second);
      network.addEdge(node, FlowNetwork::kSink, recomputing);
      if (recomputing == kInfinite) {
        continue;
      }
    }
    for (const TensorView* operand : operandsOf(*tensor)) {
      require(node, operand);
    }
  }

  const std::vector<bool> is_with_source = std::move(network).minimumCut();
  TensorSet not_recomputed;
  for (const auto& [tensor, node] : computed) {
    if (!is_with_source[node]) {
      not_recomputed.insert(tensor);
    }
  }
  return not_recomputed;
}

}  // namespace tsfuser
