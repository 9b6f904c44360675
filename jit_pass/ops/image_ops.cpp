#include "jit_pass/ops/image_ops.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include <algorithm>

#include "jit_pass/builder/ends_group.h"
#include "jit_pass/ops/formula.h"

namespace tsfuser {
namespace {

bool isTensor(const SymbolicValue& argument) {
  return argument.isTensor() && !argument.isNone();
}

}  // namespace

int64_t perAxis(const Call& call, const char* name, size_t axis, size_t axes) {
  const std::vector<int64_t> values = call.integers(findArgument(call, name).value());
  TSFUSER_CHECK(values.size() == 1 || values.size() == axes, "{} has the wrong length", name);
  return values[values.size() == 1 ? 0 : axis];
}

bool hasFloatImages(const Call& call) {
  const auto is_odd = [](const SymbolicValue& argument) {
    return isTensor(argument) && (argument.operand().isHost() || argument.operand().isEmpty());
  };
  return std::none_of(call.arguments().begin(), call.arguments().end(), is_odd) &&
         c10::isFloatingType(call.tensor(0).dtype());
}

EagerResults::EagerResults(Call& call) : call_(&call) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const c10::FunctionSchema& schema = *call.op().schema;
  NamedValues values;
  for (size_t k = 0; k < call.size(); ++k) {
    const std::string& name = schema.arguments()[k].name();
    if (isTensor(call.argument(k))) {
      const Operand tensor = call.tensor(k);
      TSFUSER_SUPPORT(!tensor.isEmpty(), "argument {} is empty", k);
      // Some ops choose another kernel, with another layout, if they must be differentiated.
      const bool needs_gradient = call.tracksGradientsOf({tensor.value()});
      values.emplace(name, zerosLike(tensor, call.deviceOf(tensor)).set_requires_grad(needs_gradient));
    } else if (name == "output_size" && !call.isNone(k)) {
      values.emplace(name, hintsOf(call.indices(k)));
    } else {
      values.emplace(name, call.pinned(k));
    }
  }
  examples_ = BoundOp(schema.operator_name(), values, {})({});
}

void EagerResults::give(TensorView* value) const {
  const at::Tensor& example = examples_.at(call_->results().size());
  const Indices sizes = value->sizes();
  TSFUSER_SUPPORT(example.sizes() == c10::IntArrayRef(hintsOf(sizes)), "the sizes of a result are not known");
  call_->give(
      Operand::fresh(value, example.scalar_type(), stridesInOrder(sizes, orderOf(example.sizes(), example.strides()))));
}

void giveStepOverBatch(Call& call, const MakeDifferentiable& differentiable) {
  const Operand first = call.tensor(0);
  const bool has_batch = first.rank() > 3;
  for (size_t k = 0; k < call.size(); ++k) {
    if (isTensor(call.argument(k))) {
      const Indices sizes = call.tensor(k).sizes();
      if (!std::all_of(sizes.begin() + (has_batch && !sizes.empty() ? 1 : 0), sizes.end(),
                       std::mem_fn(&Index::isConstant))) {
        throw EndsGroup(fmt::format("the sizes of argument {} of {} may change", k, call.op().entry.name));
      }
    }
  }
  const auto result_sizes = [&](c10::IntArrayRef present) {
    Indices sizes(present.begin(), present.end());
    sizes.at(0) = has_batch ? first.size(0) : sizes[0];
    return sizes;
  };
  giveAtenCall(call, result_sizes, differentiable);
}

}  // namespace tsfuser
