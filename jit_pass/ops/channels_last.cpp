#include "jit_pass/ops/channels_last.h"

#include <ATen/Context.h>
#include <ATen/ops/cudnn_convolution_add_relu.h>
#include <ATen/ops/cudnn_convolution_relu.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <limits>
#include <thread>

#include "fuser/cost/cost_model.h"
#include "fuser/ops/library.h"
#include "fuser/ops/sharing.h"
#include "jit_pass/ops/findings.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/image_ops.h"
#include "jit_pass/ops/library_gradients.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {
namespace {

constexpr int kImageRank = 4;
constexpr int kChannels = 1;
// Tensor cores take channels by so many.
constexpr int64_t kChannelStep = 8;
// With fewer input channels, TF32 is no faster than plain float32, and padding would add much work.
constexpr int64_t kManyChannels = 32;

std::vector<int> channelsLast() {
  return {0, 2, 3, kChannels};
}

bool allowsTf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV) ==
         at::Float32Precision::TF32;
}

// A traced convolution holds the settings of the time of tracing. Any other follows the present ones.
std::optional<bool> ownSetting(const Call& call, const char* name) {
  const std::optional<size_t> k = findArgument(call, name);
  return k ? std::optional(call.flag(*k)) : std::nullopt;
}

bool hasChannelsLast(const Operand& tensor) {
  return tensor.size(kChannels) != 1 && orderOf(hintsOf(tensor.sizes()), hintsOf(tensor.strides())).back() == kChannels;
}

// Whether the largest part of `image` comes from a step whose result has its channels innermost.
bool followsChannelsLast(const TensorView* image) {
  while (image->definition() != nullptr && !image->isMadeBy(ExprKind::Library) &&
         !image->definition()->operands.empty()) {
    const Tensors& operands = image->definition()->operands;
    image = *std::max_element(operands.begin(), operands.end(), [](const TensorView* a, const TensorView* b) {
      return cost::elementCount(*a) < cost::elementCount(*b);
    });
  }
  return image->isMadeBy(ExprKind::Library) && image->definition()->call->result_orders[0] == channelsLast();
}

bool runsOnTensorCores(const Call& call) {
  const c10::ScalarType dtype = call.tensor(0).dtype();
  const bool has_tf32 = call.definition().record().device->properties().has_tf32;
  return dtype == c10::kHalf || (has_tf32 && dtype == c10::kBFloat16) ||
         (has_tf32 && dtype == c10::kFloat && ownSetting(call, "allow_tf32").value_or(allowsTf32()));
}

// The convolution with an epilogue, as LibraryCall describes it.
struct RectifiedConvolution {
  static constexpr size_t kBias = 2;
  static constexpr size_t kResidual = 3;
  // cuDNN tells no greater alignments apart.
  static constexpr uintptr_t kFullAlignment = 32;

  // cuDNN's fused op obeys the present settings but for determinism, and does not divide a very large image.
  bool canFuse(c10::ArrayRef<at::Tensor> operands) const {
    const at::Context& context = at::globalContext();
    const at::Tensor& x = operands[0];
    int64_t elements = x.size(0) * std::max(x.size(kChannels), operands[1].size(0));
    for (size_t k = 0; k < padding.size(); ++k) {
      elements *= x.size(static_cast<int64_t>(k) + 2) + 2 * padding[k];
    }
    return x.is_cuda() && at::detail::getCUDAHooks().compiledWithCuDNN() && context.userEnabledCuDNN() &&
           !context.deterministicCuDNN() && !context.deterministicAlgorithms() &&
           (x.scalar_type() != c10::kFloat || allows_tf32.value_or(allowsTf32()) == allowsTf32()) &&
           elements <= std::numeric_limits<int32_t>::max();
  }

  at::Tensor fused(c10::ArrayRef<at::Tensor> operands) const {
    const at::Tensor& bias = operands[kBias];
    return operands.size() > kResidual
               ? at::cudnn_convolution_add_relu(operands[0], operands[1], operands[kResidual], 1, bias, stride, padding,
                                                dilation, 1)
               : at::cudnn_convolution_relu(operands[0], operands[1], bias, stride, padding, dilation, 1);
  }

  // Some of cuDNN's kernels rectify NaN to 0. Each thread chooses a kernel once for each set of sizes, alignments and
  // settings, so one trial tells for all such calls.
  bool keepsNanAndInfinity(c10::ArrayRef<at::Tensor> operands) const {
    const auto is_aligned = [](const at::Tensor& x) {
      return reinterpret_cast<uintptr_t>(x.const_data_ptr()) % kFullAlignment == 0;
    };
    const auto thread = static_cast<int64_t>(std::hash<std::thread::id>()(std::this_thread::get_id()));
    return std::all_of(operands.begin(), operands.end(), is_aligned) &&
           findings->find(operands, {thread, allowsTf32() ? 1 : 0}, [&] {
             std::vector<at::Tensor> zeros;
             for (const at::Tensor& operand : operands) {
               zeros.push_back(at::zeros_like(operand));
             }
             zeros[kBias][0].fill_(std::numeric_limits<double>::quiet_NaN());
             zeros[kBias][1].fill_(std::numeric_limits<double>::infinity());
             const at::Tensor result = fused(zeros);
             return result.select(kChannels, 0)
                 .isnan()
                 .logical_and(result.select(kChannels, 1).isposinf())
                 .all()
                 .item<bool>();
           });
  }

  std::vector<at::Tensor> operator()(c10::ArrayRef<at::Tensor> operands) const {
    if (canFuse(operands) && keepsNanAndInfinity(operands)) {
      return {fused(operands)};
    }
    const at::Tensor sum = convolve(operands)[0].add_(operands[kBias].view({-1, 1, 1}));
    return {(operands.size() > kResidual ? sum.add_(operands[kResidual]) : sum).relu_()};
  }

  BoundOp convolve;
  std::optional<bool> allows_tf32;
  std::vector<int64_t> stride = {};
  std::vector<int64_t> padding = {};
  std::vector<int64_t> dilation = {};
  std::shared_ptr<Findings> findings = std::make_shared<Findings>();
};

// Null where cuDNN has no fast kernel with an epilogue.
std::shared_ptr<const LibraryFunction> withEpilogue(const Call& call, const BoundOp& convolve, const Windows& windows) {
  const auto is_lopsided = [](const Window& window) { return window.padding != window.overhang; };
  if (!runsOnTensorCores(call) || call.tensor(1).size(0) % kChannelStep != 0 ||
      std::any_of(windows.begin(), windows.end(), is_lopsided) || ownSetting(call, "deterministic").value_or(false) ||
      !ownSetting(call, "cudnn_enabled").value_or(true)) {
    return nullptr;
  }
  RectifiedConvolution rectified{convolve, ownSetting(call, "allow_tf32")};
  for (const Window& window : windows) {
    rectified.stride.push_back(window.stride);
    rectified.padding.push_back(window.padding);
    rectified.dilation.push_back(window.dilation);
  }
  return makeLibraryFunction("convolution_relu", std::move(rectified));
}

}  // namespace

bool suitsChannelsLast(const Call& call) {
  const Operand x = call.tensor(0);
  const Operand weight = call.tensor(1);
  if (x.rank() != kImageRank || weight.rank() != kImageRank || !hasFloatImages(call) || isTransposedConvolution(call) ||
      call.integer(findArgument(call, "groups").value()) != 1 || !runsOnTensorCores(call)) {
    return false;
  }
  // A window of one element is a matrix product in either layout, so the layout at hand is the better.
  const bool has_window = weight.size(2) * weight.size(3) != 1;
  const bool gains = has_window && (is16Bit(x.dtype()) || weight.size(kChannels).hint() >= kManyChannels);
  return gains || hasChannelsLast(x) || followsChannelsLast(x.value());
}

TensorView* convolveChannelsLast(Call& call, const Windows& windows) {
  const c10::FunctionSchema& schema = *call.op().schema;
  const Operand x = libraryOperand(call, 0);
  const Operand weight = libraryOperand(call, 1);
  const int64_t channels = specialize(x.size(kChannels));
  const bool is_padded = channels >= kManyChannels && channels * sizeOf(toDataType(x.dtype())) % kMaxVectorBytes != 0;

  LibraryCall step{nullptr, {}, {channelsLast()}};
  Tensors operands;
  for (const Operand& tensor : {x, weight}) {
    const LibraryCall::Operand in_eager = layoutAsInEager(tensor, zerosLike(tensor, call.deviceOf(tensor)));
    const bool stays = !is_padded && in_eager.order == channelsLast();
    step.operands.push_back(stays ? in_eager : LibraryCall::Operand{OperandLayouts::Dense, channelsLast()});
    const Indices widths{0, 0, 0, 0, 0, kChannelStep - channels % kChannelStep};
    operands.push_back(is_padded ? sharedOperand(asStored(pad(tensor.value(), widths), toDataType(tensor.dtype())))
                                 : storedValue(tensor));
  }
  NamedValues fixed = pinnedArguments(call);
  fixed["bias"] = c10::IValue();
  const BoundOp convolve(schema.operator_name(), fixed, {schema.arguments()[0].name(), "weight"});
  const bool needs_gradient = call.tracksGradientsOf(operands);
  step.function = makeLibraryFunction(schema.name(), convolve,
                                      needs_gradient ? differentiableConvolution(call).rule : GradientRule());
  step.with_epilogue = withEpilogue(call, convolve, windows);

  const Indices sizes{x.size(0), weight.size(0), windows[0].places, windows[1].places};
  const DataType dtype = operands[0]->dtype();
  return cast(callLibrary(std::make_shared<LibraryCall>(std::move(step)), operands, {{dtype, sizes}})[0],
              computeType(dtype));
}

}  // namespace tsfuser
