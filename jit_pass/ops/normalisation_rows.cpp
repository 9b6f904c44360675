#include <limits>

#include "fuser/ops/normalisations.h"
#include "fuser/ops/views.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/norm_arguments.h"

namespace tsfuser {
namespace {

using Softmax = Term (*)(const Term&, const Axes&);

void giveSoftmax(Call& call, Softmax function, c10::ScalarType dtype) {
  const Operand x = call.tensor(0);
  call.giveContiguous(function(x.as(admit(dtype, Types::Floating)), softmaxAxes(call, 1, x)), dtype);
}

void addSoftmax(OpRows& rows, const char* schema, const char* kernel_schema, Softmax function) {
  addRows(rows, {schema}, [=](Call& call) { giveSoftmax(call, function, call.dtypeOr(2, call.tensor(0).dtype())); });
  addRows(rows, {kernel_schema}, [=](Call& call) {
    const Operand x = call.tensor(0);
    const bool widens = call.flag(2);
    TSFUSER_CHECK(!widens || (isCuda(call, x) && x.dtype() == c10::kHalf), "only float16 on CUDA is widened");
    giveSoftmax(call, function, widens ? c10::kFloat : x.dtype());
  });
}

void giveLayerNorm(Call& call, bool gives_statistics) {
  const Operand x = call.tensor(0);
  const std::optional<Operand> weight = call.optionalTensor(2);
  const std::optional<Operand> bias = call.optionalTensor(3);
  const int rank = normalisedRank(x, call.indices(1), {weight, bias});
  const c10::ScalarType parameters = parameterType(x, {weight, bias}, !isCuda(call, x));
  const Normalised norm = layerNorm(x.value(), rank, valueOf(weight), valueOf(bias), call.operand(4).as(x.dtype()));
  call.giveContiguous(norm.output, x.dtype());
  if (gives_statistics) {
    const c10::ScalarType dtype = statisticsType(call, x, parameters);
    call.giveContiguous(detach(norm.mean), dtype);
    call.giveContiguous(detach(norm.inverse_deviation), dtype);
  }
}

void buildRmsNorm(Call& call) {
  const Operand x = call.tensor(0);
  const std::optional<Operand> weight = call.optionalTensor(2);
  const c10::ScalarType dtype = admit(x.dtype(), Types::Floating);
  const int rank = normalisedRank(x, call.indices(1), {weight});
  const double spacing =
      dtype == c10::kDouble ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const Term epsilon = call.isNone(3) ? Term(spacing) : Term(call.operand(3).as(dtype));
  const Term result = rmsNorm(x.value(), rank, valueOf(weight), epsilon);
  if (suggestedFormat(x) == c10::MemoryFormat::Contiguous) {
    call.giveContiguous(result, dtype);
  } else {
    call.giveLike(result, dtype, x);
  }
}

// Eager may update a dense copy of a statistic with gaps, and drop it. What it makes of one that is also another
// argument depends on the order in which its kernel reads and writes.
void checkUpdatable(const Operand& statistic, Parameters others) {
  TSFUSER_SUPPORT(statistic.numel() == 1 || holds(equal(statistic.strides().back(), 1)),
                  "a running statistic has gaps");
  for (const std::optional<Operand>& other : others) {
    TSFUSER_SUPPORT(!other || other->storage() != statistic.storage(),
                    "a running statistic shares memory with another argument");
  }
}

// The first arguments of batch_norm and instance_norm. A form that is only for inference lacks the flag at 5.
struct ChannelNorm {
  explicit ChannelNorm(const Call& call)
      : x(call.tensor(0)),
        weight(call.optionalTensor(1)),
        bias(call.optionalTensor(2)),
        running_mean(call.optionalTensor(3)),
        running_variance(call.optionalTensor(4)),
        uses_batch(findArgument(call, "momentum") != size_t{5} && call.flag(5)),
        momentum(call.operand(findArgument(call, "momentum").value()).as(x.dtype())),
        epsilon(call.operand(findArgument(call, "eps").value()).as(x.dtype())),
        parameters(parameterType(x, {weight, bias, running_mean, running_variance}, true)) {
    checkChannels(x, {weight, bias, running_mean, running_variance});
    TSFUSER_CHECK(running_mean.has_value() == running_variance.has_value() && (uses_batch || running_mean),
                  "a running statistic is missing");
  }

  Normalised withRunningStatistics() const {
    return batchNormInference(x.value(), valueOf(weight), valueOf(bias), detach(running_mean->value()),
                              detach(running_variance->value()), epsilon);
  }

  void update(const Normalised& batch, bool bumps_version) const {
    if (running_mean) {
      checkUpdatable(*running_mean, {x, weight, bias, running_variance});
      checkUpdatable(*running_variance, {x, weight, bias});
      const RunningStatistics next =
          updateRunning({running_mean->value(), running_variance->value()}, x.value(), batch, momentum);
      running_mean->write(next.mean, bumps_version);
      running_variance->write(next.variance, bumps_version);
    }
  }

  Operand x;
  std::optional<Operand> weight;
  std::optional<Operand> bias;
  std::optional<Operand> running_mean;
  std::optional<Operand> running_variance;
  bool uses_batch;
  Term momentum;
  Term epsilon;
  c10::ScalarType parameters;
};

// Eager's own CUDA kernel keeps the input's strides. Its CPU kernel and cuDNN choose between two formats.
c10::MemoryFormat batchNormFormat(const Call& call, const ChannelNorm& norm) {
  const bool suits_cudnn = norm.weight && norm.bias && !is16Bit(norm.parameters) && norm.x.dtype() != c10::kBFloat16 &&
                           norm.x.rank() >= 3 && call.size() > 8 && call.flag(8);
  return isCuda(call, norm.x) && !suits_cudnn ? c10::MemoryFormat::Preserve : suggestedFormat(norm.x);
}

TensorView* noElements() {
  return expand(constant(false, DataType::Bool), {0});
}

void giveBatchNorm(Call& call, bool gives_statistics) {
  const ChannelNorm norm(call);
  const Operand& x = norm.x;
  const Term value = x.value();
  const Normalised result = norm.uses_batch ? batchNorm(value, valueOf(norm.weight), valueOf(norm.bias), norm.epsilon)
                                            : norm.withRunningStatistics();
  if (norm.uses_batch) {
    norm.update(result, false);
  }
  call.giveLike(result.output, x.dtype(), x, batchNormFormat(call, norm));
  if (gives_statistics) {
    for (const Term& statistic : {result.mean, result.inverse_deviation}) {
      const bool is_saved = norm.uses_batch || isCuda(call, x);
      call.giveContiguous(is_saved ? squeeze(detach(statistic), axesBesideChannels(value)) : noElements(),
                          statisticsType(call, x, norm.parameters));
    }
  }
}

// TorchScript's derivative of batch_norm starts with this. Its results say that eager's own kernel ran.
void buildBatchNormWithIndex(Call& call) {
  giveBatchNorm(call, true);
  call.giveContiguous(noElements(), c10::kByte);
  call.giveLiteral(0);
}

void buildInstanceNorm(Call& call) {
  const ChannelNorm norm(call);
  TSFUSER_SUPPORT(norm.x.rank() > 2, "an instance has no axes");
  const Normalised result = norm.uses_batch
                                ? instanceNorm(norm.x.value(), valueOf(norm.weight), valueOf(norm.bias), norm.epsilon)
                                : norm.withRunningStatistics();
  if (norm.uses_batch) {
    norm.update(result, true);
  }
  call.giveContiguous(result.output, norm.x.dtype());
}

c10::MemoryFormat groupNormFormat(const Call& call, const Operand& x) {
  return isCuda(call, x) ? c10::MemoryFormat::Contiguous : suggestedFormat(x);
}

void buildGroupNorm(Call& call) {
  const Operand x = call.tensor(0);
  const std::optional<Operand> weight = call.optionalTensor(2);
  const std::optional<Operand> bias = call.optionalTensor(3);
  checkChannels(x, {weight, bias});
  parameterType(x, {weight, bias}, !isCuda(call, x));
  const Normalised norm = groupNorm(x.value(), call.integer(1), valueOf(weight), valueOf(bias),
                                    call.operand(4).as(x.dtype()), suggestedFormat(x) != c10::MemoryFormat::Contiguous);
  call.giveLike(norm.output, x.dtype(), x, groupNormFormat(call, x));
}

// Arguments: the input, weight and bias; its batch, channels and the product of its other sizes; groups and epsilon.
void buildNativeGroupNorm(Call& call) {
  const Operand x = call.tensor(0);
  const std::optional<Operand> weight = call.optionalTensor(1);
  const std::optional<Operand> bias = call.optionalTensor(2);
  checkChannels(x, {weight, bias});
  const c10::ScalarType parameters = parameterType(x, {weight, bias}, !isCuda(call, x));
  TSFUSER_SUPPORT(sameSizes({x.size(0), x.size(1), product({x.sizes().begin() + 2, x.sizes().end()})},
                            {call.index(3), call.index(4), call.index(5)}),
                  "the sizes that are given are not those of the input");
  TSFUSER_SUPPORT(isContiguous(x, groupNormFormat(call, x)), "the input is not contiguous");
  const int64_t groups = call.integer(6);
  const Normalised norm = groupNorm(x.value(), groups, valueOf(weight), valueOf(bias), call.operand(7).as(x.dtype()));
  call.giveLike(norm.output, x.dtype(), x, groupNormFormat(call, x));
  for (const Term& statistic : {norm.mean, norm.inverse_deviation}) {
    call.giveContiguous(reshape(statistic, {x.size(0), groups}), parameters);
  }
}

}  // namespace

void addNormalisationRows(OpRows& rows) {
  const size_t first = rows.size();
  addSoftmax(rows, "aten::softmax.int", "aten::_softmax", softmax);
  addSoftmax(rows, "aten::log_softmax.int", "aten::_log_softmax", logSoftmax);
  NewRows(rows, first).with(&OpRow::saves_result, true);
  const size_t first_norm = rows.size();
  addRows(rows, {"aten::layer_norm"}, [](Call& call) { giveLayerNorm(call, false); });
  addRows(rows, {"aten::native_layer_norm"}, [](Call& call) { giveLayerNorm(call, true); });
  addRows(rows, {"aten::rms_norm"}, buildRmsNorm);
  addRows(rows, {"aten::group_norm"}, buildGroupNorm);
  addRows(rows, {"aten::native_group_norm"}, buildNativeGroupNorm);
  addRows(rows, {"aten::_native_batch_norm_legit_no_training"}, [](Call& call) { giveBatchNorm(call, true); });
  addRows(rows, {"aten::batch_norm"}, [](Call& call) { giveBatchNorm(call, false); });
  addRows(rows, {"aten::_batch_norm_impl_index"}, buildBatchNormWithIndex);
  addRows(rows, {"aten::instance_norm"}, buildInstanceNorm);
  NewRows(rows, first_norm).with(&OpRow::saves_operands, true);
  NewRows(rows, first).with(&OpRow::slow_alone, SlowAlone::Always);
}

}  // namespace tsfuser
