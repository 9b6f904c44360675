#include "jit_pass/ops/attention_mask.h"

#include <ATen/SDPBackend.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/allclose.h>

#include <array>
#include <limits>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/library.h"
#include "fuser/ops/sharing.h"
#include "jit_pass/ops/aliases.h"
#include "jit_pass/ops/causal_mask.h"
#include "jit_pass/ops/library_call.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {
namespace {

constexpr const char* kAttention = "aten::scaled_dot_product_attention";
// The memory-efficient kernel wants each row of the mask to start at a multiple of so many elements.
constexpr int64_t kRowAlignment = 8;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

using AttentionOperands = std::array<at::Tensor, 4>;

// PyTorch's op, and its choice of a kernel, for queries, keys, values and a mask.
class Attention {
 public:
  explicit Attention(const Call& call)
      : attend_(bind(kAttention, call)),
        choose_(bind("aten::_fused_sdp_choice", call)),
        attend_causally_({kAttention, ""}, asCausal(pinnedArguments(call)), {"query", "key", "value"}) {}

  at::Tensor operator()(const AttentionOperands& operands) const { return attend_(operands).at(0); }
  at::Tensor causally(c10::ArrayRef<at::Tensor> operands) const {
    return attend_causally_(operands.slice(0, kMask)).at(0);
  }
  at::SDPBackend kernelFor(const AttentionOperands& operands) const {
    return static_cast<at::SDPBackend>(choose_.boxed(operands).at(0).toInt());
  }

 private:
  static BoundOp bind(const char* op, const Call& call) {
    return {{op, ""}, pinnedArguments(call), {"query", "key", "value", "attn_mask"}};
  }

  BoundOp attend_;
  BoundOp choose_;
  BoundOp attend_causally_;
};

// Whether the mask has an element of its own for each key, and surely broadcasts to the scores.
bool isPlainMask(const Call& call) {
  const Operand queries = call.tensor(0);
  const Operand keys = call.tensor(1);
  const Operand mask = call.tensor(kMask);
  if (queries.rank() != 4 || keys.rank() != 4 || mask.rank() < 2 || mask.rank() > 4 || mask.isEmpty() ||
      !c10::isFloatingType(queries.dtype()) || (mask.dtype() != c10::kBool && mask.dtype() != queries.dtype()) ||
      mask.size(-1) == 1 || mask.strides().back() != 1 || call.tracksGradientsOf({mask.value()})) {
    return false;
  }
  for (int axis = -mask.rank(); axis < -1; ++axis) {
    if (mask.size(axis) != 1 && !holds(equal(mask.size(axis), queries.size(axis)))) {
      return false;
    }
  }
  return holds(equal(mask.size(-1), keys.size(-2)));
}

// The kernels broadcast a mask themselves.
Operand withoutRepeats(Operand mask) {
  for (int axis = 0; axis < mask.rank(); ++axis) {
    if (mask.strides()[axis] == 0 && mask.size(axis) != 1) {
      mask = narrowed(mask, axis, 0, 1);
    }
  }
  return mask;
}

// `operands`, with a mask that is as long as the keys again.
AttentionOperands withoutPadding(c10::ArrayRef<at::Tensor> operands) {
  const int64_t length = operands[1].size(-2);
  const at::Tensor& mask = operands[kMask];
  return {operands[0], operands[1], operands[2], mask.size(-1) == length ? mask : mask.narrow(-1, 0, length)};
}

// What eager adds to a score that a Bool mask hides. That depends on the kernel, and shows where a whole row is hidden.
// `given` and `prepared` are zeros.
std::optional<double> findHiddenScore(const Attention& attention, AttentionOperands given, AttentionOperands prepared) {
  given[2] = prepared[2] = given[2].clone().fill_(1);
  const at::Tensor wanted = attention(given);
  for (const double score : {-kInfinity, -65504.0}) {
    prepared[kMask].fill_(score);
    if (at::allclose(attention(prepared), wanted, /*rtol=*/0, /*atol=*/0.1, /*equal_nan=*/true)) {
      return score;
    }
  }
  return std::nullopt;
}

}  // namespace

bool giveAttentionWithPreparedMask(Call& call, const Indices& sizes) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (call.isNone(kMask) || !call.argument(kMask).usesDevice() || !isPlainMask(call) ||
      call.definition().record().device->isCapturing()) {
    return false;
  }
  auto step = std::make_shared<LibraryCall>();
  Tensors operands;
  AttentionOperands given;
  for (size_t k = 0; k < kMask; ++k) {
    const Operand tensor = libraryOperand(call, k);
    operands.push_back(storedValue(tensor));
    given[k] = zerosLike(tensor, call.deviceOf(tensor));
    step->operands.push_back(layoutAsInEager(tensor, given[k], OperandLayouts::Pitched));
  }
  const Operand mask = withoutRepeats(call.tensor(kMask));
  given[kMask] = zerosLike(call.tensor(kMask), call.deviceOf(mask));
  const Attention attention(call);
  const at::SDPBackend kernel = attention.kernelFor(given);

  const bool is_bool = mask.dtype() == c10::kBool;
  const Index& length = mask.size(-1);
  const bool pads = kernel != at::SDPBackend::cudnn_attention && (is_bool || !holds(equal(length % kRowAlignment, 0)));
  const std::optional<CausalTest> causal = CausalTest::of(call);
  if (!is_bool && !pads && !causal) {
    return false;
  }
  Indices padded = mask.sizes();
  padded.back() = pads ? ceilDiv(length, kRowAlignment) * kRowAlignment : length;
  const AttentionOperands prepared =
      withoutPadding({given[0], given[1], given[2], given[0].new_zeros(hintsOf(padded))});
  if (attention.kernelFor(prepared) != kernel) {
    return false;
  }
  const at::Tensor example = attention(prepared);
  const std::optional<double> hidden = is_bool ? findHiddenScore(attention, given, prepared) : 0.0;
  if (!hidden || example.sizes() != c10::IntArrayRef(hintsOf(sizes))) {
    return false;
  }

  const DataType dtype = operands[0]->dtype();
  TensorView* scores = mask.value();
  if (is_bool) {
    scores = where(scores, constant(0.0, computeType(dtype)), constant(*hidden, computeType(dtype)));
  }
  if (padded.back() != length) {
    scores = pad(scores, {0, padded.back() - length});
  }
  operands.push_back(sharedOperand(cast(scores, dtype)));
  step->operands.push_back({OperandLayouts::Dense, axesInOrder(mask.rank())});
  step->result_orders.push_back(orderOf(example.sizes(), example.strides()));
  step->function = makeLibraryFunction(call.op().schema->name(), [=](c10::ArrayRef<at::Tensor> stored) {
    AttentionOperands own = withoutPadding(stored);
    if (causal && causal->passes(own[0], own[kMask])) {
      return std::vector{attention.causally(stored)};
    }
    // Other sizes or settings may call for a kernel with another hidden score.
    if (is_bool && attention.kernelFor(own) != kernel) {
      own[kMask] = own[kMask].eq(0);
    }
    return std::vector{attention(own)};
  });
  TensorView* result = callLibrary(step, operands, {{toDataType(example.scalar_type()), sizes}})[0];
  call.give(Operand::fresh(result, example.scalar_type(), libraryResultStrides(*result)));
  return true;
}

}  // namespace tsfuser
