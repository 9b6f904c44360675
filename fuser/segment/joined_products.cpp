#include "fuser/segment/joined_products.h"

#include <algorithm>
#include <unordered_set>

#include "fuser/cost/products.h"
#include "fuser/ir/view_origin.h"
#include "fuser/ops/library.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/sharing.h"
#include "fuser/ops/views.h"
#include "fuser/segment/work_estimates.h"

namespace tsfuser::segment {
namespace {

const Tensors& operandsOf(const TensorView* step) {
  return step->definition()->operands;
}

// A weight comes from an input alone, so it can be copied before any step has run.
bool isWeight(const TensorView* tensor) {
  return withoutViewsAndCasts(tensor)->definition() == nullptr;
}

bool isLayer(const TensorView* step) {
  const Tensors& operands = operandsOf(step);
  return dynamic_cast<const MatrixProduct*>(step->definition()->call->function.get()) != nullptr && step->rank() == 2 &&
         std::all_of(operands.begin() + 1, operands.end(), isWeight);
}

// The runs of layers that follow one another and have one input. A result that is returned stays a product of its own,
// as a library then stores it in place.
std::vector<Tensors> findRuns(const Fusion& fusion, const Tensors& live) {
  Tensors steps;
  std::copy_if(live.begin(), live.end(), std::back_inserter(steps),
               [](const TensorView* x) { return x->isMadeBy(ExprKind::Library); });
  std::sort(steps.begin(), steps.end(), [](const TensorView* a, const TensorView* b) { return a->id() < b->id(); });
  std::unordered_set<const TensorView*> returned;
  for (const TensorView* output : fusion.outputs()) {
    returned.insert(withoutViewsAndCasts(output));
  }
  std::vector<Tensors> runs(1);
  for (TensorView* step : steps) {
    const bool is_layer = isLayer(step) && returned.count(step) == 0;
    if (const Tensors& run = runs.back();
        !run.empty() && !(is_layer && operandsOf(step).size() == operandsOf(run[0]).size() &&
                          isSameValue(operandsOf(step)[0], operandsOf(run[0])[0]))) {
      runs.emplace_back();
    }
    if (is_layer) {
      runs.back().push_back(step);
    }
  }
  return runs;
}

bool isWorthJoining(const Tensors& layers, const DeviceProperties& device) {
  std::vector<cost::ProductSizes> sizes;
  for (const TensorView* layer : layers) {
    sizes.push_back({1, layer->sizes()[0], operandsOf(layer)[1]->sizes()[0], layer->sizes()[1]});
  }
  // A part that fills whole vectors keeps the next one aligned.
  const auto fillsVectors = [](const TensorView* x) {
    return holds(equal(x->sizes()[1] % (kMaxVectorBytes / sizeOf(x->dtype())), 0));
  };
  return layers.size() > 1 && cost::isWorthJoining(sizes, layers[0]->dtype(), device) &&
         std::all_of(layers.begin(), layers.end(), fillsVectors);
}

// Operand `k` of all the layers, side by side along its last axis. With `is_transposed`, that axis is the outer one in
// memory.
TensorView* sideBySide(const Tensors& layers, size_t k, bool is_transposed) {
  const DataType dtype = layers[0]->dtype();
  Tensors parts;
  for (const TensorView* layer : layers) {
    TensorView* part = cast(operandsOf(layer)[k], computeType(dtype));
    parts.push_back(is_transposed ? permute(part, {1, 0}) : part);
  }
  TensorView* whole = cast(cat(parts, is_transposed ? 0 : -1), dtype);
  return is_transposed ? permute(whole, {1, 0}) : whole;
}

void join(const Tensors& layers, bool are_weights_transposed) {
  const Expr& first = *layers[0]->definition();
  Tensors operands{first.operands[0], sideBySide(layers, 1, are_weights_transposed)};
  if (first.operands.size() > 2) {
    operands.push_back(sideBySide(layers, 2, false));
  }
  const LibraryResult result{layers[0]->dtype(), {layers[0]->sizes()[0], operands[1]->sizes()[1]}};
  TensorView* joined = callLibrary(first.call, operands, {result})[0];
  Index start = 0;
  for (TensorView* layer : layers) {
    const Index stop = start + layer->sizes()[1];
    layer->fusion()->define(layer, *slice(joined, 1, start, stop)->definition());
    start = stop;
  }
}

}  // namespace

void joinProducts(Fusion& fusion, const DeviceProperties& device) {
  const Tensors live = fusion.liveTensors();
  std::vector<Tensors> runs = findRuns(fusion, live);
  runs.erase(std::remove_if(runs.begin(), runs.end(), [&](const Tensors& x) { return !isWorthJoining(x, device); }),
             runs.end());
  const WorkEstimates estimates = estimateWork(runs.empty() ? Tensors{} : live);
  const FusionGuard guard(&fusion);
  for (const Tensors& layers : runs) {
    join(layers, estimates.at(operandsOf(layers[0])[1]).strides[0] == 1);
  }
}

}  // namespace tsfuser::segment
