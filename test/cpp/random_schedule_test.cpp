// Any sequence of primitives is refused or gives the same result. TSFUSER_TEST_SCHEDULES sets how many are tried.

#include <random>

#include "fuser/error.h"
#include "fuser/ir/printer.h"
#include "test/cpp/support/scheduled.h"

namespace tsfuser {
namespace {

// A random Fusion of rank-3 tensors, beside the values that ATen gives them.
class RandomFusion {
 public:
  RandomFusion(unsigned seed, c10::Device device) : random_(seed) {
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
  }

  void schedule() {
    for (int k = between(1, 16); k > 0; --k) {
      try {
        applyPrimitive();
      } catch (const UserError&) {
        ++refused_steps;
      }
    }
  }

  Fusion fusion;
  FusionGuard guard{&fusion};
  std::vector<c10::IValue> inputs;
  std::vector<at::Tensor> expected;
  int refused_steps = 0;

 private:
  int between(int low, int high) { return std::uniform_int_distribution<int>(low, high)(random_); }
  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices[between(0, static_cast<int>(choices.size()) - 1)];
  }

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
  std::vector<std::pair<TensorView*, at::Tensor>> pairs_;
};

class RandomSchedule : public ScheduledTest {};

TEST_P(RandomSchedule, IsRefusedOrGivesTheSameResult) {
  const char* asked = std::getenv("TSFUSER_TEST_SCHEDULES");
  const unsigned count = asked == nullptr ? 100 : std::stoul(asked);
  const unsigned first = GetParam() == "reversed" ? count : 0;
  unsigned ran = 0;
  for (unsigned seed = first; seed < first + count && !HasFailure(); ++seed) {
    RandomFusion random(seed, device_->torchDevice());
    random.schedule();
    SCOPED_TRACE(fmt::format("seed {}:\n{}", seed, toString(random.fusion)));
    try {
      expectResults(random.fusion, random.inputs, random.expected);
      ++ran;
    } catch (const UserError& refusal) {
      EXPECT_THAT(refusal.what(), testing::AllOf(testing::ContainsRegex("t[0-9]"), testing::ContainsRegex("ax[ei]s")));
    } catch (const std::exception& fault) {
      ADD_FAILURE() << fault.what();
    }
  }
  EXPECT_GT(ran, count / 2);
}

TSFUSER_ON_EACH_DEVICE(RandomSchedule);

}  // namespace
}  // namespace tsfuser
