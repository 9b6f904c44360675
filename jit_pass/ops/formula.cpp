#include "jit_pass/ops/formula.h"

#include <ATen/core/function_schema.h>

#include <algorithm>

#include "kernel_cache/options.h"

namespace tsfuser {

c10::ScalarType admit(c10::ScalarType dtype, Types types) {
  const bool is_floating = c10::isFloatingType(dtype);
  const bool is_bool = dtype == c10::kBool;
  const bool is_refused = (types == Types::Numeric && is_bool) || (types == Types::Floating && !is_floating) ||
                          (types == Types::Integral && (is_floating || is_bool)) ||
                          (types == Types::Bitwise && is_floating);
  TSFUSER_CHECK(!is_refused, "the op is not defined for {}", c10::toString(dtype));
  return types == Types::ToFloating ? floatingType(dtype) : dtype;
}

bool is16Bit(c10::ScalarType dtype) {
  return dtype == c10::kHalf || dtype == c10::kBFloat16;
}

bool isCuda(const Call& call, const Operand& tensor) {
  return call.deviceOf(tensor).is_cuda();
}

std::optional<size_t> findArgument(const Call& call, const char* name) {
  return call.op().schema->argumentIndexWithName(name);
}

TensorView* valueOf(const std::optional<Operand>& tensor) {
  return tensor ? tensor->value() : nullptr;
}

bool staysOnDevice(const ConstantArguments& arguments) {
  return options().emulate || std::none_of(arguments.begin(), arguments.end(), [](const c10::IValue* argument) {
           return argument != nullptr && argument->isDevice() && !argument->toDevice().is_cuda();
         });
}

NewRows addRows(OpRows& rows, Schemas schemas, const Build& build, OpKind kind,
                const std::function<bool(const ConstantArguments&)>& accepts) {
  const Build approximating = [build](Call& call) {
    Fusion& fusion = call.definition().fusion();
    const size_t first = fusion.exprCount();
    build(call);
    const SymbolicValue& result = call.results().at(0);
    if (!result.isNone() && is16Bit(result.operand().dtype())) {
      fusion.approximateSince(first);
    }
  };
  for (const char* schema : schemas) {
    rows.push_back({schema, kind, approximating, accepts});
  }
  return {rows, rows.size() - schemas.size()};
}

Arguments::Arguments(Call& call, Types types, size_t first, size_t count) : call_(&call) {
  for (size_t k = first; k < first + count; ++k) {
    if (!call.isNone(k)) {
      operands_.push_back(call.operand(k));
    }
  }
  TSFUSER_CHECK(!operands_.empty(), "an operand is undefined");
  broadcastSizes(operands_);
  dtype_ = admit(resultType(operands_), types);
}

Term Arguments::checked(size_t k) const {
  const Operand operand = call_->operand(k);
  // Eager wraps a negative number for some ops on bytes, and refuses or clips it for others.
  TSFUSER_SUPPORT(dtype_ != c10::kByte || !operand.isHost() ||
                      operand.meets([](const c10::Scalar& value) { return value.toDouble() >= 0; }),
                  "a negative number meets a uint8 tensor");
  return operand.checkedAs(dtype_);
}

Term Arguments::parameter(size_t k) const {
  return call_->operand(k).checkedAs(is16Bit(dtype_) ? c10::kFloat : dtype_);
}

void Arguments::give(const Term& value) const {
  call_->giveElementwise(value, value.dtype() == DataType::Bool ? c10::kBool : dtype_, operands_);
}

NewRows addFormula(OpRows& rows, Schemas schemas, Types types, size_t count, Formula formula) {
  return addRows(rows, schemas, [=](Call& call) {
    const Arguments arguments(call, types, 0, count);
    arguments.give(formula(arguments));
  });
}

NewRows addFunction(OpRows& rows, const char* schema, Types types, Term (*function)(const Term&)) {
  return addRows(rows, {schema}, [=](Call& call) {
    const Arguments arguments(call, types, 0, 1);
    arguments.give(function(arguments[0]));
  });
}

}  // namespace tsfuser
