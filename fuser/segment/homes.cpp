#include "fuser/segment/homes.h"

#include <algorithm>

#include "fuser/segment/contraction.h"

namespace tsfuser::segment {
namespace {

// The points that planning may evaluate: this many, and some more for each tensor.
constexpr size_t kBudget = 100000;
constexpr size_t kBudgetPerTensor = 32;
// Each try cuts chains to a fraction of the last one's, until they are so short that cutting them saves nothing.
constexpr int kShortening = 4;
constexpr int kShortChain = 16;

}  // namespace

Homes::Homes(Fusion& fusion, bool contract, int longest_shared) : fusion_(fusion) {
  const auto addArray = [&](const TensorView& tensor, Parameter::Kind kind, size_t number) {
    const bool is_scalar = kind == Parameter::Kind::Input && tensor.memoryType() == MemoryType::Parameter;
    arrays_.push_back({{kind, static_cast<int>(number), 0}, tensor.dtype(), tensor.layout().alignment, is_scalar});
    return Home{&arrays_.back(), tensor.layout().strides};
  };
  for (size_t k = 0; k < fusion.inputs().size(); ++k) {
    homes_.emplace(fusion.inputs()[k], addArray(*fusion.inputs()[k], Parameter::Kind::Input, k));
  }
  for (size_t k = 0; k < fusion.outputs().size(); ++k) {
    const TensorView* output = fusion.outputs()[k];
    output_homes_.push_back(addArray(*output, Parameter::Kind::Output, k));
    homes_.emplace(resolve(withoutCopies(output)), output_homes_.back());
  }
  const Tensors live = fusion.liveTensors();
  if (contract) {
    contracted_ = findContractedProducts(fusion, live);
  }
  budget_ = kBudget + kBudgetPerTensor * live.size();
  cutLongChains(live, longest_shared);
}

void Homes::cutLongChains(const Tensors& live, int longest_shared) {
  std::unordered_map<const TensorView*, int> lengths;
  for (const TensorView* tensor : live) {
    int length = 0;
    for (const TensorView* operand : tensor->definition() == nullptr ? Tensors{} : tensor->definition()->operands) {
      length = std::max(length, lengths.at(operand) + 1);
    }
    // Only a tensor with several uses is asked for at several places, or by several pieces. An output is one use.
    const bool is_shared = tensor->uses().size() + homes_.count(tensor) > 1;
    if (is_shared) {
      longest_shared_ = std::max(longest_shared_, std::min(length, longest_shared));
    }
    if (length > (is_shared ? longest_shared : kLongestChain) && tensor->definition()->kind != ExprKind::Write &&
        tensor->definition()->kind != ExprKind::CheckIndex) {
      cut(tensor);
      length = 0;
    }
    lengths.emplace(tensor, length);
  }
}

void Homes::spend(size_t points) {
  if (points > budget_ && longest_shared_ > kShortChain) {
    throw OverBudget{std::max(longest_shared_ / kShortening, kShortChain)};
  }
  budget_ -= std::min(points, budget_);
}

const Home& Homes::of(const TensorView* tensor) {
  const auto [place, is_new] = homes_.try_emplace(tensor);
  if (is_new) {
    const Indices extents = extentsOf(*tensor);
    const Parameter parameter{Parameter::Kind::Scratch, static_cast<int>(scratch_bytes_.size()), 0};
    scratch_bytes_.push_back(product(extents) * sizeOf(tensor->dtype()));
    place->second = {&arrays_.emplace_back(Array{parameter, tensor->dtype()}), denseStrides(extents)};
  }
  return place->second;
}

const TensorView* Homes::resolve(const TensorView* tensor) const {
  const auto found = replacements_.find(tensor);
  return found == replacements_.end() ? tensor : found->second;
}

bool Homes::isCut(const TensorView* tensor) const {
  return cut_.count(tensor) != 0 || tensor->definition()->kind == ExprKind::Accumulate;
}

bool Homes::isContracted(const TensorView* tensor) const {
  return contracted_.count(tensor) != 0 && !isCut(tensor) && resolve(tensor) == tensor;
}

const TensorView* withoutCopies(const TensorView* tensor) {
  for (const Expr* expr = tensor->definition();
       expr != nullptr && expr->kind == ExprKind::Elementwise && (expr->op == Op::Copy || expr->op == Op::Detach) &&
       extentsOf(*expr->operands[0]) == tensor->sizes();
       expr = tensor->definition()) {
    tensor = expr->operands[0];
  }
  return tensor;
}

}  // namespace tsfuser::segment
