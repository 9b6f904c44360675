#include "jit_pass/autograd/library_steps.h"

#include <algorithm>

#include "fuser/autodiff/gradients.h"
#include "fuser/einsum/einsum.h"
#include "fuser/error.h"
#include "jit_pass/builder/gradient_sources.h"
#include "jit_pass/builder/storage.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {
namespace {

constexpr size_t kBucketBytes = size_t{25} << 20;

const TensorView* beneathViews(const TensorView* tensor) {
  while (tensor->definition() != nullptr && isViewOrCast(*tensor->definition())) {
    tensor = tensor->definition()->operands[0];
  }
  return tensor;
}

}  // namespace

void checkLibraryStepsMayBeHidden(Definition& definition, const SymbolicValues& results, const Tensors& library_results,
                                  const Lifetimes& lifetimes) {
  TensorSet steps;
  std::transform(library_results.begin(), library_results.end(), std::inserter(steps, steps.end()), beneathViews);
  const auto isLibraryResult = [&](const TensorView* tensor) { return steps.count(tensor) != 0; };
  const Tensors live = definition.fusion().liveTensors();
  if (std::none_of(live.begin(), live.end(), isLibraryResult)) {
    return;
  }
  // Smaller groups end at library steps, so they differ in the most steps on a path from the inputs.
  const TensorSet needing = needingGradients(definition.fusion().outputs(), gradientSources(definition));
  std::unordered_map<const TensorView*, int> depths;
  for (const TensorView* tensor : live) {
    int depth = 0;
    for (const TensorView* operand : tensor->definition() == nullptr ? Tensors{} : tensor->definition()->operands) {
      depth = std::max(depth, depths.at(operand));
    }
    depths[tensor] = depth + (isLibraryResult(tensor) ? 1 : 0);
  }
  // For each tensor, the greatest depth of the arithmetic that passes it a gradient.
  std::unordered_map<const TensorView*, int> last_uses;
  for (auto tensor = live.rbegin(); tensor != live.rend(); ++tensor) {
    const Expr* expr = (*tensor)->definition();
    const auto own = last_uses.find(*tensor);
    const int last = own != last_uses.end()                   ? own->second
                     : expr == nullptr || isViewOrCast(*expr) ? -1
                                                              : depths.at(*tensor);
    for (size_t k = 0; expr != nullptr && last >= 0 && needing.count(*tensor) != 0 && k < expr->operands.size(); ++k) {
      if (passesGradient(*expr, k)) {
        last_uses[expr->operands[k]] = std::max(last_uses[expr->operands[k]], last);
      }
    }
  }
  for (const TensorView* bypassed : definition.contractions().bypassed()) {
    last_uses[beneathViews(bypassed)] = std::numeric_limits<int>::max();
  }
  size_t trained_bytes = 0;
  for (size_t k = 0; k < definition.record().inputs.size(); ++k) {
    if (const TensorView* input = definition.fusion().inputs()[k];
        needing.count(input) != 0 && last_uses.count(input) != 0) {
      const at::Tensor& tensor = definition.arguments()[definition.record().inputs[k].number].toTensor();
      trained_bytes += tensor.is_leaf() ? tensor.nbytes() : 0;
    }
  }
  TSFUSER_SUPPORT(trained_bytes <= kBucketBytes, "one autograd node would hold {} MB of parameters",
                  trained_bytes >> 20);
  for (size_t k = 0; k < results.size(); ++k) {
    const SymbolicValue& result = results[k];
    if (lifetimes.isInternal(k) || !result.usesDevice() || result.operand().isDetached()) {
      continue;
    }
    const TensorView* tensor = beneathViews(result.operand().storage()->read(nullptr));
    const auto last = last_uses.find(tensor);
    TSFUSER_SUPPORT(tensor->definition() == nullptr || needing.count(tensor) == 0 || last == last_uses.end() ||
                        (!isLibraryResult(tensor) && last->second == depths.at(tensor)),
                    "a tensor that needs gradients is both returned and used past a library step");
  }
}

}  // namespace tsfuser
