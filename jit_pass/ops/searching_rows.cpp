#include <limits>

#include "fuser/ops/searching.h"
#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/indexing_rows.h"

namespace tsfuser {
namespace {

// The arguments that searchsorted and bucketize have in the same places, and those that only the first has.
constexpr size_t kIsInt32 = 2;
constexpr size_t kIsRight = 3;
constexpr size_t kSide = 4;
constexpr size_t kSorter = 5;

Operand valuesAt(const Call& call, size_t k) {
  return call.argument(k).isTensor() ? call.tensor(k) : call.operand(k);
}

void giveSearch(Call& call, const Operand& sorted, const Operand& values, bool is_after_equals) {
  const auto leading = [](const Operand& x) { return Indices(x.sizes().begin(), x.sizes().end() - 1); };
  TSFUSER_CHECK(sorted.rank() == 1 || (sorted.rank() > 1 && sorted.rank() == values.rank() &&
                                       sameSizes(leading(sorted), leading(values))),
                "the sorted rows are not those of the values");
  const bool is_int32 = call.flag(kIsInt32);
  TSFUSER_CHECK(!is_int32 || holds(sorted.size(-1) < std::numeric_limits<int32_t>::max()), "int32 is too narrow");
  const c10::ScalarType dtype = admit(resultType({sorted, values}), Types::Numeric);
  call.giveContiguous(searchSorted(sorted.roundedAs(dtype), values.roundedAs(dtype), is_after_equals),
                      is_int32 ? c10::kInt : c10::kLong);
}

void searchSortedOp(Call& call) {
  TSFUSER_SUPPORT(call.isNone(kSorter), "a sorter is given");
  const bool is_right = call.flag(kIsRight);
  const std::string side = call.isNone(kSide) ? "" : call.text(kSide);
  TSFUSER_CHECK(call.isNone(kSide) || side == "right" || (side == "left" && !is_right), "the side is not valid");
  giveSearch(call, call.tensor(0), valuesAt(call, 1), is_right || side == "right");
}

void bucketizeOp(Call& call) {
  TSFUSER_CHECK(call.tensor(1).rank() == 1, "the boundaries must be a vector");
  giveSearch(call, call.tensor(1), valuesAt(call, 0), call.flag(kIsRight));
}

// Eager checks a sorter on the host, and so waits for the device.
bool hasNoSorter(const ConstantArguments& arguments) {
  return arguments.at(kSorter) != nullptr && arguments[kSorter]->isNone();
}

}  // namespace

void addSearchingRows(OpRows& rows) {
  addRows(rows, {"aten::searchsorted.Tensor", "aten::searchsorted.Scalar"}, searchSortedOp, OpKind::Compute,
          hasNoSorter);
  addRows(rows, {"aten::bucketize.Tensor", "aten::bucketize.Scalar"}, bucketizeOp);
}

}  // namespace tsfuser
