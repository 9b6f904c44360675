// nll_loss and cross_entropy. The classes lie along axis 1 of the input, or along its only axis.

#include <ATen/core/Reduction.h>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/indexing.h"
#include "fuser/ops/normalisations.h"
#include "fuser/ops/views.h"
#include "jit_pass/ops/formula.h"

namespace tsfuser {
namespace {

// The arguments that both have: the input, the target, the weight of each class, the reduction and an ignored class.
class Classification {
 public:
  explicit Classification(Call& call)
      : call_(call),
        x_(call.tensor(0)),
        target_(call.tensor(1)),
        weight_(call.optionalTensor(2)),
        axes_{x_.rank() > 1 ? 1 : 0},
        dtype_(admit(x_.dtype(), Types::Floating)) {
    TSFUSER_CHECK(x_.rank() > 0, "the input has no axis of classes");
    TSFUSER_SUPPORT(!x_.isEmpty(), "the input is empty");
    TSFUSER_SUPPORT(!weight_ || (weight_->dtype() == dtype_ && sameSizes(weight_->sizes(), {classes()})),
                    "the weights are not one number of the input's dtype for each class");
  }

  void giveNegativeLogLikelihood() const {
    const Labels labels = readLabels();
    giveForLabels(-elementAt(x_.value(), axes_, labels.position) * labels.weight, labels);
  }

  // The label's logit is picked in the pass that sums the exponentials, so no probability is stored.
  void giveCrossEntropy() const {
    const Operand smoothing = call_.operand(5);
    TSFUSER_CHECK(smoothing.meets([](const c10::Scalar& x) { return x.toDouble() <= 1; }), "smoothing is above 1");
    const bool smooths = smoothing.meets([](const c10::Scalar& x) { return x.toDouble() > 0; });
    const Term kept = 1 - Term(smoothing.as(dtype_));
    const Term spread =
        Term(smoothing.as(dtype_)) / cast(iota({}, [&](const Indices&) { return classes(); }), kept.dtype());
    const Term shifted = x_.value() - detach(max(x_.value(), axes_, /*keep=*/true));
    const Term log_total = log(sum(exp(shifted), axes_));
    const Term log_probabilities = shifted - restoreAxes(log_total, axes_);
    const Term weighted =
        weight_ ? log_probabilities * perChannel(weight_->value(), shifted, axes_[0]) : log_probabilities;
    if (target_.rank() == x_.rank()) {
      TSFUSER_SUPPORT(target_.dtype() == dtype_ && sameSizes(target_.sizes(), x_.sizes()) && call_.integer(4) < 0,
                      "the probabilities differ from the input in dtype or shape, or a class is ignored");
      const Term probabilities = smooths ? target_.value() * kept + spread : Term(target_.value());
      const Term losses = -sum(weighted * probabilities, axes_);
      return give(losses, mean(losses, axesFrom(losses)));
    }
    const Labels labels = readLabels();
    const Term losses =
        (log_total - sum(where(isAt(shifted, axes_, labels.position), shifted, 0), axes_)) * labels.weight;
    giveForLabels(smooths ? losses * kept - sum(weighted, axes_) * spread : losses, labels);
  }

 private:
  struct Labels {
    Term is_ignored;
    Term position;  // with the axis of the classes, and 0 where the label is ignored
    Term weight;
  };

  Index classes() const { return x_.sizes()[axes_[0]]; }

  Labels readLabels() const {
    Indices samples = x_.sizes();
    samples.erase(samples.begin() + axes_[0]);
    TSFUSER_SUPPORT(target_.dtype() == c10::kLong && sameSizes(target_.sizes(), samples),
                    "the target is not one int64 for each sample");
    TSFUSER_CHECK(!weight_ || !call_.tracksGradientsOf({weight_->value()}), "the weights have no gradient");
    const Term is_ignored = eq(target_.value(), call_.operand(4).as(c10::kLong));
    TensorView* label = checkIndex(where(is_ignored, 0, target_.value()), classes());
    const Term weight = weight_ ? indexSelect(weight_->value(), 0, label) : constant(1.0, computeTypeOf(dtype_));
    return {is_ignored, restoreAxes(label, axes_), weight};
  }

  // The mean is over the weights of the labels that count.
  void giveForLabels(const Term& losses, const Labels& labels) const {
    const Term counted = where(labels.is_ignored, 0, losses);
    const Axes all = axesFrom(counted);
    give(counted, sum(counted, all) / sum(where(labels.is_ignored, 0, labels.weight), all));
  }

  void give(const Term& losses, const Term& their_mean) const {
    const int64_t reduction = call_.integer(3);
    TSFUSER_CHECK(reduction >= 0 && reduction < at::Reduction::END, "{} is no reduction", reduction);
    call_.giveContiguous(reduction == at::Reduction::None   ? losses
                         : reduction == at::Reduction::Mean ? their_mean
                                                            : sum(losses, axesFrom(losses)),
                         dtype_);
  }

  Call& call_;
  Operand x_;
  Operand target_;
  std::optional<Operand> weight_;
  Axes axes_;  // that of the classes
  c10::ScalarType dtype_;
};

}  // namespace

void addClassificationRows(OpRows& rows) {
  const size_t first = rows.size();
  addRows(rows, {"aten::nll_loss_nd"}, [](Call& call) { Classification(call).giveNegativeLogLikelihood(); });
  addRows(rows, {"aten::cross_entropy_loss"}, [](Call& call) {
    Classification(call).giveCrossEntropy();
  }).with(&OpRow::slow_alone, SlowAlone::Always);
  NewRows(rows, first).with(&OpRow::autocast_as, "aten::nll_loss");
}

}  // namespace tsfuser
