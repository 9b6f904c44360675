#include <c10/core/DefaultDtype.h>

#include <algorithm>
#include <cmath>

#include "fuser/ops/arithmetic.h"
#include "jit_pass/builder/call.h"
#include "jit_pass/ops/op_table.h"
#include "kernel_cache/options.h"

namespace tsfuser {
namespace {

// torch.tensor of a list becomes a kernel that chooses among the elements. For a longer list, PyTorch's copy is faster.
constexpr size_t kLongestList = 64;

c10::ScalarType defaultDtype() {
  return c10::get_default_dtype_as_scalartype();
}

// The dtype of a tensor that is made from a number.
c10::ScalarType naturalDtype(const Operand& number) {
  return c10::isFloatingType(number.dtype()) ? defaultDtype() : number.dtype();
}

Indices settled(Indices sizes) {
  std::transform(sizes.begin(), sizes.end(), sizes.begin(), settleSize);
  return sizes;
}

// The sizes are argument `sizes_at`, and (dtype, layout, device, pin_memory) start at `options_at`.
void giveFilled(Call& call, size_t sizes_at, size_t options_at, const Operand& fill, c10::ScalarType dtype,
                c10::Device device = c10::kCPU, c10::MemoryFormat format = c10::MemoryFormat::Contiguous) {
  call.checkPlacement(options_at + 1, device);
  dtype = call.dtypeOr(options_at, dtype);
  call.giveContiguous(expand(fill.checkedAs(dtype), settled(call.indices(sizes_at))), dtype, format);
}

template <int Fill>
void constantOp(Call& call) {
  giveFilled(call, 0, 1, call.number(Fill), defaultDtype());
}

void emptyOp(Call& call) {
  giveFilled(call, 0, 1, call.number(0), defaultDtype(), c10::kCPU, call.formatOr(5, c10::MemoryFormat::Contiguous));
}

void fullOp(Call& call) {
  giveFilled(call, 0, 2, call.operand(1), naturalDtype(call.operand(1)));
}

void giveNew(Call& call, size_t options_at, const Operand& fill) {
  const Operand model = call.operand(0);
  giveFilled(call, 1, options_at, fill, model.dtype(), call.deviceOf(model));
}

void eyeOp(Call& call) {
  const size_t options_at = call.size() - 4;
  call.checkPlacement(options_at + 1, c10::kCPU);
  const Indices sizes = settled({call.index(0), call.index(options_at - 1)});
  TensorView* value = iota(
      sizes, [](const Indices& at) { return equal(at[0], at[1]); }, DataType::Bool);
  call.giveContiguous(value, call.dtypeOr(options_at, defaultDtype()));
}

TensorView* wholeRange(const std::vector<SymbolicValue>& bounds) {
  const Index start = bounds[0].index();
  const Index step = bounds[2].index();
  TSFUSER_CHECK(!holds(equal(step, 0)), "the step of a range cannot be 0");
  const Index sign = holds(step > 0) ? 1 : -1;
  const Index span = sign * (bounds[1].index() - start);
  TSFUSER_CHECK(holds(span >= 0), "the step leads away from the end of the range");
  return iota({settleSize(ceilDiv(span, sign * step))}, [&](const Indices& at) { return start + at[0] * step; });
}

TensorView* realRange(const Call& call, const std::vector<SymbolicValue>& bounds, c10::ScalarType dtype) {
  TSFUSER_SUPPORT(c10::isFloatingType(dtype), "a range of floats has an integer type");
  const auto measure = [](std::vector<c10::IValue>& stack) {
    const auto bound = [&](size_t k) { return stack[stack.size() - 3 + k].toScalar().toDouble(); };
    const double steps = (bound(1) - bound(0)) / bound(2);
    const int64_t count = steps >= 0 && steps < 0x1p62 ? static_cast<int64_t>(std::ceil(steps)) : -1;
    stack.resize(stack.size() - 3);
    stack.emplace_back(count);
  };
  Definition& definition = call.definition();
  const bool is_literal = std::all_of(bounds.begin(), bounds.end(), std::mem_fn(&SymbolicValue::isLiteral));
  const HostValue count = definition.hostCall(measure, {bounds[0].host(), bounds[1].host(), bounds[2].host()});
  const Index size = settleSize(SymbolicValue::onHost(definition, count, is_literal).index());
  const Term place = iota(
      {size}, [](const Indices& at) { return at[0]; }, computeTypeOf(dtype));
  return place * bounds[2].operand().as(dtype) + bounds[0].operand().as(dtype);
}

void arangeOp(Call& call) {
  const size_t count = call.size() - 4;
  call.checkPlacement(count + 1, c10::kCPU);
  const std::vector<SymbolicValue> bounds = {count > 1 ? call.argument(0) : call.number(0),
                                             call.argument(count > 1 ? 1 : 0),
                                             count > 2 ? call.argument(2) : call.number(1)};
  const bool is_whole = std::none_of(bounds.begin(), bounds.end(), [](const SymbolicValue& bound) {
    return c10::isFloatingType(bound.operand().dtype());
  });
  const c10::ScalarType dtype = call.dtypeOr(count, is_whole ? c10::kLong : defaultDtype());
  TSFUSER_CHECK(dtype != c10::kBool, "there is no range of bools");
  call.giveContiguous(roundTo(is_whole ? wholeRange(bounds) : realRange(call, bounds, dtype), dtype), dtype);
}

// Without the emulator, a tensor of one number that is made on the CPU is the host's.
bool staysOnHost(const Call& call, size_t device_at) {
  return !options().emulate && (call.isNone(device_at) || call.pinned(device_at).toDevice().is_cpu());
}

void scalarTensorOp(Call& call) {
  if (staysOnHost(call, 3)) {
    call.runOnHost();
    return;
  }
  call.checkPlacement(2, c10::kCPU);
  const c10::ScalarType dtype = call.dtypeOr(1, defaultDtype());
  call.giveContiguous(call.operand(0).checkedAs(dtype), dtype);
}

TensorView* tensorOf(const SymbolicValue& data, std::optional<c10::ScalarType>& dtype) {
  if (!data.isList()) {
    TSFUSER_CHECK(!data.isTensor(), "the list holds a tensor");
    dtype = dtype.value_or(naturalDtype(data.operand()));
    return data.operand().roundedAs(*dtype);
  }
  Tensors rows;
  for (const SymbolicValue& element : data.elements()) {
    rows.push_back(unsqueeze(tensorOf(element, dtype), 0));
    TSFUSER_SUPPORT(rows.size() * product(rows[0]->sizes()).constant() <= kLongestList, "the list is long");
  }
  TSFUSER_SUPPORT(!rows.empty(), "the list is empty");
  return cat(rows, 0);
}

// torch.tensor, which is also how `x[...] = number` gets its number.
void tensorOp(Call& call) {
  TSFUSER_SUPPORT(call.size() < 4 || !call.flag(3), "the new tensor needs gradients");
  if (staysOnHost(call, 2)) {
    call.runOnHost();
    return;
  }
  call.useDevice(call.isNone(2) ? c10::kCPU : call.pinned(2).toDevice());
  std::optional<c10::ScalarType> dtype;
  if (!call.isNone(1)) {
    dtype = call.dtypeOr(1, c10::kFloat);
  }
  TensorView* value = tensorOf(call.argument(0), dtype);
  call.giveContiguous(value, *dtype);
}

// Only the emulator has kernels for a tensor that is made on the CPU.
auto madeOnDevice(size_t device_at) {
  return [device_at](const ConstantArguments& given) {
    const c10::IValue* device = given[device_at];
    return options().emulate || device == nullptr || (device->isDevice() && !device->toDevice().is_cpu());
  };
}

}  // namespace

void addFactoryRows(OpRows& rows) {
  const auto new_zeros = [](Call& call) { giveNew(call, 2, call.number(0)); };
  const OpRows own = {
      {"aten::zeros", OpKind::Compute, constantOp<0>, madeOnDevice(3)},
      {"aten::ones", OpKind::Compute, constantOp<1>, madeOnDevice(3)},
      {"aten::empty.memory_format", OpKind::Compute, emptyOp, madeOnDevice(3)},
      {"aten::full", OpKind::Compute, fullOp, madeOnDevice(4)},
      {"aten::new_zeros", OpKind::Compute, new_zeros},
      {"aten::new_empty", OpKind::Compute, new_zeros},
      {"aten::new_ones", OpKind::Compute, [](Call& call) { giveNew(call, 2, call.number(1)); }},
      {"aten::new_full", OpKind::Compute, [](Call& call) { giveNew(call, 3, call.operand(2)); }},
      {"aten::eye", OpKind::Compute, eyeOp, madeOnDevice(3)},
      {"aten::eye.m", OpKind::Compute, eyeOp, madeOnDevice(4)},
      {"aten::arange", OpKind::Compute, arangeOp, madeOnDevice(3)},
      {"aten::arange.start", OpKind::Compute, arangeOp, madeOnDevice(4)},
      {"aten::arange.start_step", OpKind::Compute, arangeOp, madeOnDevice(5)},
      {"aten::scalar_tensor", OpKind::Compute, scalarTensorOp},
      {"aten::tensor", OpKind::Compute, tensorOp, madeOnDevice(2)},
      {"aten::tensor.float", OpKind::Compute, tensorOp},
      {"aten::tensor.int", OpKind::Compute, tensorOp},
      {"aten::tensor.bool", OpKind::Compute, tensorOp},
  };
  rows.insert(rows.end(), own.begin(), own.end());
}

}  // namespace tsfuser
