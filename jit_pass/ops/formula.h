#pragma once

// What the arithmetic rows of the op table are written with.

#include <initializer_list>

#include "fuser/ops/arithmetic.h"
#include "jit_pass/builder/call.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {

// The dtypes that an op computes in. Where eager takes one on some devices only, it is left out, and so left to eager.
enum class Types : uint8_t {
  Any,
  Numeric,  // all but Bool
  Floating,
  ToFloating,  // Bool and the integers become the default dtype
  Integral,
  Bitwise,  // the integers and Bool
};

// The dtype that an op computes in, given its operands' result type. Throws UserError if it takes no such operands.
c10::ScalarType admit(c10::ScalarType dtype, Types types);
bool is16Bit(c10::ScalarType dtype);
// Whether the kernels stand in for eager's CUDA kernels, and not for its CPU ones. The two differ in some details.
bool isCuda(const Call& call, const Operand& tensor);

// The number of the argument that the schema calls `name`.
std::optional<size_t> findArgument(const Call& call, const char* name);
// The value of an optional device tensor, or null.
TensorView* valueOf(const std::optional<Operand>& tensor);

// Whether no constant names a device without kernels. Such a node would make its whole group run unfused.
bool staysOnDevice(const ConstantArguments& arguments);

using Build = std::function<void(Call&)>;

// Adds a row for each schema. Where the first result has 16 bits, it may be computed with hardware approximations.
NewRows addRows(OpRows& rows, Schemas schemas, const Build& build, OpKind kind = OpKind::Compute,
                const std::function<bool(const ConstantArguments&)>& accepts = nullptr);

// The arguments of an elementwise op, each converted to the dtype that the op computes in.
class Arguments {
 public:
  // `count` arguments from `first` on decide the dtype, the shape and the strides. Any that is None is passed over.
  Arguments(Call& call, Types types, size_t first, size_t count);

  Call& call() const { return *call_; }
  c10::ScalarType dtype() const { return dtype_; }
  const Operands& operands() const { return operands_; }

  Term operator[](size_t k) const { return call_->operand(k).as(dtype_); }
  // With just the digits that eager has. Use it where the op has a step, so that it falls on the same side.
  Term rounded(size_t k) const { return call_->operand(k).roundedAs(dtype_); }
  // The same, for a number that eager refuses if it overflows the dtype.
  Term checked(size_t k) const;
  // A number that eager converts to the compute type, and refuses if it overflows that.
  Term parameter(size_t k) const;

  // Gives `value` as the result: a Bool if it is one, and otherwise of the dtype.
  void give(const Term& value) const;

 private:
  Call* call_;
  Operands operands_;
  c10::ScalarType dtype_;
};

using Formula = Term (*)(const Arguments&);

// Adds rows whose first `count` arguments are promoted together.
NewRows addFormula(OpRows& rows, Schemas schemas, Types types, size_t count, Formula formula);
// Adds the row of a function of one tensor.
NewRows addFunction(OpRows& rows, const char* schema, Types types, Term (*function)(const Term&));

// Parts of addElementwiseRows.
void addBinaryRows(OpRows& rows);
void addActivationRows(OpRows& rows);
void addClampRows(OpRows& rows);
// Part of addReductionRows.
void addLossRows(OpRows& rows);
void addClassificationRows(OpRows& rows);

}  // namespace tsfuser
