// A convolution ties three tensors together: its input, its weight and its output. One step gives any of them from the
// other two, and is linear in each. So the gradients of each such step are the two others, to any order.

#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "fuser/ops/library.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/library_gradients.h"

namespace tsfuser {
namespace {

enum Role : uint8_t { kInput, kWeight, kOutput };

using Roles = std::vector<Role>;
using Trio = std::array<TensorView*, 3>;

// Each list has an element for each axis that the window slides along.
struct Convolution {
  std::vector<at::Tensor> compute(const Roles& roles, c10::ArrayRef<at::Tensor> operands) const {
    const bool has_batch = operands[kInput].dim() == operands[kWeight].dim();
    const auto inBatch = [&](Role role) { return has_batch ? operands[role] : operands[role].unsqueeze(0); };
    std::array<at::Tensor, 3> made;
    if (roles[0] == kOutput) {
      made[kOutput] = at::convolution(inBatch(kInput), operands[kWeight], std::nullopt, stride, padding, dilation,
                                      is_transposed, output_padding, groups);
    } else {
      std::tie(made[kInput], made[kWeight], std::ignore) = at::convolution_backward(
          inBatch(kOutput), inBatch(kInput), operands[kWeight], std::nullopt, stride, padding, dilation, is_transposed,
          output_padding, groups, {roles.front() == kInput, roles.back() == kWeight, false});
    }
    std::vector<at::Tensor> results;
    for (const Role role : roles) {
      results.push_back(has_batch || role == kWeight ? made[role] : made[role].squeeze(0));
    }
    return results;
  }

  std::vector<int64_t> stride;
  std::vector<int64_t> padding;
  std::vector<int64_t> dilation;
  std::vector<int64_t> output_padding;
  bool is_transposed = false;
  int64_t groups = 1;
  // These two are set once the forward step is known.
  std::vector<LibraryCall::Operand> layouts;  // for each role
  std::shared_ptr<const LibraryFunction> forward;
};

Tensors makeWanted(const Convolution& convolution, const Trio& tensors, const GradientRule::Wanted& wanted);

// `roles` are the output alone, or the input, the weight or both. To make a tensor, the one in its own role gives only
// its sizes and its layout.
Tensors step(const Convolution& convolution, const Roles& roles, const Trio& tensors) {
  const auto passes = [=](size_t result, size_t operand) { return operand != roles[result]; };
  const auto apply = [=](const Expr& expr, TensorView* gradient, const GradientRule::Wanted& wanted) {
    Trio own = {expr.operands[kInput], expr.operands[kWeight], expr.operands.back()};
    own[roles[expr.result]] = asStored(gradient, expr.output->dtype());
    return makeWanted(convolution, own, wanted);
  };
  const auto run = [=](c10::ArrayRef<at::Tensor> operands) { return convolution.compute(roles, operands); };
  const char* name = roles[0] == kOutput ? "convolution" : "convolution_backward";
  LibraryCall call{makeLibraryFunction(name, run, {passes, apply}, convolution.forward), convolution.layouts, {}};
  call.operands.resize(roles[0] == kOutput ? 2 : 3);
  std::vector<LibraryResult> results;
  for (const Role role : roles) {
    // The library gives all three the same memory format.
    const bool is_like_output = tensors[role]->rank() == tensors[kOutput]->rank();
    call.result_orders.push_back(convolution.layouts[is_like_output ? kOutput : kWeight].order);
    results.push_back({tensors[role]->dtype(), tensors[role]->sizes()});
  }
  const Tensors operands(tensors.begin(), tensors.begin() + call.operands.size());
  return callLibrary(std::make_shared<LibraryCall>(std::move(call)), operands, results);
}

// The tensors in the `wanted` roles, each made from the other two. The input and the weight come from one step, after
// which the gradient that both are made from can be freed.
Tensors makeWanted(const Convolution& convolution, const Trio& tensors, const GradientRule::Wanted& wanted) {
  Tensors made(3);
  for (Roles roles : {Roles{kInput, kWeight}, Roles{kOutput}}) {
    const auto is_unwanted = [&](Role role) { return role >= wanted.size() || !wanted[role]; };
    roles.erase(std::remove_if(roles.begin(), roles.end(), is_unwanted), roles.end());
    const Tensors results = roles.empty() ? Tensors() : step(convolution, roles, tensors);
    for (size_t k = 0; k < roles.size(); ++k) {
      made[roles[k]] = results[k];
    }
  }
  return made;
}

Convolution readConvolution(const Call& call) {
  const std::vector<int64_t> weight = hintsOf(call.tensor(1).sizes());
  TSFUSER_CHECK(weight.size() > 2, "the weight has too few axes");
  const size_t axes = weight.size() - 2;
  // A list of one serves every axis.
  const auto perAxis = [&](const char* name) {
    const std::optional<size_t> k = findArgument(call, name);
    const std::vector<int64_t> values = k && !call.pinned(*k).isString() ? call.integers(*k) : std::vector<int64_t>{0};
    TSFUSER_CHECK(values.size() == 1 || values.size() == axes, "{} has the wrong length", name);
    return values.size() == axes ? values : std::vector(axes, values[0]);
  };
  Convolution convolution;
  convolution.stride = perAxis("stride");
  convolution.padding = perAxis("padding");
  convolution.dilation = perAxis("dilation");
  convolution.output_padding = perAxis("output_padding");
  convolution.is_transposed = isTransposedConvolution(call);
  convolution.groups = call.integer(findArgument(call, "groups").value());
  if (call.pinned(findArgument(call, "padding").value()) == c10::IValue("same")) {
    for (size_t k = 0; k < axes; ++k) {
      const int64_t both_sides = convolution.dilation[k] * (weight[k + 2] - 1);
      leaveGradientToPyTorchUnless(both_sides % 2 == 0, "it pads one side more than the other");
      convolution.padding[k] = both_sides / 2;
    }
  }
  return convolution;
}

TensorView* biasGradient(TensorView* gradient, size_t sliding_axes) {
  std::vector<int> axes(gradient->rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.end() - 1 - static_cast<int>(sliding_axes));
  return reduce(Op::Add, axes, gradient);
}

}  // namespace

bool isTransposedConvolution(const Call& call) {
  const std::optional<size_t> flag = findArgument(call, "transposed");
  return flag ? call.flag(*flag) : findArgument(call, "output_padding").has_value();
}

Differentiable differentiableConvolution(const Call& call) {
  const auto apply = [given = readConvolution(call)](const Expr& expr, TensorView* gradient,
                                                     const GradientRule::Wanted& wanted) {
    Convolution convolution = given;
    const LibraryCall& forward = *expr.call;
    convolution.layouts = {
        forward.operands[kInput], forward.operands[kWeight], {OperandLayouts::Dense, forward.result_orders[0]}};
    convolution.forward = forward.function;
    const Trio tensors = {expr.operands[kInput], expr.operands[kWeight], asStored(gradient, expr.output->dtype())};
    Tensors gradients = makeWanted(convolution, tensors, {wanted[kInput], wanted[kWeight]});
    gradients.back() = expr.operands.size() > 2 ? biasGradient(gradient, convolution.stride.size()) : nullptr;
    return gradients;
  };
  return {{[](size_t, size_t) { return true; }, apply}};
}

}  // namespace tsfuser
