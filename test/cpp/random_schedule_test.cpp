// Any sequence of primitives is refused or gives the same result. TSFUSER_TEST_SCHEDULES sets how many of each kind
// are tried.

#include <algorithm>
#include <array>
#include <random>

#include "fuser/error.h"
#include "fuser/ir/printer.h"
#include "fuser/ops/primitives.h"
#include "test/cpp/support/scheduled.h"

namespace tsfuser {
namespace {

using P = ParallelType;

// A Fusion with a random schedule, its inputs, and the values that ATen gives its outputs.
class RandomCase {
 public:
  Fusion fusion;
  FusionGuard guard{&fusion};
  std::vector<c10::IValue> inputs;
  std::vector<at::Tensor> expected;

 protected:
  explicit RandomCase(unsigned seed) : random_(seed) {}

  int between(int low, int high) { return std::uniform_int_distribution<int>(low, high)(random_); }
  bool oneIn(int count) { return between(1, count) == 1; }
  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices[between(0, static_cast<int>(choices.size()) - 1)];
  }
  template <typename T>
  std::vector<T> shuffled(std::vector<T> values) {
    std::shuffle(values.begin(), values.end(), random_);
    return values;
  }

  // A step that is refused must leave a schedule that can still be used.
  static void attempt(const std::function<void()>& step) {
    try {
      step();
    } catch (const UserError&) {
      return;
    }
  }

  void applyPrimitives(int count) {
    for (int k = 0; k < count; ++k) {
      attempt([&] { applyPrimitive(); });
    }
  }

 private:
  void applyPrimitive() {
    const Tensors tensors = fusion.liveTensors();
    TensorView* tensor = between(0, 2) == 0 ? fusion.outputs().back() : pick(tensors);
    const int axis = between(0, tensor->nDims() - 1);
    const int other = between(0, tensor->nDims() - 1);
    switch (between(0, 15)) {
      case 0:
      case 1:
        tensor->split(axis, pick<int>({1, 2, 3, 4, 8, 32}), between(0, 3) != 0);
        break;
      case 2:
      case 3:
        tensor->merge(axis, other);
        break;
      case 4:
        tensor->reorder({{axis, other}});
        break;
      case 5:
      case 6:
        pick(tensors)->computeAt(tensor, between(0, tensor->nDims()));
        break;
      case 7:
        tensor->inlineAt(axis + 1);
        break;
      case 8:
        tensor->rFactor({axis});
        break;
      case 9:
        between(0, 1) == 0 ? tensor->cacheBefore() : tensor->cacheAfter();
        break;
      case 10:
        tensor->setMemoryType(MemoryType::Shared);
        break;
      case 11:
      case 12:
        propagateSchedule(tensor);
        break;
      default:
        tensor->axis(axis)->parallelize(static_cast<ParallelType>(between(1, 8)));
    }
  }

  std::mt19937 random_;
};

// Any ops on rank-3 tensors, under any primitives.
class FreeCase : public RandomCase {
 public:
  FreeCase(unsigned seed, c10::Device device) : RandomCase(seed) {
    const std::vector<int64_t> sizes{between(2, 5), between(2, 9), between(2, 12)};
    for (int k = 0; k < 2; ++k) {
      std::vector<int64_t> own = sizes;
      own[between(0, 2)] *= k == 0 ? 1 : 0;
      std::replace(own.begin(), own.end(), 0, 1);
      inputs.emplace_back(at::randn(own).to(device));
      pairs_.emplace_back(makeConcreteTensor(own), inputs.back().toTensor());
      fusion.addInput(pairs_.back().first);
    }
    for (int k = between(1, 5); k > 0; --k) {
      addOp();
    }
    for (size_t k = 2; k < pairs_.size(); ++k) {
      if (pairs_[k].first->uses().empty() || between(0, 7) == 0) {
        fusion.addOutput(pairs_[k].first);
        expected.push_back(pairs_[k].second);
      }
    }
    applyPrimitives(between(1, 16));
  }

 private:
  void addOp() {
    const auto [a, x] = between(0, 1) == 0 ? pairs_.back() : pick(pairs_);
    const auto [b, y] = pick(pairs_);
    const int axis = between(0, 2);
    switch (between(0, 4)) {
      case 0:
        pairs_.emplace_back(sin(a), x.sin());
        break;
      case 1:
        pairs_.emplace_back(sum(a, {axis}, true), x.sum(axis, true));
        break;
      case 2:
        pairs_.emplace_back(sum(a, {axis, (axis + 1) % 3}, true), x.sum({axis, (axis + 1) % 3}, true));
        break;
      default:
        pairs_.emplace_back(sub(a, b), x - y);
    }
  }

  std::vector<std::pair<TensorView*, at::Tensor>> pairs_;
};

// A sum over one axis of two broadcast operands, tiled as a matrix product is. Free primitives hardly ever build such a
// schedule, as it takes a dozen steps that fit each other.
class TiledCase : public RandomCase {
 public:
  TiledCase(unsigned seed, c10::Device device) : RandomCase(seed) {
    define(device);
    tile();
    const bool is_propagated = oneIn(3);
    if (is_propagated) {
      bindTo(total_, types_);
      attempt([&] { propagateSchedule(total_); });
    }
    TensorView* partial = total_;
    if (!oneIn(4)) {
      attempt([&] { partial = total_->rFactor({pick<int>({kSteps, kSteps, inner_step_})}); });
    }
    attempt([&] { terms_->computeAt(partial, oneIn(4) ? between(3, 6) : -1); });
    for (TensorView* operand : operands_) {
      attempt([&] { stage(operand); });
    }
    if (partial != total_) {
      attempt([&] { partial->computeAt(total_, oneIn(4) ? between(0, 1) : 2); });
    }
    if (!is_propagated) {
      bindLike(partial);
    }
    if (result_ != total_) {
      attempt([&] { result_->replayAs(total_); });
      attempt([&] { total_->inlineAt(between(0, 2)); });
    }
    applyPrimitives(oneIn(3) ? between(1, 2) : 0);
  }

 private:
  // The loops are [tiles, tiles, steps of the sum], and then the three axes of a tile in any order.
  static constexpr int kSteps = 2;

  void define(c10::Device device) {
    const std::vector<int64_t> sizes{between(2, 19), between(2, 19), between(2, 19)};
    const std::vector<int> lacking = shuffled<int>({0, 1, 2});
    std::vector<at::Tensor> values;
    for (int k = 0; k < 2; ++k) {
      std::vector<int64_t> own = sizes;
      own[lacking[k]] = oneIn(6) ? own[lacking[k]] : 1;
      values.push_back(at::randn(own).to(device));
      operands_.push_back(addOperand(values.back(), lacking[k]));
    }
    summed_ = oneIn(4) ? between(0, 2) : lacking[2];
    terms_ = mul(operands_[0], operands_[1]);
    total_ = reduce(Op::Add, {summed_}, terms_);
    result_ = oneIn(3) ? static_cast<TensorView*>(sin(total_)) : total_;
    fusion.addOutput(result_);
    const at::Tensor total = (values[0] * values[1]).sum(summed_);
    expected.push_back(result_ == total_ ? total : total.sin());
  }

  // A copy of an input that has the broadcast axis, or a broadcast of one that lacks it.
  TensorView* addOperand(const at::Tensor& value, int axis) {
    const bool lacks_axis = value.size(axis) == 1 && oneIn(2);
    const at::Tensor given = lacks_axis ? value.squeeze(axis) : value;
    TensorView* input = lacks_axis && oneIn(2) ? makeContiguousTensor(2) : makeConcreteTensor(given.sizes().vec());
    fusion.addInput(input);
    inputs.emplace_back(given);
    return lacks_axis ? broadcast(input, {axis == 0, axis == 1, axis == 2})
                      : elementwise(Op::Copy, {input}, input->dtype());
  }

  void tile() {
    const std::vector<int> outer = shuffled<int>({0, 1});
    const std::vector<int> inner = shuffled<int>({3, 4, 5});
    const bool sums_across_blocks = oneIn(3);
    // Half of the kept loops of a sum across blocks stay serial, so that its blocks meet more than once.
    const std::vector<P> blocks = shuffled<P>({P::BIDx, P::BIDy, P::BIDz});
    const std::vector<P> threads = shuffled<P>({P::TIDx, P::TIDy, P::TIDz});
    std::map<int, int> order;
    for (int axis = 2, kept = 0; axis >= 0; --axis) {
      const bool is_summed = axis == summed_;
      const bool is_few = is_summed && sums_across_blocks;
      total_->split(axis, is_few ? between(2, 4) : pick<int>({2, 3, 4, 8}), !is_few);
      const int place = is_summed ? kSteps : outer[kept++];
      order[2 * axis] = place;
      order[2 * axis + 1] = inner[axis];
      const bool has_blocks = is_summed ? sums_across_blocks : !oneIn(sums_across_blocks ? 2 : 4);
      const bool has_threads = is_summed ? oneIn(4) : !oneIn(5);
      types_[place] = has_blocks ? blocks[axis] : P::Serial;
      types_[inner[axis]] = has_threads ? threads[axis] : pick<P>({P::Serial, P::Unroll});
    }
    inner_step_ = inner[summed_];
    total_->reorder(order);
  }

  // Keeps an operand's tile in shared memory at an outer loop, and loads it under a mapping of its own.
  void stage(TensorView* operand) {
    operand->computeAt(terms_, oneIn(3) ? between(1, 4) : 3);
    if (oneIn(6)) {
      return;
    }
    operand->setMemoryType(MemoryType::Shared);
    const int first = operand->computeAtPosition();
    for (int k = first; k < operand->nDims(); ++k) {
      operand->axis(k)->parallelize(P::Serial);
    }
    while (operand->nDims() > first + 1 && !oneIn(5)) {
      const int place = between(first, operand->nDims() - 2);
      oneIn(4) ? operand->merge(place + 1, place) : operand->merge(place);
    }
    if (operand->nDims() > first) {
      operand->split(-1, pick<int>({2, 4, 8}));
      const std::vector<P> types = shuffled<P>({P::TIDx, P::TIDy, P::Serial});
      operand->axis(-1)->parallelize(types[0]);
      operand->axis(-2)->parallelize(types[1]);
    }
  }

  static void bindTo(TensorView* tensor, const std::array<P, 6>& types) {
    for (int k = 0; k < tensor->nDims(); ++k) {
      tensor->axis(k)->parallelize(types.at(k));
    }
  }

  // `partial` has all six loops. The total lacks those that it reduces.
  void bindLike(TensorView* partial) {
    bindTo(partial, types_);
    for (int k = 0, next = 0; partial != total_ && k < partial->nDims() && next < total_->nDims(); ++k) {
      if (!partial->axis(k)->isReduction()) {
        total_->axis(next++)->parallelize(types_.at(k));
      }
    }
  }

  Tensors operands_;
  TensorView* terms_ = nullptr;
  TensorView* total_ = nullptr;
  TensorView* result_ = nullptr;
  int summed_ = 0;
  int inner_step_ = 0;  // the loop of a tile that is summed
  std::array<P, 6> types_{};
};

class RandomSchedule : public ScheduledTest {
 protected:
  template <typename Case>
  void expectRefusedOrSame(unsigned usual_count) {
    const char* asked = std::getenv("TSFUSER_TEST_SCHEDULES");
    const unsigned count = asked == nullptr ? usual_count : std::stoul(asked);
    const unsigned first = GetParam() == "reversed" ? count : 0;
    unsigned ran = 0;
    for (unsigned seed = first; seed < first + count && !HasFailure(); ++seed) {
      Case random(seed, device_->torchDevice());
      SCOPED_TRACE(fmt::format("seed {}:\n{}", seed, toString(random.fusion)));
      try {
        expectResults(random.fusion, random.inputs, random.expected);
        ++ran;
      } catch (const UserError& refusal) {
        EXPECT_THAT(refusal.what(),
                    testing::AllOf(testing::ContainsRegex("t[0-9]"), testing::ContainsRegex("ax[ei]s")));
      } catch (const std::exception& fault) {
        ADD_FAILURE() << fault.what();
      }
    }
    RecordProperty("ran", static_cast<int>(ran));
    EXPECT_GT(ran, count / 2);
  }
};

TEST_P(RandomSchedule, IsRefusedOrGivesTheSameResult) {
  expectRefusedOrSame<FreeCase>(70);
}

TEST_P(RandomSchedule, OfTilesIsRefusedOrGivesTheSameResult) {
  expectRefusedOrSame<TiledCase>(20);
}

TSFUSER_ON_EACH_DEVICE(RandomSchedule);

}  // namespace
}  // namespace tsfuser
