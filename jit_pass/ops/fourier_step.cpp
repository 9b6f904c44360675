#include "jit_pass/ops/fourier_step.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_fft_c2c.h>
#include <ATen/ops/_fft_c2r.h>
#include <ATen/ops/_fft_r2c.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include <algorithm>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/library.h"
#include "jit_pass/ops/complex_parts.h"
#include "jit_pass/ops/cufft_plans.h"
#include "jit_pass/ops/library_call.h"
#include "kernel_cache/library_function.h"

namespace tsfuser {
namespace {

using Kind = FourierTransform::Kind;

at::Tensor asComplex(const at::Tensor& pairs) {
  const auto is_even = [](int64_t stride) { return stride % 2 == 0; };
  const bool fits = pairs.stride(-1) == 1 && is_even(pairs.storage_offset()) &&
                    std::all_of(pairs.strides().begin(), pairs.strides().end() - 1, is_even);
  return at::view_as_complex(fits ? pairs : pairs.clone(c10::MemoryFormat::Contiguous));
}

// Both sides are complex here where `transform` says so.
at::Tensor compute(const FourierTransform& transform, const at::Tensor& x) {
  const auto scale = static_cast<int64_t>(transform.scale);
  switch (transform.kind) {
    case Kind::ComplexToComplex:
      return at::_fft_c2c(x, transform.axes, scale, transform.is_forward);
    case Kind::RealToComplex:
      return at::_fft_r2c(x, transform.axes, scale, transform.is_halved);
    default:
      return at::_fft_c2r(x, transform.axes, scale,
                          2 * (x.size(transform.axes.back()) - 1) + (transform.is_odd ? 1 : 0));
  }
}

class FourierFunction final : public AtenFunction {
 public:
  // `order` is that of the axes of the complex or real tensors, without an axis of pairs.
  FourierFunction(FourierTransform transform, std::vector<int> order, c10::Device device,
                  std::shared_ptr<const LibraryFunction> differentiated)
      : AtenFunction("fft", std::move(differentiated)),
        transform_(std::move(transform)),
        order_(std::move(order)),
        device_(device) {}

  std::vector<at::Tensor> run(c10::ArrayRef<at::Tensor> operands) const override {
    const at::Tensor result =
        compute(transform_, transform_.kind == Kind::RealToComplex ? operands[0] : asComplex(operands[0]));
    return {result.is_complex() ? at::view_as_real(result) : result};
  }

  bool hasState() const override { return device_.is_cuda(); }
  uint64_t state() const override { return cufftPlansVersion(device_.index()); }

  bool passesGradient(size_t /*result*/, size_t /*operand*/) const override { return true; }
  Tensors gradients(const Expr& expr, TensorView* gradient, const std::vector<bool>& wanted) const override;

 private:
  FourierTransform transform_;
  std::vector<int> order_;
  c10::Device device_;
};

TensorView* addStep(const FourierTransform& transform, TensorView* x, std::vector<int> operand_order,
                    std::vector<int> order, c10::Device device,
                    std::shared_ptr<const LibraryFunction> differentiated = nullptr) {
  auto function = std::make_shared<FourierFunction>(transform, order, device, std::move(differentiated));
  const auto rank = static_cast<int>(order.size());
  Indices sizes = x->sizes();
  sizes.resize(rank);
  if (Index& last = sizes[transform.axes.back()]; transform.is_halved) {
    last =
        settleSize(transform.kind == Kind::RealToComplex ? last / 2 + 1 : 2 * (last - 1) + (transform.is_odd ? 1 : 0));
  }
  if (transform.kind != Kind::RealToComplex) {
    operand_order.push_back(rank);
  }
  if (transform.kind != Kind::ComplexToReal) {
    order.push_back(rank);
    sizes.emplace_back(2);
  }
  LibraryCall call{std::move(function), {{OperandLayouts::Dense, std::move(operand_order)}}, {std::move(order)}};
  return callLibrary(std::make_shared<LibraryCall>(std::move(call)), {x}, {{x->dtype(), sizes}})[0];
}

// A transform is linear, and its transpose is the transform in the other direction.
Tensors FourierFunction::gradients(const Expr& expr, TensorView* gradient, const std::vector<bool>& /*wanted*/) const {
  FourierTransform back = transform_;
  const auto transposed = [&](TensorView* x) { return addStep(back, x, order_, order_, device_, expr.call->function); };
  const auto axis = static_cast<int>(transform_.axes.back());
  const Index length = expr.operands[0]->sizes()[axis];
  if (transform_.kind == Kind::ComplexToComplex) {
    back.is_forward = !back.is_forward;
    return {transposed(gradient)};
  }
  if (transform_.kind == Kind::RealToComplex) {
    back = {Kind::ComplexToComplex, back.axes, back.scale, /*is_forward=*/false};
    Indices widths(2 * (gradient->rank() - axis), 0);
    widths.back() = length - gradient->sizes()[axis];
    return {select(transposed(transform_.is_halved ? pad(gradient, widths) : gradient), -1, 0)};
  }
  // Each frequency but 0 and the middle one also stands for its mirror image.
  back.kind = Kind::RealToComplex;
  const Index count = gradient->sizes()[axis];
  TensorView* halved = transposed(gradient);
  const auto has_image = [&](const Indices& at) { return allOf({at[axis] > 0, 2 * at[axis] < count}); };
  return {where(positionMask(halved->sizes(), has_image), mul(halved, 2), halved)};
}

}  // namespace

Operand applyTransform(const FourierTransform& transform, const Operand& x, c10::Device device) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const at::Tensor zeros = zerosLike(x, device);
  const at::Tensor example = compute(transform, zeros);
  TensorView* result =
      addStep(transform, x.isComplex() ? pairsOf(x) : x.value(), orderOf(zeros.sizes(), zeros.strides()),
              orderOf(example.sizes(), example.strides()), device);
  const Operand reals = Operand::fresh(result, x.reals().dtype(), libraryResultStrides(*result));
  return example.is_complex() ? reals.asComplex() : reals;
}

}  // namespace tsfuser
