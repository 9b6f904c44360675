#include "jit_pass/complex_tensors.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include "kernel_cache/arguments/signature.h"
#include "kernel_cache/device.h"

namespace tsfuser {
namespace {

// The further value is a string with one of these for each of the others.
constexpr char kOther = '-';
constexpr char kComplex = 'z';
constexpr char kConjugate = '*';

bool isPassedAsReals(const c10::IValue& argument) {
  if (!argument.isTensor() || !argument.toTensor().defined()) {
    return false;
  }
  const at::Tensor& tensor = argument.toTensor();
  const bool has_pairs = tensor.scalar_type() == c10::kComplexFloat || tensor.scalar_type() == c10::kComplexDouble;
  return has_pairs && isPlain(tensor) && deviceFor(tensor.device()) != nullptr;
}

// A tensor that nothing else can reach is no view in eager, and so is free of autograd's rules for views.
at::Tensor asComplex(const at::Tensor& pairs) {
  if (pairs.requires_grad() || pairs.is_view() || pairs.use_count() > 1 || pairs.storage().use_count() > 1) {
    return at::view_as_complex(pairs);
  }
  const at::AutoDispatchBelowADInplaceOrView untracked;
  return at::view_as_complex(pairs);
}

}  // namespace

std::optional<std::vector<c10::IValue>> passAsReals(c10::ArrayRef<c10::IValue> arguments) {
  if (std::none_of(arguments.begin(), arguments.end(), isPassedAsReals)) {
    return std::nullopt;
  }
  std::vector<c10::IValue> passed;
  std::string kinds;
  for (const c10::IValue& argument : arguments) {
    kinds += isPassedAsReals(argument) ? kComplex : kOther;
    passed.push_back(kinds.back() == kComplex ? at::view_as_real(argument.toTensor()) : argument);
  }
  passed.emplace_back(std::move(kinds));
  return passed;
}

void restoreComplexResults(c10::SmallVectorImpl<c10::IValue>& results, size_t count) {
  const c10::IValue kinds = results.pop_back_val();
  for (size_t k = 0; k < count; ++k) {
    if (const char kind = kinds.toStringRef()[k]; kind != kOther) {
      const at::Tensor tensor = asComplex(results[k].toTensor());
      results[k] = kind == kConjugate ? tensor.conj() : tensor;
    }
  }
}

SymbolicValues restoreComplexArguments(SymbolicValues arguments, size_t count) {
  if (arguments.size() > count) {
    const std::string kinds = arguments.back().pin().toStringRef();
    arguments.pop_back();
    for (size_t k = 0; k < count; ++k) {
      arguments[k] = kinds[k] == kComplex ? arguments[k].operand().asComplex() : arguments[k];
    }
  }
  return arguments;
}

SymbolicValues giveAsReals(Definition& definition, SymbolicValues results) {
  std::string kinds(results.size(), kOther);
  for (size_t k = 0; k < results.size(); ++k) {
    if (results[k].isTensor() && results[k].usesDevice() && results[k].operand().isComplex()) {
      kinds[k] = results[k].operand().isConjugate() ? kConjugate : kComplex;
      results[k] = results[k].operand().reals();
    }
  }
  if (kinds.find_first_not_of(kOther) != std::string::npos) {
    results.push_back(SymbolicValue::literal(definition, kinds));
  }
  return results;
}

}  // namespace tsfuser
