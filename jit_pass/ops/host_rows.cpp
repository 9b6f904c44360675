// What the host knows of a tensor, and arithmetic on numbers.

#include <torch/csrc/jit/runtime/operator.h>

#include <algorithm>

#include "jit_pass/builder/autocast.h"
#include "jit_pass/builder/call.h"
#include "jit_pass/builder/ends_group.h"
#include "jit_pass/builder/host_item.h"
#include "jit_pass/builder/storage.h"
#include "jit_pass/needs_gradients.h"
#include "jit_pass/ops/integer_rules.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {
namespace {

using c10::TypeKind;

bool isNumberType(const c10::Argument& argument) {
  const TypeKind kind = argument.type()->kind();
  return kind == TypeKind::IntType || kind == TypeKind::FloatType || kind == TypeKind::BoolType ||
         kind == TypeKind::NumberType;
}

void runOnHost(Call& call) {
  call.runOnHost();
}

NewRows addHostOps(OpRows& rows, Schemas schemas) {
  for (const char* schema : schemas) {
    rows.push_back({schema, OpKind::Host, runOnHost});
  }
  return {rows, rows.size() - schemas.size()};
}

// Adds every overload of `name` that makes one number of numbers.
void addNumberOverloads(OpRows& rows, const std::string& name, const IntegerRule& on_integers = {}) {
  for (const auto& op : torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name))) {
    const c10::FunctionSchema& schema = op->schema();
    const std::string full_name = c10::toString(schema.operator_name());
    const bool is_new = rows.empty() || rows.back().schema != full_name;
    if (is_new && schema.returns().size() == 1 && isNumberType(schema.returns()[0]) && !schema.arguments().empty() &&
        std::all_of(schema.arguments().begin(), schema.arguments().end(), isNumberType)) {
      addRow(rows, {full_name, OpKind::Host, runOnHost}).with(&OpRow::on_integers, on_integers);
    }
  }
}

void addNumberRows(OpRows& rows) {
  using namespace integer_rules;
  const std::pair<const char*, IntegerRule> with_rules[] = {{"aten::add", kAdd},
                                                            {"aten::sub", kSubtract},
                                                            {"aten::mul", kMultiply},
                                                            {"aten::neg", kNegate},
                                                            {"prim::abs", kAbs},
                                                            {"prim::min", kMin},
                                                            {"prim::max", kMax},
                                                            {"aten::floordiv", kFloorDivide},
                                                            {"aten::__round_to_zero_floordiv", kTruncDivide},
                                                            {"aten::remainder", kRemainder},
                                                            {"aten::eq", kEqual},
                                                            {"aten::ne", kNotEqual},
                                                            {"aten::lt", kLess},
                                                            {"aten::le", kLessOrEqual},
                                                            {"aten::gt", kGreater},
                                                            {"aten::ge", kGreaterOrEqual},
                                                            {"aten::__not__", kNot},
                                                            {"aten::Bool", kToBool},
                                                            {"aten::Int", kSame}};
  for (const auto& [name, rule] : with_rules) {
    addNumberOverloads(rows, name, rule);
  }
  addHostOps(rows, {"aten::__and__.bool"}).with(&OpRow::on_integers, kAnd);
  addHostOps(rows, {"aten::__or__.bool"}).with(&OpRow::on_integers, kOr);
  addHostOps(rows, {"aten::__and__.int", "aten::__or__.int"});
  for (const std::string name :
       {"div",      "fmod",    "pow",     "__xor__", "__lshift__", "__rshift__", "Float",          "floor",
        "ceil",     "round",   "sqrt",    "exp",     "expm1",      "log",        "log1p",          "log10",
        "sin",      "cos",     "tan",     "asin",    "acos",       "atan",       "atan2",          "sinh",
        "cosh",     "tanh",    "erf",     "erfc",    "fabs",       "gamma",      "lgamma",         "factorial",
        "copysign", "degrees", "radians", "isnan",   "isinf",      "isfinite",   "__range_length", "__derive_index"}) {
    addNumberOverloads(rows, "aten::" + name);
  }
}

// Conversions between numbers and tensors of one element.
void addConversionRows(OpRows& rows) {
  const auto add_readers = [&](Schemas schemas) { return addHostOps(rows, schemas).with(&OpRow::reads_number, true); };
  add_readers(
      {"aten::Int.Tensor", "aten::item", "aten::_local_scalar_dense", "aten::IntImplicit", "aten::ScalarImplicit"})
      .with(&OpRow::on_integers, integer_rules::kSame);
  add_readers({"aten::Bool.Tensor", "aten::is_nonzero"}).with(&OpRow::on_integers, integer_rules::kToBool);
  add_readers({"aten::Float.Tensor", "aten::FloatImplicit"});
  addHostOps(rows, {"prim::NumToTensor.Scalar", "prim::NumToTensor.bool"})
      .with(&OpRow::on_integers, integer_rules::kSame);
}

bool isReallyNone(const SymbolicValue& value) {
  return value.hostItem() && value.hostItem()->peek().isNone();
}

// Nothing that a build is reused for tells whether two of its arguments are one tensor.
bool isSameTensor(const Operand& a, const Operand& b) {
  const bool may_share = a.storage() == b.storage() || (a.storage()->argument() && b.storage()->argument());
  if (!a.isSameTensor(b) && may_share && a.dtype() == b.dtype() && sameSizes(a.sizes(), b.sizes())) {
    throw EndsGroup("it asks whether two tensors are the same");
  }
  return a.isSameTensor(b);
}

// A build serves only calls at which the same arguments are None, so the answer is a literal.
bool isSameObject(const Call& call) {
  const auto is_on_device = [](const SymbolicValue& value) { return value.isTensor() && value.usesDevice(); };
  if (std::all_of(call.arguments().begin(), call.arguments().end(), is_on_device)) {
    return isSameTensor(call.tensor(0), call.tensor(1));
  }
  TSFUSER_SUPPORT(isReallyNone(call.argument(0)) || isReallyNone(call.argument(1)), "`is` compares two objects");
  return isReallyNone(call.argument(0)) && isReallyNone(call.argument(1));
}

void unwrapOp(Call& call) {
  TSFUSER_CHECK(!isReallyNone(call.argument(0)), "None is unwrapped");
  call.give(call.argument(0));
}

bool requiresGrad(const Call& call) {
  const c10::ArrayRef<c10::IValue> arguments = call.definition().arguments();
  if (std::none_of(arguments.begin(), arguments.end(), needsGradients)) {
    return false;
  }
  const Operand x = call.operand(0);
  if (x.isHost() || !x.isBase() || !x.storage()->argument() || x.storage()->versionBumps() > 0) {
    throw EndsGroup("it asks whether a result needs gradients");
  }
  return needsGradients(arguments[*x.storage()->argument()]);
}

// A build serves only calls in the same modes, at which the same arguments need gradients.
void addModeRows(OpRows& rows) {
  const auto add = [&](const char* name, bool (*ask)(const Call&)) {
    addRow(rows, {name, OpKind::Host, [ask](Call& call) { call.giveLiteral(ask(call)); }})
        .with(&OpRow::reads_modes, true);
  };
  add("aten::is_grad_enabled", [](const Call&) { return c10::GradMode::is_enabled(); });
  add("aten::is_autocast_enabled", [](const Call&) { return isAutocastOn(c10::kCUDA); });
  add("aten::is_autocast_cpu_enabled", [](const Call&) { return isAutocastOn(c10::kCPU); });
  add("prim::requires_grad", requiresGrad);
}

void lengthOp(Call& call) {
  call.giveInteger(call.operand(0).size(0));
}

}  // namespace

void addHostRows(OpRows& rows) {
  const auto fact = [&](const char* name, c10::IValue (*of)(const Call&, const Operand&)) {
    rows.push_back({name, OpKind::Host, [of](Call& call) { call.giveLiteral(of(call, call.operand(0))); }});
  };
  using Fact = c10::IValue;
  fact("aten::dim", [](const Call&, const Operand& x) { return Fact(x.rank()); });
  fact("prim::dtype", [](const Call&, const Operand& x) { return Fact(x.dtype()); });
  fact("prim::layout", [](const Call&, const Operand&) { return Fact(c10::kStrided); });
  fact("prim::device", [](const Call& call, const Operand& x) { return Fact(call.deviceOf(x)); });
  fact("prim::is_cuda", [](const Call& call, const Operand& x) { return Fact(call.deviceOf(x).is_cuda()); });
  fact("prim::is_cpu", [](const Call& call, const Operand& x) { return Fact(call.deviceOf(x).is_cpu()); });
  fact("aten::is_floating_point", [](const Call&, const Operand& x) { return Fact(c10::isFloatingType(x.dtype())); });
  fact("aten::is_complex", [](const Call&, const Operand& x) { return Fact(c10::isComplexType(x.dtype())); });
  for (const char* name : {"prim::is_nested", "prim::is_sparse", "prim::is_quantized", "prim::is_meta"}) {
    fact(name, [](const Call&, const Operand&) { return Fact(false); });
  }
  for (const char* name : {"aten::is_contiguous", "aten::is_contiguous.memory_format"}) {
    fact(name, [](const Call& call, const Operand& x) {
      return Fact(call.size() == 1 ? isContiguous(x) : isContiguous(x, call.pinned(1).toMemoryFormat()));
    });
  }

  const OpRows own = {
      {"aten::size", OpKind::Host, [](Call& call) { call.giveIntegers(call.operand(0).sizes()); }},
      {"aten::size.int", OpKind::Host, [](Call& call) { call.giveInteger(call.operand(0).size(call.integer(1))); }},
      {"aten::numel", OpKind::Host, [](Call& call) { call.giveInteger(call.operand(0).numel()); }},
      {"aten::len.Tensor", OpKind::Host, lengthOp},
      {"aten::__is__", OpKind::Host, [](Call& call) { call.giveLiteral(isSameObject(call)); }},
      {"aten::__isnot__", OpKind::Host, [](Call& call) { call.giveLiteral(!isSameObject(call)); }},
      {"aten::_unwrap_optional", OpKind::Host, unwrapOp},
      {"prim::unchecked_unwrap_optional", OpKind::Host, unwrapOp},
      {"prim::unchecked_cast", OpKind::Host, [](Call& call) { call.give(call.argument(0)); }},
  };
  rows.insert(rows.end(), own.begin(), own.end());

  addHostOps(rows, {"prim::type", "aten::device", "aten::eq.device", "aten::ne.device", "aten::eq.str", "aten::ne.str",
                    "aten::__contains__.str_list", "aten::__contains__.int_list", "aten::__contains__.float_list",
                    "aten::format", "aten::add.str", "aten::len.str", "aten::all.bool", "aten::any.bool",
                    "aten::all.int", "aten::any.int", "prim::min.self_int", "prim::max.self_int"});
  addModeRows(rows);
  addConversionRows(rows);
  addNumberRows(rows);
}

}  // namespace tsfuser
