#include "jit_pass/builder/host_ops.h"

#include <algorithm>

#include "fuser/error.h"
#include "jit_pass/builder/host_item.h"
#include "kernel_cache/host_tensor.h"

namespace tsfuser {
namespace {

// A larger number is no size, and an Index of it could overflow.
bool mayBeSize(const SymbolicValue& value) {
  constexpr int64_t kLimit = int64_t{1} << 40;
  if (!value.hostItem() || !value.hostItem()->isWhole()) {
    return false;
  }
  const int64_t now = scalarOf(value.hostItem()->peek()).toLong();
  return now > -kLimit && now < kLimit;
}

// Whether its Index can be had without making the build depend on one more argument. A wrapped number among the
// arguments is a constant of a traced graph, so it never changes.
bool hasFreeIndex(const SymbolicValue& value) {
  return value.hostItem()->isKnown() || (value.isTensor() && value.operand().isWrapped());
}

}  // namespace

SymbolicValue runHostOp(Definition& definition, const OpInstance& op, const SymbolicValues& arguments) {
  TSFUSER_SUPPORT(op.result_types.size() == 1, "the host runs only ops with one result");
  std::vector<HostValue> operands;
  operands.reserve(arguments.size());
  for (const SymbolicValue& argument : arguments) {
    operands.push_back(argument.host());
  }
  const bool is_literal = std::all_of(arguments.begin(), arguments.end(), std::mem_fn(&SymbolicValue::isLiteral));
  SymbolicValue result =
      SymbolicValue::onHost(definition, definition.hostCall(op.host_function(), operands), is_literal);

  const IntegerRule& rule = op.entry.row->on_integers;
  const auto integers_end = arguments.begin() + std::min(rule.operands, arguments.size());
  const bool may_wrap = result.isTensor() && result.operand().dtype() != c10::kLong;
  if (is_literal || rule.apply == nullptr || may_wrap || !mayBeSize(result) ||
      !std::all_of(arguments.begin(), integers_end, mayBeSize)) {
    return result;
  }
  const auto derive = [apply = rule.apply, arguments] { return apply(arguments); };
  HostItem& item = *result.hostItem();
  if (!std::all_of(arguments.begin(), integers_end, hasFreeIndex)) {
    item.deferIndex(derive);
  } else if (result.isTensor()) {
    item.setIndex(derive());
  } else {
    return item.peek().isBool() ? SymbolicValue::condition(definition, derive())
                                : SymbolicValue::integer(definition, derive());
  }
  return result;
}

}  // namespace tsfuser
