#include "jit_pass/autograd/library_steps.h"

#include <algorithm>
#include <map>

#include "fuser/autodiff/gradients.h"
#include "fuser/cost/cost_model.h"
#include "fuser/einsum/einsum.h"
#include "fuser/error.h"
#include "fuser/ir/view_origin.h"
#include "fuser/ops/scans.h"
#include "jit_pass/builder/gradient_sources.h"
#include "jit_pass/builder/storage.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {
namespace {

constexpr size_t kBucketBytes = size_t{25} << 20;
constexpr size_t kMostNodeBytes = 2 * kBucketBytes;

// The size of each parameter that the group's arithmetic passes a gradient to, by the id of the first tensor that is
// computed from it.
std::map<int64_t, size_t> findTrainedBytes(Definition& definition, const Tensors& live) {
  std::unordered_map<const TensorView*, size_t> parameters;
  for (size_t k = 0; k < definition.record().inputs.size(); ++k) {
    if (const InputSource& input = definition.record().inputs[k]; input.kind == InputSource::Kind::Tensor) {
      const at::Tensor& tensor = definition.arguments()[input.number].toTensor();
      parameters[definition.fusion().inputs()[k]] = tensor.requires_grad() && tensor.is_leaf() ? tensor.nbytes() : 0;
    }
  }
  std::map<int64_t, size_t> bytes;
  for (const TensorView* tensor : live) {
    const Expr* expr = tensor->definition();
    for (size_t k = 0; expr != nullptr && !expr->isViewOrCast() && k < expr->operands.size(); ++k) {
      const auto parameter = parameters.find(withoutViewsAndCasts(expr->operands[k]));
      if (parameter != parameters.end() && passesGradient(*expr, k)) {
        bytes[tensor->id()] += std::exchange(parameter->second, 0);
      }
    }
  }
  return bytes;
}

// The elements that ending the group at the op which gave `result` puts in memory: what the op reads and makes, and all
// that is computed before it for use after it. Kernels could otherwise have passed much of that on, or computed it
// again.
double elementsCrossing(const Tensors& live, const TensorView& result) {
  const TensorView* step = withoutViewsAndCasts(&result);
  TensorSet crossing{step};
  for (const TensorView* reader : live) {
    if (reader->id() >= step->id() && reader->definition() != nullptr) {
      for (const TensorView* operand : reader->definition()->operands) {
        const TensorView* value = withoutViewsAndCasts(operand);
        if (value->id() < step->id() && value->definition() != nullptr) {
          crossing.insert(value);
        }
      }
    }
  }
  double elements = 0;
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): the sum is of integers
  for (const TensorView* tensor : crossing) {
    elements += cost::elementCount(*tensor);
  }
  return elements;
}

}  // namespace

std::vector<size_t> findBucketEnds(Definition& definition, const Tensors& library_results) {
  Tensors live = definition.fusion().liveTensors();
  std::sort(live.begin(), live.end(), [](const TensorView* a, const TensorView* b) { return a->id() < b->id(); });
  const std::map<int64_t, size_t> bytes = findTrainedBytes(definition, live);
  std::vector<size_t> totals;    // of the parameters as far as each op
  std::vector<bool> may_end_at;  // a product that has become generated code would be far slower in PyTorch's hands
  auto next = bytes.begin();
  auto next_tensor = live.begin();
  for (size_t k = 0; k < library_results.size(); ++k) {
    const bool is_last = k + 1 == library_results.size();
    totals.push_back(k == 0 ? 0 : totals.back());
    for (; next != bytes.end() && (is_last || next->first <= library_results[k]->id()); ++next) {
      totals.back() += next->second;
    }
    bool calls_library = false;
    for (; next_tensor != live.end() && (*next_tensor)->id() <= library_results[k]->id(); ++next_tensor) {
      calls_library =
          calls_library || ((*next_tensor)->isMadeBy(ExprKind::Library) && generatedScan(**next_tensor) == nullptr);
    }
    may_end_at.push_back(calls_library);
  }

  std::vector<size_t> ends;
  for (size_t k = 0, ended = 0; k < totals.size(); ++k) {
    if (totals[k] - ended <= kMostNodeBytes || !may_end_at[k]) {
      continue;
    }
    // The node ends here at the latest. It ends where the least must cross, once it has a bucket's worth.
    size_t best = k;
    double least = elementsCrossing(live, *library_results[k]);
    for (auto j = static_cast<int64_t>(k) - 1; j >= 0 && totals[j] > ended + kBucketBytes; --j) {
      if (const double crossing = may_end_at[j] ? elementsCrossing(live, *library_results[j]) : least;
          crossing < least) {
        best = j;
        least = crossing;
      }
    }
    ends.push_back(best);
    ended = totals[best];
    k = best;
  }
  return ends;
}

void checkLibraryStepsMayBeHidden(Definition& definition, const SymbolicValues& results, const Tensors& library_results,
                                  const Lifetimes& lifetimes) {
  TensorSet steps;
  std::transform(library_results.begin(), library_results.end(), std::inserter(steps, steps.end()),
                 withoutViewsAndCasts);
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
    const int last = own != last_uses.end()                    ? own->second
                     : expr == nullptr || expr->isViewOrCast() ? -1
                                                               : depths.at(*tensor);
    for (size_t k = 0; expr != nullptr && last >= 0 && needing.count(*tensor) != 0 && k < expr->operands.size(); ++k) {
      if (passesGradient(*expr, k)) {
        last_uses[expr->operands[k]] = std::max(last_uses[expr->operands[k]], last);
      }
    }
  }
  for (const TensorView* bypassed : definition.contractions().bypassed()) {
    last_uses[withoutViewsAndCasts(bypassed)] = std::numeric_limits<int>::max();
  }
  for (size_t k = 0; k < results.size(); ++k) {
    const SymbolicValue& result = results[k];
    if (lifetimes.isInternal(k) || !result.usesDevice() || result.operand().isDetached()) {
      continue;
    }
    const TensorView* tensor = withoutViewsAndCasts(result.operand().storage()->read(nullptr));
    const auto last = last_uses.find(tensor);
    TSFUSER_SUPPORT(tensor->definition() == nullptr || needing.count(tensor) == 0 || last == last_uses.end() ||
                        (!isLibraryResult(tensor) && last->second == depths.at(tensor)),
                    "a tensor that needs gradients is both returned and used past a library step");
  }
}

}  // namespace tsfuser
