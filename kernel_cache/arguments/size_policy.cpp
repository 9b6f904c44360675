#include "kernel_cache/arguments/size_policy.h"

#include <algorithm>
#include <set>

#include "kernel_cache/arguments/signature.h"

namespace tsfuser {
namespace {

using Kind = IntegerSource::Kind;

// Beside a longer outermost extent, one up to this long is taken to count channels or coordinates.
constexpr int64_t kShortExtent = 16;
constexpr size_t kMaxObservations = 64;

// The axis that is outermost in memory among those whose size is not 1, or -1 if there is none. The last axis of a
// single row, such as [1, 1, 4096], does not count, since it is a width and no number of samples.
int outermostAxis(const at::Tensor& tensor) {
  for (const AxisPattern& axis : patternOf(tensor)) {
    if (axis.kind != AxisPattern::Kind::One) {
      const bool is_row = axis.axis > 0 && axis.axis == tensor.dim() - 1 && tensor.size(axis.axis) == tensor.numel();
      return is_row ? -1 : axis.axis;
    }
  }
  return -1;
}

// Whether it is a few long rows of indices, such as [2, edges] or [3, angles]. Its last axis then counts samples.
bool isListOfEdges(const at::Tensor& tensor) {
  constexpr int64_t kMostEnds = 4;
  return c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/false) && tensor.dim() == 2 && tensor.size(0) > 1 &&
         tensor.size(0) <= kMostEnds && tensor.size(1) > kShortExtent;
}

}  // namespace

void SizePolicy::observe(c10::ArrayRef<c10::IValue> arguments) {
  std::vector<int64_t> ranks;
  Observation now;
  std::set<IntegerSource> outermost;
  const auto note = [&](Kind kind, int argument, int position, int64_t value) {
    if (value > 1 || kind == Kind::ListElement) {
      now.emplace(IntegerSource{kind, argument, position}, value);
    }
  };
  for (int k = 0; k < static_cast<int>(arguments.size()); ++k) {
    const c10::IValue& argument = arguments[k];
    const bool has_sizes = argument.isTensor() && argument.toTensor().defined() && isPlain(argument.toTensor());
    ranks.push_back(has_sizes ? argument.toTensor().dim() : -1);
    if (has_sizes) {
      for (int axis = 0; axis < ranks.back(); ++axis) {
        note(Kind::Size, k, axis, argument.toTensor().size(axis));
      }
      outermost.insert({Kind::Size, k, outermostAxis(argument.toTensor())});
      if (isListOfEdges(argument.toTensor())) {
        outermost.insert({Kind::Size, k, 1});
      }
    } else if (argument.isInt()) {
      note(Kind::Integer, k, 0, argument.toInt());
    } else if (argument.isIntList()) {
      for (int position = 0; position < static_cast<int>(argument.toListRef().size()); ++position) {
        note(Kind::ListElement, k, position, argument.toListRef()[position].toInt());
      }
    }
  }
  std::vector<Observation>& history = histories_[ranks];
  history_ = &history;

  const auto has_changed = [&](const IntegerSource& source, int64_t value) {
    return std::any_of(history.begin(), history.end(), [&](const Observation& past) {
      const auto then = past.find(source);
      return then != past.end() && then->second != value;
    });
  };
  struct Members {
    int64_t value = 0;
    std::vector<IntegerSource> sources;
    bool has_changed = false;
    bool is_outermost = true;
  };
  std::vector<Members> classes;
  std::multimap<int64_t, size_t> by_value;
  // Sizes come first in `now`, so an int finds the class of any size that it equals.
  for (const auto& entry : now) {
    const IntegerSource& source = entry.first;
    const int64_t value = entry.second;
    const bool is_size = source.kind == Kind::Size;
    const auto [first, last] = by_value.equal_range(value);
    auto found = std::find_if(first, last, [&](const auto& candidate) {
      return !everDiffered(classes[candidate.second].sources.front(), source);
    });
    if (found == last) {
      if (!is_size) {
        continue;
      }
      found = by_value.emplace(value, classes.size());
      classes.push_back({value, {}});
    }
    Members& members = classes[found->second];
    members.sources.push_back(source);
    members.is_outermost = members.is_outermost && (!is_size || outermost.count(source) != 0);
    members.has_changed = members.has_changed || has_changed(source, value);
  }

  const bool has_long = std::any_of(classes.begin(), classes.end(), [](const Members& members) {
    return members.is_outermost && members.value > kShortExtent;
  });
  classes_.clear();
  for (int number = 0; number < static_cast<int>(classes.size()); ++number) {
    const Members& members = classes[number];
    const bool counts_samples = members.is_outermost && (members.value > kShortExtent || !has_long);
    const bool varies = all_symbolic_ || members.has_changed;
    for (const IntegerSource& source : members.sources) {
      classes_[source] = {number, varies || counts_samples, !varies && counts_samples};
    }
  }
  // The elements of a list often describe a layer, as the widths of its parts do.
  int next = static_cast<int>(classes.size());
  for (const auto& [source, value] : now) {
    if (source.kind == Kind::ListElement && !all_symbolic_ && !has_changed(source, value)) {
      classes_.emplace(source, SizeClass{next++, /*is_symbolic=*/false});
    }
  }
  if (history.size() < kMaxObservations && std::find(history.begin(), history.end(), now) == history.end()) {
    history.push_back(std::move(now));
  }
}

std::optional<SizePolicy::SizeClass> SizePolicy::classOf(const IntegerSource& source) const {
  const auto found = classes_.find(source);
  return found == classes_.end() ? std::nullopt : std::optional(found->second);
}

bool SizePolicy::everDiffered(const IntegerSource& a, const IntegerSource& b) const {
  return std::any_of(history_->begin(), history_->end(), [&](const Observation& past) {
    const auto first = past.find(a);
    const auto second = past.find(b);
    return first != past.end() && second != past.end() && first->second != second->second;
  });
}

}  // namespace tsfuser
