#include "jit_pass/builder/host_ops.h"

#include <torch/csrc/jit/ir/ir.h>

#include <algorithm>

#include "fuser/error.h"
#include "jit_pass/builder/host_item.h"

namespace tsfuser {
namespace {

// An op on whole numbers. Tensor overloads add an `alpha` to some; `operands` then has three.
struct WholeOp {
  size_t arity;
  Index (*apply)(const Indices& operands);
};

Index divisor(const Indices& x) {
  TSFUSER_CHECK(!holds(equal(x[1], 0)), "a whole number is divided by zero");
  return x[1];
}

Index alpha(const Indices& x) {
  return x.size() > 2 ? x[2] : 1;
}

Index floorDivide(const Indices& x) {
  return x[0] / divisor(x);
}

Index truncDivide(const Indices& x) {
  return holds(x[0] < 0) == holds(divisor(x) < 0) ? x[0] / x[1] : -(-x[0] / x[1]);
}

const std::unordered_map<std::string_view, WholeOp>& wholeOps() {
  constexpr auto kSame = [](const Indices& x) { return x[0]; };
  static const std::unordered_map<std::string_view, WholeOp> ops = {
      {"add", {3, [](const Indices& x) { return x[0] + alpha(x) * x[1]; }}},
      {"sub", {3, [](const Indices& x) { return x[0] - alpha(x) * x[1]; }}},
      {"rsub", {3, [](const Indices& x) { return x[1] - alpha(x) * x[0]; }}},
      {"mul", {2, [](const Indices& x) { return x[0] * x[1]; }}},
      {"neg", {1, [](const Indices& x) { return -x[0]; }}},
      {"abs", {1, [](const Indices& x) { return maxOf(x[0], -x[0]); }}},
      {"floordiv", {2, floorDivide}},
      {"floor_divide", {2, floorDivide}},
      {"div floor", {2, floorDivide}},
      {"div trunc", {2, truncDivide}},
      {"__round_to_zero_floordiv", {2, truncDivide}},
      {"remainder", {2, [](const Indices& x) { return x[0] % divisor(x); }}},
      {"min", {2, [](const Indices& x) { return x.size() > 1 ? minOf(x[0], x[1]) : x[0]; }}},
      {"max", {2, [](const Indices& x) { return x.size() > 1 ? maxOf(x[0], x[1]) : x[0]; }}},
      {"eq", {2, [](const Indices& x) { return equal(x[0], x[1]); }}},
      {"ne", {2, [](const Indices& x) { return negation(equal(x[0], x[1])); }}},
      {"lt", {2, [](const Indices& x) { return x[0] < x[1]; }}},
      {"le", {2, [](const Indices& x) { return x[0] <= x[1]; }}},
      {"gt", {2, [](const Indices& x) { return x[0] > x[1]; }}},
      {"ge", {2, [](const Indices& x) { return x[0] >= x[1]; }}},
      {"__not__", {1, [](const Indices& x) { return equal(x[0], 0); }}},
      {"__and__ bool", {2, [](const Indices& x) { return equal(x[0] + x[1], 2); }}},
      {"__or__ bool", {2, [](const Indices& x) { return x[0] + x[1] > 0; }}},
      {"Bool", {1, [](const Indices& x) { return negation(equal(x[0], 0)); }}},
      {"Int", {1, kSame}},
      {"item", {1, kSame}},
      {"IntImplicit", {1, kSame}},
      {"ScalarImplicit", {1, kSame}},
      {"NumToTensor", {1, kSame}},
      {"detach", {1, kSame}},
      {"clone", {1, kSame}},
      {"to", {1, kSame}},
  };
  return ops;
}

const WholeOp* findWholeOp(const torch::jit::Node& node, const std::vector<SymbolicValue>& arguments,
                           const HostItem& result) {
  const c10::IValue& now = result.peek();
  if (!result.isWhole() || (now.isTensor() && now.toTensor().scalar_type() != c10::kLong)) {
    return nullptr;
  }
  std::string name = node.kind().toUnqualString();
  if (name == "div" && arguments.size() == 3 && !arguments[2].isNone()) {
    name += " " + arguments[2].pin().toStringRef();
  } else if ((name == "__and__" || name == "__or__") && now.isBool()) {
    name += " bool";
  }
  const auto found = wholeOps().find(name);
  return found == wholeOps().end() ? nullptr : &found->second;
}

// Larger numbers are no sizes, and an Index of them could overflow.
bool isModest(const std::shared_ptr<HostItem>& item) {
  constexpr int64_t kLimit = int64_t{1} << 40;
  if (!item || !item->isWhole()) {
    return false;
  }
  const int64_t now = scalarOf(item->peek()).toLong();
  return now > -kLimit && now < kLimit;
}

// A wrapped number among the arguments is a constant of a traced graph, so pinning it costs no plan.
bool isAtHand(const std::shared_ptr<HostItem>& item) {
  return item->isKnown() || (item->peek().isTensor() && Operand::onHost(item).isWrapped());
}

}  // namespace

SymbolicValue runHostOp(Definition& definition, const torch::jit::Node& node,
                        const std::vector<SymbolicValue>& arguments) {
  TSFUSER_SUPPORT(node.outputs().size() == 1, "the host runs only ops with one result");
  std::vector<HostValue> operands;
  operands.reserve(arguments.size());
  for (const SymbolicValue& argument : arguments) {
    operands.push_back(argument.host());
  }
  const bool is_literal = std::all_of(arguments.begin(), arguments.end(), std::mem_fn(&SymbolicValue::isLiteral));
  const auto run = [operation = std::make_shared<torch::jit::Operation>(node.getOperation())](
                       std::vector<c10::IValue>& stack) { (*operation)(stack); };
  SymbolicValue result = SymbolicValue::onHost(definition, definition.hostCall(run, operands), is_literal);

  HostItem& item = *result.hostItem();
  const WholeOp* op = is_literal ? nullptr : findWholeOp(node, arguments, item);
  if (op == nullptr) {
    return result;
  }
  std::vector<std::shared_ptr<HostItem>> items;
  for (size_t k = 0; k < std::min(op->arity, arguments.size()); ++k) {
    items.push_back(arguments[k].hostItem());
  }
  if (!std::all_of(items.begin(), items.end(), isModest) || !isModest(result.hostItem())) {
    return result;
  }
  const auto derive = [op, items] {
    Indices indices;
    for (const std::shared_ptr<HostItem>& operand : items) {
      indices.push_back(operand->index());
    }
    return op->apply(indices);
  };
  if (!std::all_of(items.begin(), items.end(), isAtHand)) {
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
