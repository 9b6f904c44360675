// The ops that torch.nn's attention and encoder layers call in place of their Python code while they need no gradients.

#include <cmath>
#include <limits>

#include "jit_pass/builder/ends_group.h"
#include "jit_pass/ops/composite.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/library_call.h"

namespace tsfuser {
namespace {

using Integers = std::vector<int64_t>;

// The values of the argument `mask_type`.
enum class MaskType : uint8_t { QueryByKey, BatchByKey, Full };

// Multi-head attention over [batch, length, width], with the arguments that both ops have.
class Attention {
 public:
  Attention(const Call& call, size_t heads_argument)
      : call_(call), op_(call), input_(call.tensor(0)), heads_(call.integer(heads_argument)) {
    TSFUSER_SUPPORT(input_.rank() == 3, "its input is not a batch of sequences");
    width_ = call.integer(findArgument(call, "embed_dim").value());
    TSFUSER_SUPPORT(heads_ > 0 && width_ % heads_ == 0, "its heads do not divide its width");
    Tensors values;
    for (const SymbolicValue& argument : call.arguments()) {
      if (argument.usesDevice()) {
        values.push_back(argument.operand().value());
      }
    }
    if (call.tracksGradientsOf(values)) {
      throw EndsGroup("it has no derivative");
    }
    if (const size_t k = findArgument(call, "mask").value(); !call.isNone(k)) {
      hidden_ = hiddenScores(call.tensor(k));
    }
  }

  // The argument `name`, which must have these sizes.
  Operand parameter(const char* name, const Indices& sizes) const {
    const Operand tensor = call_.tensor(findArgument(call_, name).value());
    checkLayerOperand(tensor, sizes, input_);
    return tensor;
  }

  // The queries, keys and values, each as [batch, heads, length, width of a head].
  Operands project(const Operands& sources) const {
    for (const Operand& source : sources) {
      checkLayerOperand(source, {input_.size(0), input_.size(1), width_}, input_);
    }
    const Operand weight = parameter("qkv_weight", {3 * width_, width_});
    const Operand bias = parameter("qkv_bias", {3 * width_});
    Operands parts;
    if (sources[0].isSameTensor(sources[1]) && sources[0].isSameTensor(sources[2])) {
      parts = op_.chunks(op_("aten::linear", sources[0], weight, bias), 3, -1);
    } else {
      const Operands weights = op_.chunks(weight, 3, 0);
      const Operands biases = op_.chunks(bias, 3, 0);
      for (size_t k = 0; k < sources.size(); ++k) {
        parts.push_back(op_("aten::linear", sources[k], weights[k], biases[k]));
      }
    }
    for (Operand& part : parts) {
      part = op_("aten::transpose.int", op_("aten::unflatten.int", part, 2, Integers{heads_, width_ / heads_}), 1, 2);
    }
    return parts;
  }

  Operand result(const Operands& projected) const {
    const SymbolicValue shown =
        hidden_ ? SymbolicValue(op_("aten::logical_not", *hidden_)) : SymbolicValue::literal(call_.definition(), {});
    const Operand heads = op_("aten::scaled_dot_product_attention", projected[0], projected[1], projected[2], shown);
    const Operand joined = op_("aten::flatten.using_ints", op_("aten::transpose.int", heads, 1, 2), 2);
    Operand output =
        op_("aten::linear", joined, parameter("proj_weight", {width_, width_}), parameter("proj_bias", {width_}));
    if (!hidden_) {
      return output;
    }
    // These ops give NaN to a query that sees no key in some head, and attention's own kernels need not.
    const Operand is_blind = op_("aten::any.dim", op_("aten::all.dim", *hidden_, -1, true), 1);
    return op_("aten::masked_fill.Scalar", output, is_blind, std::numeric_limits<double>::quiet_NaN());
  }

  // Most callers drop these. They are computed apart from the result, and then cost nothing.
  Operand weights(const Operands& projected) const {
    const int64_t head_width = width_ / heads_;
    const Operand queries = op_("aten::mul.Scalar", projected[0], std::pow(head_width, -0.5));
    Operand scores = op_("aten::matmul", queries, op_("aten::transpose.int", projected[1], 2, 3));
    if (hidden_) {
      scores = op_("aten::masked_fill.Scalar", scores, *hidden_, -std::numeric_limits<double>::infinity());
    }
    return op_("aten::softmax.int", scores, -1);
  }

  int64_t width() const { return width_; }

 private:
  // A Bool that broadcasts to [batch, heads, queries, keys]. A number other than 0 hides a score too.
  Operand hiddenScores(Operand mask) const {
    const size_t type_argument = findArgument(call_, "mask_type").value();
    const int64_t type = call_.isNone(type_argument) ? -1 : call_.integer(type_argument);
    const auto is = [&](MaskType wanted, const Indices& sizes) {
      return type == static_cast<int64_t>(wanted) && sameSizes(mask.sizes(), sizes);
    };
    const Index& batch = input_.size(0);
    const Index& length = input_.size(1);
    const bool is_padding = is(MaskType::BatchByKey, {batch, length});
    TSFUSER_SUPPORT(
        is_padding || is(MaskType::QueryByKey, {length, length}) || is(MaskType::Full, {batch, heads_, length, length}),
        "its mask does not have the shape that its type says");
    while (mask.rank() < 4) {
      mask = op_("aten::unsqueeze", mask, is_padding ? 1 : 0);
    }
    // torch.nn expands a mask to all samples and heads.
    for (const int axis : {0, 1}) {
      mask = mask.strides()[axis] == 0 ? op_("aten::narrow", mask, axis, 0, 1) : mask;
    }
    return op_("aten::to.dtype", mask, c10::kBool);
  }

  const Call& call_;
  Composite op_;
  Operand input_;
  int64_t heads_;
  int64_t width_ = 0;
  std::optional<Operand> hidden_;
};

bool flagNamed(const Call& call, const char* name) {
  return call.flag(findArgument(call, name).value());
}

void buildMultiHeadAttention(Call& call) {
  const Attention attention(call, findArgument(call, "num_head").value());
  const Operands projected = attention.project({call.tensor(0), call.tensor(1), call.tensor(2)});
  call.give(attention.result(projected));
  if (!flagNamed(call, "need_weights")) {
    return call.giveUndefined();
  }
  const Operand weights = attention.weights(projected);
  call.give(flagNamed(call, "average_attn_weights") ? Composite(call)("aten::mean.dim", weights, Integers{1})
                                                    : weights);
}

void buildEncoderLayer(Call& call) {
  const Composite op(call);
  const Attention attention(call, findArgument(call, "num_heads").value());
  const int64_t width = attention.width();
  const auto attend = [&](const Operand& x) { return attention.result(attention.project({x, x, x})); };
  const auto feedForward = [&](const Operand& x) {
    const Index inner = call.tensor(findArgument(call, "ffn_bias_1").value()).numel();
    Operand h = op("aten::linear", x, attention.parameter("ffn_weight_1", {inner, width}),
                   attention.parameter("ffn_bias_1", {inner}));
    // On a GPU, eager leaves the GELU to cuBLAS, which has only the approximation.
    h = flagNamed(call, "use_gelu") ? op("aten::gelu", h, isCuda(call, x) ? "tanh" : "none") : op("aten::relu", h);
    return op("aten::linear", h, attention.parameter("ffn_weight_2", {width, inner}),
              attention.parameter("ffn_bias_2", {width}));
  };
  const auto addBlock = [&](const Operand& x, const auto& block, const char* weight, const char* bias) {
    const auto normalise = [&](const Operand& y) {
      return op("aten::layer_norm", y, Integers{width}, attention.parameter(weight, {width}),
                attention.parameter(bias, {width}), call.argument(findArgument(call, "eps").value()));
    };
    return flagNamed(call, "norm_first") ? op("aten::add.Tensor", block(normalise(x)), x)
                                         : normalise(op("aten::add.Tensor", block(x), x));
  };
  const Operand attended = addBlock(call.tensor(0), attend, "norm_weight_1", "norm_bias_1");
  const Operand result = addBlock(attended, feedForward, "norm_weight_2", "norm_bias_2");
  call.giveContiguous(result.value(), result.dtype());
}

}  // namespace

void addTransformerRows(OpRows& rows) {
  const size_t first = rows.size();
  rows.push_back({"aten::_native_multi_head_attention", OpKind::Library, buildMultiHeadAttention});
  rows.push_back({"aten::_transformer_encoder_layer_fwd", OpKind::Library, buildEncoderLayer});
  NewRows(rows, first).with(&OpRow::slow_alone, SlowAlone::Always);
}

}  // namespace tsfuser
