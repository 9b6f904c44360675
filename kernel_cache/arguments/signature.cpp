#include "kernel_cache/arguments/signature.h"

#include <algorithm>

#include "fuser/ir/tensor_view.h"
#include "kernel_cache/arguments/modes.h"

namespace tsfuser {
namespace {

enum TypeCode : uint8_t { kOther, kNone, kBool, kInt, kDouble, kComplex, kList, kUndefined, kOpaqueTensor, kTensor };

constexpr c10::DispatchKeySet kPlainKeys({c10::DispatchKey::CPU, c10::DispatchKey::CUDA, c10::DispatchKey::AutogradCPU,
                                          c10::DispatchKey::AutogradCUDA, c10::DispatchKey::AutocastCPU,
                                          c10::DispatchKey::AutocastCUDA, c10::DispatchKey::ADInplaceOrView});

uint64_t byte(int64_t value, int place) {
  return static_cast<uint64_t>(static_cast<uint8_t>(value)) << (8 * place);
}

uint64_t tensorWord(const at::Tensor& tensor) {
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const c10::Device device = impl.device();
  const int flags = (impl.autograd_meta() != nullptr && impl.requires_grad() ? 1 : 0) |
                    (impl.is_wrapped_number() ? 2 : 0) | (impl.is_inference() ? 4 : 0) | (device.is_cpu() ? 8 : 0);
  return kTensor | byte(static_cast<int64_t>(tensor.scalar_type()), 1) | byte(device.index(), 2) | byte(flags, 3) |
         byte(alignmentOf(tensor), 4) | static_cast<uint64_t>(impl.dim()) << 40;
}

template <typename AddAxes, typename AddList>
void addArguments(c10::ArrayRef<c10::IValue> arguments, Key& key, const AddAxes& add_axes, const AddList& add_list) {
  key.add(modesWord());
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor()) {
      key.add(typeCode(argument));
      if (argument.isList()) {
        key.add(argument.toListRef().size());
        add_list(argument.toListRef());
      }
    } else if (const at::Tensor& tensor = argument.toTensor(); tensor.defined() && isPlain(tensor)) {
      key.add(tensorWord(tensor));
      add_axes(tensor);
    } else {
      key.add(tensor.defined() ? kOpaqueTensor : kUndefined);
    }
  }
}

}  // namespace

void addSignature(c10::ArrayRef<c10::IValue> arguments, Key& key) {
  const auto add_axes = [&](const at::Tensor& tensor) {
    for (const AxisPattern& axis : patternOf(tensor)) {
      key.add(byte(static_cast<int64_t>(axis.kind), 0) | byte(axis.is_dense ? 1 : 0, 1) |
              static_cast<uint64_t>(axis.axis) << 16);
    }
  };
  addArguments(arguments, key, add_axes, [](c10::ArrayRef<c10::IValue> /*list*/) {});
}

void addPlanKey(c10::ArrayRef<c10::IValue> arguments, Key& key) {
  const auto add_axes = [&](const at::Tensor& tensor) {
    const c10::IntArrayRef sizes = tensor.sizes();
    const c10::IntArrayRef strides = tensor.strides();
    for (size_t k = 0; k < sizes.size(); ++k) {
      key.add(sizes[k]);
      key.add(strides[k]);
    }
  };
  const auto add_list = [&](c10::ArrayRef<c10::IValue> list) {
    for (const c10::IValue& element : list) {
      key.add(element.isInt() ? element.toInt() : 0);
    }
  };
  addArguments(arguments, key, add_axes, add_list);
}

TensorPattern patternOf(const at::TensorBase& tensor) {
  using Kind = AxisPattern::Kind;
  TensorPattern pattern;
  if (tensor.numel() == 0) {
    for (int axis = 0; axis < tensor.dim(); ++axis) {
      const int64_t size = tensor.size(axis);
      pattern.push_back({size == 0 ? Kind::Empty : size == 1 ? Kind::One : Kind::Strided, axis, true});
    }
    return pattern;
  }
  std::vector<int64_t> sizes = tensor.sizes().vec();
  std::vector<int64_t> strides = tensor.strides().vec();
  const std::vector<int> order = computeStrideOrder(sizes, strides);
  for (size_t k = 0; k < order.size(); ++k) {
    sizes[k] = tensor.size(order[k]);
    strides[k] = tensor.stride(order[k]);
  }
  const Contiguity flags = computeContiguity(sizes, strides);
  for (size_t k = 0; k < order.size(); ++k) {
    const Kind kind = flags[k].has_value() ? Kind::Strided : sizes[k] == 1 ? Kind::One : Kind::Expanded;
    pattern.push_back({kind, order[k], flags[k].value_or(false)});
  }
  return pattern;
}

bool isPlain(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return (impl.key_set().raw_repr() & ~kPlainKeys.raw_repr()) == 0 && impl.has_storage() &&
         (impl.numel() == 0 || impl.unsafe_storage().data() != nullptr) &&
         (impl.autograd_meta() == nullptr || !tensor._fw_grad(/*level=*/0).defined());
}

int64_t alignmentOf(const at::TensorBase& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) | kMaxVectorBytes;
  const auto alignment = static_cast<int64_t>(address & -address);
  // One element is never read as a vector, so its address need not make another variant.
  return tensor.numel() == 1 ? std::min<int64_t>(alignment, tensor.element_size()) : alignment;
}

int64_t spanOf(const at::TensorBase& tensor) {
  if (tensor.numel() == 0) {
    return 0;
  }
  const c10::IntArrayRef sizes = tensor.sizes();
  const c10::IntArrayRef strides = tensor.strides();
  int64_t last = 0;
  for (size_t k = 0; k < sizes.size(); ++k) {
    last += (sizes[k] - 1) * strides[k];
  }
  return (last + 1) * tensor.element_size();
}

bool mayOverlapItself(const at::TensorBase& tensor) {
  if (tensor.is_non_overlapping_and_dense() || tensor.numel() == 0) {
    return false;
  }
  const TensorPattern pattern = patternOf(tensor);
  int64_t last = 0;  // the furthest element of the axes inside this one
  for (auto axis = pattern.rbegin(); axis != pattern.rend(); ++axis) {
    if (axis->kind != AxisPattern::Kind::One && tensor.stride(axis->axis) <= last) {
      return true;
    }
    last += (tensor.size(axis->axis) - 1) * tensor.stride(axis->axis);
  }
  return false;
}

uint64_t typeCode(const c10::IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    return tensor.defined() ? kTensor | byte(static_cast<int64_t>(tensor.scalar_type()), 1) : uint64_t{kUndefined};
  }
  return value.isInt()             ? kInt
         : value.isDouble()        ? kDouble
         : value.isBool()          ? kBool
         : value.isNone()          ? kNone
         : value.isList()          ? kList
         : value.isComplexDouble() ? kComplex
                                   : kOther;
}

}  // namespace tsfuser
