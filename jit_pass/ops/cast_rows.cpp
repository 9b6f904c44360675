// Conversions, and tensors of one value in the shape of another.

#include "jit_pass/ops/formula.h"
#include "jit_pass/ops/integer_rules.h"

namespace tsfuser {
namespace {

constexpr c10::MemoryFormat kPreserve = c10::MemoryFormat::Preserve;

void giveCopy(Call& call, c10::ScalarType dtype, c10::MemoryFormat format) {
  const Operand x = call.tensor(0);
  call.giveLike(x.as(dtype), dtype, x, format);
}

// Gives the tensor itself where nothing has to change.
void giveConverted(Call& call, c10::ScalarType dtype, bool copies = false, c10::MemoryFormat format = kPreserve) {
  const Operand x = call.tensor(0);
  if (dtype == x.dtype() && !copies && (format == kPreserve || format == suggestedFormat(x))) {
    call.give(x);
  } else {
    giveCopy(call, dtype, format);
  }
}

// The overloads of `to` take the same arguments in different places.
void buildTo(Call& call) {
  const Operand x = call.tensor(0);
  c10::ScalarType dtype = x.dtype();
  if (const std::optional<size_t> other = findArgument(call, "other")) {
    dtype = call.tensor(*other).dtype();
  } else if (const std::optional<size_t> k = findArgument(call, "dtype")) {
    dtype = call.dtypeOr(*k, dtype);
  }
  if (const std::optional<size_t> layout = findArgument(call, "layout")) {
    call.checkPlacement(*layout, call.deviceOf(x));
  } else if (const std::optional<size_t> device = findArgument(call, "device"); device && !call.isNone(*device)) {
    call.useDevice(call.pinned(*device).toDevice());
  }
  const std::optional<size_t> copy = findArgument(call, "copy");
  const std::optional<size_t> format = findArgument(call, "memory_format");
  giveConverted(call, dtype, copy && call.flag(*copy), format ? call.formatOr(*format, kPreserve) : kPreserve);
}

// TorchScript's own autocast pass inserts these two. Arguments 1 and 2 say whether it is on for CUDA and for the CPU.
bool autocastsHere(const Call& call) {
  return call.flag(isCuda(call, call.tensor(0)) ? 1 : 2);
}

void buildAutocastDown(Call& call) {
  const Operand x = call.tensor(0);
  const bool casts = x.dtype() == c10::kFloat && autocastsHere(call);
  giveConverted(call, casts ? call.dtypeOr(isCuda(call, x) ? 3 : 4, x.dtype()) : x.dtype());
}

void buildAutocastUp(Call& call) {
  const c10::ScalarType dtype = call.tensor(0).dtype();
  giveConverted(call, is16Bit(dtype) && autocastsHere(call) ? c10::kFloat : dtype);
}

// Arguments (dtype, layout, device, pin_memory, memory_format) start at `first`.
void giveFilledLike(Call& call, const Operand& value, size_t first) {
  const Operand like = call.tensor(0);
  const c10::ScalarType dtype = call.dtypeOr(first, like.dtype());
  call.checkPlacement(first + 1, call.deviceOf(like));
  call.giveLike(value.checkedAs(dtype), dtype, like, call.formatOr(first + 4, kPreserve));
}

}  // namespace

void addCastRows(OpRows& rows) {
  addRows(rows,
          {"aten::to.dtype", "aten::to.device", "aten::to.dtype_layout", "aten::to.other", "aten::to.prim_Device",
           "aten::to.prim_dtype", "aten::type_as"},
          buildTo, OpKind::View, staysOnDevice)
      .with(&OpRow::may_copy, true)
      .with(&OpRow::on_integers, integer_rules::kSame);
  addRows(
      rows, {"aten::_to_copy"},
      [](Call& call) {
        const Operand x = call.tensor(0);
        call.checkPlacement(2, call.deviceOf(x));
        giveCopy(call, call.dtypeOr(1, x.dtype()), call.formatOr(6, kPreserve));
      },
      OpKind::Compute, staysOnDevice);
  addRows(rows, {"aten::_autocast_to_reduced_precision"}, buildAutocastDown, OpKind::View).with(&OpRow::may_copy, true);
  addRows(rows, {"aten::_autocast_to_full_precision"}, buildAutocastUp, OpKind::View).with(&OpRow::may_copy, true);

  const auto add_like = [&](Schemas schemas, const Build& build) {
    addRows(rows, schemas, build, OpKind::Compute, staysOnDevice);
  };
  add_like({"aten::zeros_like", "aten::empty_like"}, [](Call& call) { giveFilledLike(call, call.number(0), 1); });
  add_like({"aten::ones_like"}, [](Call& call) { giveFilledLike(call, call.number(1), 1); });
  add_like({"aten::full_like"}, [](Call& call) { giveFilledLike(call, call.operand(1), 2); });
}

}  // namespace tsfuser
