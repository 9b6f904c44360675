// What the host knows of a tensor, and arithmetic on numbers.

#include <torch/csrc/jit/runtime/operator.h>

#include <algorithm>

#include "jit_pass/builder/call.h"
#include "jit_pass/builder/host_item.h"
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

// Every overload of `name` that makes one number of numbers.
void addNumberOverloads(OpRows& rows, const std::string& name) {
  for (const auto& op : torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name))) {
    const c10::FunctionSchema& schema = op->schema();
    const std::string full_name = c10::toString(schema.operator_name());
    const bool is_new = rows.empty() || rows.back().schema != full_name;
    if (is_new && schema.returns().size() == 1 && isNumberType(schema.returns()[0]) && !schema.arguments().empty() &&
        std::all_of(schema.arguments().begin(), schema.arguments().end(), isNumberType)) {
      rows.push_back({full_name, OpKind::Host, runOnHost});
    }
  }
}

bool isReallyNone(const SymbolicValue& value) {
  return value.hostItem() && value.hostItem()->peek().isNone();
}

// Whether an argument is None is part of what a build is for.
bool isSameObject(const Call& call) {
  TSFUSER_SUPPORT(isReallyNone(call.argument(0)) || isReallyNone(call.argument(1)), "`is` compares two objects");
  return isReallyNone(call.argument(0)) && isReallyNone(call.argument(1));
}

void unwrapOp(Call& call) {
  TSFUSER_CHECK(!isReallyNone(call.argument(0)), "None is unwrapped");
  call.give(call.argument(0));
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

  for (const char* name :
       {"prim::NumToTensor.Scalar", "prim::NumToTensor.bool", "aten::Int.Tensor", "aten::Float.Tensor",
        "aten::Bool.Tensor", "aten::item", "aten::IntImplicit", "aten::FloatImplicit", "aten::ScalarImplicit",
        "prim::type", "aten::device", "aten::eq.device", "aten::ne.device", "aten::eq.str", "aten::ne.str",
        "aten::__contains__.str_list", "aten::__contains__.int_list", "aten::__contains__.float_list"}) {
    rows.push_back({name, OpKind::Host, runOnHost});
  }
  for (const std::string name : {"add",
                                 "sub",
                                 "mul",
                                 "div",
                                 "floordiv",
                                 "remainder",
                                 "fmod",
                                 "pow",
                                 "neg",
                                 "eq",
                                 "ne",
                                 "lt",
                                 "le",
                                 "gt",
                                 "ge",
                                 "__and__",
                                 "__or__",
                                 "__xor__",
                                 "__not__",
                                 "__lshift__",
                                 "__rshift__",
                                 "Int",
                                 "Float",
                                 "Bool",
                                 "floor",
                                 "ceil",
                                 "round",
                                 "sqrt",
                                 "exp",
                                 "expm1",
                                 "log",
                                 "log1p",
                                 "log10",
                                 "sin",
                                 "cos",
                                 "tan",
                                 "asin",
                                 "acos",
                                 "atan",
                                 "atan2",
                                 "sinh",
                                 "cosh",
                                 "tanh",
                                 "erf",
                                 "erfc",
                                 "fabs",
                                 "gamma",
                                 "lgamma",
                                 "factorial",
                                 "copysign",
                                 "degrees",
                                 "radians",
                                 "isnan",
                                 "isinf",
                                 "isfinite",
                                 "__range_length",
                                 "__derive_index",
                                 "__round_to_zero_floordiv"}) {
    addNumberOverloads(rows, "aten::" + name);
  }
  for (const char* name : {"prim::min", "prim::max", "prim::abs"}) {
    addNumberOverloads(rows, name);
  }
}

}  // namespace tsfuser
