#include <algorithm>

#include "fuser/index/polynomial.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

// Small constants are left out of the bounds, so that neighbouring addresses share one guard.
constexpr int64_t kSmall = int64_t{1} << 16;
constexpr int64_t kLimit = (int64_t{1} << 31) - (int64_t{1} << 20);

// Tells whether an index, and every intermediate value on the way to it, fits in 32 bits. It bounds each of them by an
// expression that the host can work out, and guards that the bound is below the limit.
class Magnitudes {
 public:
  bool fits(const Index& index) {
    require(index);
    return fits_;
  }

 private:
  void require(const Index& index) {
    if (!fits_ || !required_.insert(index).second) {
      return;
    }
    Index bound = of(index);
    const std::vector<Summand> terms = termsOf(bound);
    if (!terms.empty() && terms[0].factors.empty() && terms[0].coefficient < kSmall) {
      bound = bound - terms[0].coefficient;
    }
    fits_ = fits_ && holds(bound < kLimit);
  }

  Index of(const Index& index) {
    if (index.isHost()) {
      if (index.lowest() < -kLimit && index.highest() < 0) {
        return kLimit;
      }
      return index.highest() < 0 ? -index : index.lowest() >= 0 ? index : maxOf(index, -index);
    }
    if (const auto found = known_.find(index); found != known_.end()) {
      return found->second;
    }
    const Index bound = ofNode(*index.node());
    return known_.emplace(index, bound.lowest() > kLimit ? kLimit : bound).first->second;
  }

  Index ofNode(const IndexNode& node) {
    const Indices& operands = node.operands;
    Index bound = node.kind == IndexKind::Sum ? of(node.constant) : 1;
    switch (node.kind) {
      case IndexKind::Variable:
        return operands[0] - 1;
      case IndexKind::Sum:
        for (size_t k = 0; k < operands.size(); ++k) {
          bound = bound + of(operands[k]) * minOf(of(node.coefficients[k]), kLimit);
        }
        return bound;
      case IndexKind::Product:
        for (const Index& factor : operands) {
          bound = bound * of(factor);
        }
        return bound;
      default:
        break;
    }
    for (const Index& operand : operands) {
      require(operand);
    }
    switch (node.kind) {
      case IndexKind::Divide:
        return operands[1].isHost() && operands[1].lowest() > 0 ? of(operands[0]) / operands[1] + 1 : of(operands[0]);
      case IndexKind::Remainder:
        return of(operands[1]);
      case IndexKind::Min:
      case IndexKind::Max:
        return of(operands[0]) + of(operands[1]);
      default:
        return 1;
    }
  }

  std::unordered_map<Index, Index> known_;
  std::unordered_set<Index> required_;
  bool fits_ = true;
};

}  // namespace

DataType chooseIndexType(const Kernel& kernel) {
  Magnitudes magnitudes;
  bool fits = true;
  const auto require = [&](const Index& index) { fits = fits && (index == 0 || magnitudes.fits(index)); };
  forEachStatement(kernel.body, [&](const Statement& each) {
    const Uses uses = usesOf(each);
    std::for_each(uses.indices.begin(), uses.indices.end(), require);
    if (uses.written) {
      require(uses.written->index);
    }
    for (const Element& element : uses.read) {
      require(element.index);
    }
  });
  return fits ? DataType::Int32 : DataType::Int64;
}

}  // namespace tsfuser::lower
