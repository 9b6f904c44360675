// Products that are summed over named axes: einsum and tensordot.

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/einsum.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "fuser/einsum/einsum.h"
#include "fuser/ir/extents.h"
#include "jit_pass/builder/autocast.h"
#include "jit_pass/ops/library_call.h"
#include "kernel_cache/definition.h"

namespace tsfuser {
namespace {

c10::ScalarType commonType(const Call& call, const Operands& factors) {
  const c10::ScalarType dtype = factors.at(0).dtype();
  TSFUSER_SUPPORT(!isAutocastOn(call.deviceOf(factors[0]).type()), "autocast chooses the type of each of its products");
  for (const Operand& factor : factors) {
    TSFUSER_SUPPORT(factor.dtype() == dtype && c10::isFloatingType(dtype), "the factors are not of one floating type");
  }
  return dtype;
}

// The names in one term of an equation. A letter is its own code, and the axes that an ellipsis covers count down from
// -1, from the last one.
AxisNames namesOfTerm(std::string_view term, int covered) {
  AxisNames names;
  for (size_t k = 0; k < term.size(); ++k) {
    if (term[k] != '.') {
      names.push_back(term[k]);
      continue;
    }
    for (int axis = -covered; axis < 0; ++axis) {
      names.push_back(axis);
    }
    k += 2;
  }
  return names;
}

// Eager's result for zeros whose long axes are cut to 2 elements. That checks the equation, and shows the layout.
at::Tensor miniatureResult(const std::string& equation, const Operands& factors, const std::vector<int64_t>& path) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  std::vector<at::Tensor> zeros;
  for (const Operand& factor : factors) {
    Indices sizes;
    std::transform(factor.sizes().begin(), factor.sizes().end(), std::back_inserter(sizes),
                   [](const Index& size) { return size == 1 ? 1 : 2; });
    Indices strides = stridesInOrder(sizes, orderOf(hintsOf(factor.sizes()), hintsOf(factor.strides())));
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      // An expanded axis has no say in the order of the result's axes.
      strides[axis] = factor.strides()[axis] == 0 ? 0 : strides[axis];
    }
    zeros.push_back(at::zeros({product(sizes).constant()}).as_strided(hintsOf(sizes), hintsOf(strides)));
  }
  return path.empty() ? at::einsum(equation, zeros) : at::einsum(equation, zeros, path);
}

void buildEinsum(Call& call) {
  std::string equation = call.text(0);
  const Operands operands = call.tensors(1);
  const c10::ScalarType dtype = commonType(call, operands);
  const std::vector<int64_t> path = call.integers(2);
  TSFUSER_SUPPORT(operands.size() > 1, "it has one operand");
  const at::Tensor example = miniatureResult(equation, operands, path);

  equation.erase(std::remove(equation.begin(), equation.end(), ' '), equation.end());
  const size_t arrow = equation.find("->");
  std::vector<NamedAxes> factors;
  std::map<int, int> counts;
  int most_covered = 0;
  for (size_t start = 0; factors.size() < operands.size();) {
    const std::string_view term =
        std::string_view(equation).substr(start, std::min(equation.find(',', start), arrow) - start);
    const Operand& operand = operands[factors.size()];
    const int covered = operand.rank() - static_cast<int>(namesOfTerm(term, 0).size());
    factors.push_back({operand.value(), namesOfTerm(term, covered)});
    std::for_each(factors.back().names.begin(), factors.back().names.end(), [&](int name) { ++counts[name]; });
    most_covered = std::max(most_covered, covered);
    start += term.size() + 1;
  }
  // Without an arrow, the result has the ellipsis, and then the letters that stand once, in alphabetical order.
  AxisNames result = arrow == std::string::npos
                         ? AxisNames{}
                         : namesOfTerm(std::string_view(equation).substr(arrow + 2), most_covered);
  for (const auto& [name, count] : counts) {
    if (arrow == std::string::npos && (name < 0 || count == 1)) {
      result.push_back(name);
    }
  }
  TensorView* value = call.definition().contractions().einsum(factors, result, toDataType(dtype));
  TSFUSER_SUPPORT(
      isEmpty(value->sizes()) || std::none_of(operands.begin(), operands.end(), std::mem_fn(&Operand::isEmpty)),
      "it sums over an empty axis, which gives eager's result another layout");
  call.give(Operand::fresh(value, dtype, stridesInOrder(value->sizes(), orderOf(example.sizes(), example.strides()))));
}

// With one operand, eager may return a view.
bool hasSeveralOperands(const ConstantArguments& arguments) {
  return arguments.at(0) != nullptr && arguments[0]->toStringRef().find(',') != std::string::npos;
}

void buildTensordot(Call& call) {
  const Operands operands{call.tensor(0), call.tensor(1)};
  const c10::ScalarType dtype = commonType(call, operands);
  const std::vector<int64_t> left_axes = call.integers(2);
  const std::vector<int64_t> right_axes = call.integers(3);
  TSFUSER_CHECK(left_axes.size() == right_axes.size(), "the lists of axes differ in length");
  AxisNames left(operands[0].rank());
  AxisNames right(operands[1].rank());
  std::iota(left.begin(), left.end(), 0);
  std::iota(right.begin(), right.end(), operands[0].rank());
  AxisNames result = left;
  result.insert(result.end(), right.begin(), right.end());
  for (size_t k = 0; k < left_axes.size(); ++k) {
    int& theirs = right[wrapAxis(right_axes[k], operands[1].rank())];
    const int ours = wrapAxis(left_axes[k], operands[0].rank());
    for (const int name : {ours, std::exchange(theirs, ours)}) {
      const auto found = std::find(result.begin(), result.end(), name);
      TSFUSER_CHECK(found != result.end(), "an axis is contracted twice");
      result.erase(found);
    }
  }
  const std::vector<NamedAxes> factors{{operands[0].value(), left}, {operands[1].value(), right}};
  call.giveContiguous(call.definition().contractions().einsum(factors, result, toDataType(dtype)), dtype);
}

}  // namespace

void addEinsumRows(OpRows& rows) {
  addRow(rows, {"aten::einsum", OpKind::Library, buildEinsum, hasSeveralOperands}).with(&OpRow::takes_tables, true);
  addRow(rows, {"aten::tensordot", OpKind::Library, buildTensordot}).with(&OpRow::takes_tables, true);
}

}  // namespace tsfuser
