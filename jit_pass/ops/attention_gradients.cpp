// Attention whose gradient is needed. PyTorch's fused kernels give a second result, the logarithm of each softmax's
// denominator, which only the backward kernel of the same family reads. So the family is chosen at the build, as eager
// would choose it, and the build serves only calls with the same settings and sizes, but for the batch.

#include <ATen/SDPBackend.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/ones_like.h>

#include <algorithm>
#include <limits>

#include "fuser/ops/library.h"
#include "fuser/ops/sharing.h"
#include "jit_pass/builder/ends_group.h"
#include "jit_pass/ops/causal_mask.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/library_gradients.h"
#include "kernel_cache/definition/build_record.h"
#include "kernel_cache/device.h"
#include "kernel_cache/program/replay/library_settings.h"

namespace tsfuser {
namespace {

// The kernels load vectors of this many bytes along the last axis.
constexpr int64_t kAlignment = 16;

struct Family {
  std::string op;
  std::string mask;  // the name of that argument
  // The names under which backward takes forward's results after the second. Without dropout they never change.
  std::vector<std::string> further_results;
  bool needs_aligned_mask = false;
};

Family familyOf(at::SDPBackend backend, c10::Device device) {
  const std::vector<std::string> lengths_and_seeds = {"cum_seq_q", "cum_seq_k",   "max_q",
                                                      "max_k",     "philox_seed", "philox_offset"};
  switch (backend) {
    case at::SDPBackend::flash_attention:
      return device.is_cuda() ? Family{"aten::_scaled_dot_product_flash_attention", "", lengths_and_seeds}
                              : Family{"aten::_scaled_dot_product_flash_attention_for_cpu", "attn_mask", {}};
    case at::SDPBackend::efficient_attention:
      return {"aten::_scaled_dot_product_efficient_attention", "attn_bias", {"philox_seed", "philox_offset"}, true};
    case at::SDPBackend::cudnn_attention:
      return {"aten::_scaled_dot_product_cudnn_attention", "attn_bias", lengths_and_seeds};
    default:
      return {};
  }
}

bool hasAlignedRows(const at::Tensor& x) {
  const auto is_aligned = [&](int64_t stride) { return stride * x.element_size() % kAlignment == 0; };
  return x.stride(-1) == 1 && reinterpret_cast<uintptr_t>(x.const_data_ptr()) % kAlignment == 0 &&
         std::all_of(x.strides().begin(), x.strides().end() - 1, is_aligned);
}

std::vector<int64_t> denseStrides(c10::IntArrayRef sizes, const std::vector<int>& order) {
  std::vector<int64_t> strides(sizes.size());
  int64_t next = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = std::exchange(next, next * sizes[*axis]);
  }
  return strides;
}

// `x` without gaps, and with its axes in `order`.
at::Tensor inOrder(const at::Tensor& x, const std::vector<int>& order) {
  const std::vector<int64_t> strides = denseStrides(x.sizes(), order);
  bool fits = reinterpret_cast<uintptr_t>(x.const_data_ptr()) % kAlignment == 0;
  for (int64_t k = 0; k < x.dim(); ++k) {
    fits = fits && (x.size(k) == 1 || x.stride(k) == strides[k]);
  }
  return fits ? x.as_strided(x.sizes(), strides) : at::empty_strided(x.sizes(), strides, x.options()).copy_(x);
}

// The kernels trust their operands to lie as the op that chose them has seen to. A plan nearly always has them so, but
// a saved tensor may come back from a hook in any layout. So each operand is checked, and copied if it must be.
struct Layouts {
  // The queries, keys and values, and the mask if there is one.
  std::vector<at::Tensor> prepare(c10::ArrayRef<at::Tensor> given) const {
    std::vector<at::Tensor> operands = given.vec();
    for (size_t k = 0; k < kMask; ++k) {
      const at::Tensor& x = given[k];
      if (!hasAlignedRows(x) || orderOf(x.sizes(), x.strides()) != orders[k]) {
        operands[k] = inOrder(x, orders[k]);
      }
    }
    if (given.size() > kMask) {
      operands[kMask] = prepareMask(given[kMask], given[0].sizes(), given[1].size(2));
    }
    return operands;
  }

  at::Tensor prepareMask(at::Tensor mask, c10::IntArrayRef queries, int64_t keys) const {
    constexpr int64_t kElements = 8;
    mask = inOrder(mask, orders[kMask]);
    if (!needs_aligned_mask) {
      return mask;
    }
    if (const int64_t width = mask.size(-1); width % kElements != 0) {
      mask = at::constant_pad_nd(mask, {0, kElements - width % kElements}).contiguous().narrow(-1, 0, width);
    }
    return mask.expand({queries[0], queries[1], queries[2], keys});
  }

  std::vector<std::vector<int>> orders;
  bool needs_aligned_mask = false;
};

// As in eager, this raises only if a backward pass comes to it.
GradientRule withoutSecondDerivative(const std::string& op) {
  const auto raise = [op](c10::ArrayRef<at::Tensor>) -> std::vector<at::Tensor> {
    TORCH_CHECK(false, "derivative for ", op, " is not implemented");
  };
  const auto apply = [=](const Expr& expr, TensorView* gradient, const auto&) {
    LibraryCall call{makeLibraryFunction(op, raise), {{OperandLayouts::Dense, expr.call->result_orders[0]}}, {}};
    std::vector<LibraryResult> results;
    for (size_t k = 0; k < expr.operands.size(); ++k) {
      call.result_orders.push_back(expr.call->operands[k].order);
      results.push_back({expr.operands[k]->dtype(), expr.operands[k]->sizes()});
    }
    return callLibrary(std::make_shared<LibraryCall>(std::move(call)), {gradient}, results);
  };
  return {[](size_t, size_t) { return true; }, apply};
}

// The step that gives the gradients of the queries, keys and values. Its operands are forward's, then forward's two
// results, and then the gradient of the first of those.
GradientRule gradientRule(const std::string& op, const RunFunction& run, const std::vector<at::Tensor>& examples) {
  std::vector<std::vector<int>> orders;
  for (const at::Tensor& example : examples) {
    orders.push_back(orderOf(example.sizes(), example.strides()));
  }
  const auto apply = [=](const Expr& expr, TensorView* gradient, const auto&) {
    const LibraryCall& forward = *expr.call;
    const GradientRule rule = withoutSecondDerivative(op);
    LibraryCall call{makeLibraryFunction(op, run, rule, forward.function), forward.operands, orders};
    Tensors operands = resultsOfStep(expr);
    operands.insert(operands.begin(), expr.operands.begin(), expr.operands.end());
    operands.push_back(asStored(gradient, expr.output->dtype()));
    for (const size_t result : {0, 1, 0}) {
      call.operands.push_back({OperandLayouts::Dense, forward.result_orders[result]});
    }
    std::vector<LibraryResult> results;
    for (size_t k = 0; k < kMask; ++k) {
      results.push_back({operands[k]->dtype(), operands[k]->sizes()});
    }
    return callLibrary(std::make_shared<LibraryCall>(std::move(call)), operands, results);
  };
  return {[](size_t result, size_t operand) { return result == 0 && operand < kMask; }, apply};
}

// The two kernels of a family, with examples of what they give.
struct Kernels {
  RunFunction forward;
  RunFunction backward;
  std::vector<at::Tensor> results;
  std::vector<at::Tensor> gradients;
};

class AttentionBuilder {
 public:
  explicit AttentionBuilder(Call& call)
      : call_(call), device_(call.deviceOf(call.tensor(0))), arguments_(pinnedArguments(call)) {
    for (size_t k = 0; k < (call.isNone(kMask) ? kMask : kMask + 1); ++k) {
      const Operand tensor = libraryOperand(call, k);
      guardSizes(tensor);
      operands_.push_back(storedValue(tensor));
      zeros_.push_back(zerosLike(tensor, device_));
      step_->operands.push_back(layoutAsInEager(tensor, zeros_.back()));
    }
  }

  void build() {
    const Family family = chooseFamily();
    leaveGradientToPyTorchUnless(!family.op.empty(), "no fused kernel takes its arguments");
    const auto is_plain = [](const at::Tensor& x) {
      return hasAlignedRows(x) && x.size(-1) * x.element_size() % kAlignment == 0 &&
             orderOf(x.sizes(), x.strides()).back() == 3;
    };
    leaveGradientToPyTorchUnless(std::all_of(zeros_.begin(), zeros_.begin() + kMask, is_plain),
                                 "its heads are not aligned");
    if (operands_.size() > kMask) {
      leaveGradientToPyTorchUnless(!family.mask.empty(), "its kernel takes no mask");
      makeMaskAdditive();
    }
    const std::vector<at::Tensor> examples = makeFunction(family);
    std::vector<LibraryResult> results;
    for (const at::Tensor& example : examples) {
      Indices sizes(example.sizes().begin(), example.sizes().end());
      const Index batch = call_.tensor(0).size(0);
      leaveGradientToPyTorchUnless(example.is_non_overlapping_and_dense() && sizes.at(0) == batch.hint(),
                                   "its kernel lays out a result in an unknown way");
      sizes[0] = batch;
      results.push_back({toDataType(example.scalar_type()), sizes});
      step_->result_orders.push_back(orderOf(example.sizes(), example.strides()));
    }
    TensorView* result = callLibrary(step_, operands_, results)[0];
    call_.give(Operand::fresh(result, examples[0].scalar_type(), libraryResultStrides(*result)));
  }

 private:
  // The choice of a kernel depends on the batch only by whether the operands agree in it, and by the size of a grid.
  void guardSizes(const Operand& tensor) const {
    constexpr int64_t kLargestGrid = 65535;
    const Indices& sizes = tensor.sizes();
    const bool has_batch = sizes.size() == 4;
    const auto pin = [&](const Index& size) { return call_.definition().pinIfSteady(size); };
    leaveGradientToPyTorchUnless(std::all_of(sizes.begin() + (has_batch ? 1 : 0), sizes.end(), pin),
                                 "its heads or lengths may change");
    if (has_batch) {
      holds(equal(sizes[0], call_.tensor(0).size(0)));
      holds(sizes[0] <= kLargestGrid);
    }
  }

  Family chooseFamily() {
    const bool has_mask = operands_.size() > kMask;
    leaveGradientToPyTorchUnless(!has_mask || !call_.tracksGradientsOf({operands_[kMask]}), "its mask needs one");
    // Fewer kernels take operands that need gradients.
    zeros_[0].set_requires_grad(true);
    const int64_t choice = callOnZeros("aten::_fused_sdp_choice", zeros_).toInt();
    const auto read_settings = [](std::vector<c10::IValue>& stack) { stack.emplace_back(attentionSettings()); };
    call_.definition().require(call_.definition().hostCall(read_settings, {}));
    return familyOf(static_cast<at::SDPBackend>(choice), device_);
  }

  c10::IValue callOnZeros(const char* op, c10::ArrayRef<at::Tensor> operands) const {
    std::vector<std::string> names = {"query", "key", "value", "attn_mask"};
    names.resize(operands.size());
    return BoundOp({op, ""}, arguments_, names).boxed(operands).at(0);
  }

  // What eager adds to a score that a Bool mask hides. For some kernels that is a finite number, which shows when the
  // mask hides a whole row: the result is then the mean of the values.
  double hiddenScore() const {
    leaveGradientToPyTorchUnless(!call_.definition().record().device->isCapturing(),
                                 "it was first called in a capture");
    std::vector<at::Tensor> operands = zeros_;
    operands[2] = at::ones_like(operands[2]);
    const at::Tensor result = callOnZeros("aten::scaled_dot_product_attention", operands).toTensor();
    const bool is_finite = result.flatten()[0].item<double>() > 0.5;
    return is_finite ? -65504.0 : -std::numeric_limits<double>::infinity();
  }

  void makeMaskAdditive() {
    const c10::ScalarType dtype = zeros_[0].scalar_type();
    at::Tensor& zeros = zeros_[kMask];
    if (zeros.scalar_type() == c10::kBool) {
      const DataType wide = computeTypeOf(dtype);
      const Term scores = where(operands_[kMask], constant(0.0, wide), constant(hiddenScore(), wide));
      operands_[kMask] = sharedOperand(cast(scores, toDataType(dtype)));
    } else {
      leaveGradientToPyTorchUnless(zeros.scalar_type() == dtype && zeros.is_non_overlapping_and_dense(),
                                   "its mask has another dtype or is not dense");
    }
    zeros = zeros.new_zeros(zeros.sizes(), dtype);
    step_->operands[kMask] = {OperandLayouts::Dense, orderOf(zeros.sizes(), zeros.strides())};
  }

  // Runs both kernels once on `zeros`, which shows the layouts of their results.
  Kernels bindKernels(const Family& family, const std::vector<at::Tensor>& zeros, NamedValues fixed) const {
    Layouts layouts{{}, family.needs_aligned_mask};
    for (const LibraryCall::Operand& operand : step_->operands) {
      layouts.orders.push_back(operand.order);
    }
    std::vector<std::string> names = {"query", "key", "value", family.mask};
    names.resize(zeros.size());
    fixed.insert({{"compute_log_sumexp", true}, {"attn_bias", c10::IValue()}});
    const BoundOp forward({family.op, ""}, fixed, names);
    const std::vector<c10::IValue> given = forward.boxed(layouts.prepare(zeros));
    const std::vector<at::Tensor> results = {given.at(0).toTensor(), given.at(1).toTensor()};

    for (size_t k = 0; k < family.further_results.size(); ++k) {
      fixed.emplace(family.further_results[k], given.at(k + 2));
    }
    fixed["attn_bias"] = at::Tensor();
    fixed["grad_input_mask"] = std::array{true, true, true, false};
    // The kernels do not agree on the gradient's name.
    names.insert(names.end(), {"out", "logsumexp", "grad_out", "grad_out_"});
    const size_t count = zeros.size();
    const RunFunction backward = [layouts, count, op = BoundOp({family.op + "_backward", ""}, fixed, names),
                                  result_order = orderOf(results[0].sizes(), results[0].strides()),
                                  sum_order = orderOf(results[1].sizes(), results[1].strides())](
                                     c10::ArrayRef<at::Tensor> all) {
      std::vector<at::Tensor> operands = layouts.prepare(all.slice(0, count));
      const at::Tensor gradient = inOrder(all.back(), result_order);
      operands.insert(operands.end(),
                      {inOrder(all.end()[-3], result_order), inOrder(all.end()[-2], sum_order), gradient, gradient});
      std::vector<at::Tensor> gradients = op(operands);
      gradients.resize(kMask);
      return gradients;
    };
    std::vector<at::Tensor> all = zeros;
    all.insert(all.end(), {results[0], results[1], results[0]});
    const auto run = [layouts, count, forward](c10::ArrayRef<at::Tensor> operands) {
      return forward(layouts.prepare(operands.slice(0, count)));
    };
    return {run, backward, results, backward(all)};
  }

  // Returns examples of forward's results.
  std::vector<at::Tensor> makeFunction(const Family& family) {
    Kernels kernels = bindKernels(family, zeros_, arguments_);
    if (const std::optional<CausalTest> test = CausalTest::of(call_)) {
      const Kernels causal = bindKernels(family, {zeros_.begin(), zeros_.begin() + kMask}, asCausal(arguments_));
      const auto choose = [&](const RunFunction& if_causal, const RunFunction& otherwise) -> RunFunction {
        return [=](c10::ArrayRef<at::Tensor> operands) {
          return (test->passes(operands[0], operands[kMask]) ? if_causal : otherwise)(operands);
        };
      };
      kernels.forward = choose(causal.forward, kernels.forward);
      kernels.backward = choose(causal.backward, kernels.backward);
    }
    step_->function = makeLibraryFunction(family.op, kernels.forward,
                                          gradientRule(family.op + "_backward", kernels.backward, kernels.gradients));
    return kernels.results;
  }

  Call& call_;
  const c10::Device device_;
  const NamedValues arguments_;
  const std::shared_ptr<LibraryCall> step_ = std::make_shared<LibraryCall>();
  Tensors operands_;
  std::vector<at::Tensor> zeros_;
};

}  // namespace

void giveDifferentiableAttention(Call& call) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  try {
    AttentionBuilder(call).build();
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error& error) {  // eager may yet get round it
    throw EndsGroup(fmt::format("its kernel raises: {}", error.what_without_backtrace()));
  }
}

}  // namespace tsfuser
