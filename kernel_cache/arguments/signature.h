#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

namespace tsfuser {

// Facts about a call's arguments and modes, as words with a running hash.
class Key {
 public:
  void add(uint64_t word) {
    words_.push_back(word);
    hash_ = (hash_ << 5 | hash_ >> 59) + word * 0x9E3779B97F4A7C15ULL;
  }
  uint64_t hash() const { return hash_; }
  c10::ArrayRef<uint64_t> words() const { return words_; }

 private:
  c10::SmallVector<uint64_t, 128> words_;
  uint64_t hash_ = 0;
};

// What all calls of one variant share: modes, types, dtypes, devices, alignments, and each axis's AxisPattern.
void addSignature(c10::ArrayRef<c10::IValue> arguments, Key& key);
// What all calls of one plan share: the same, with exact sizes, strides and lists of ints.
void addPlanKey(c10::ArrayRef<c10::IValue> arguments, Key& key);

// What a variant knows of one axis of a tensor argument, apart from its size.
struct AxisPattern {
  enum class Kind : uint8_t { Empty, One, Expanded, Strided };
  Kind kind = Kind::Strided;
  int axis = 0;
  // Whether it leaves no gap around the Strided axis next inside it. The innermost is dense if its stride is 1.
  bool is_dense = false;
};

using TensorPattern = c10::SmallVector<AxisPattern, 8>;

// The axes from outermost in memory to innermost, as computeStrideOrder has them. A tensor with no elements counts as
// contiguous.
TensorPattern patternOf(const at::TensorBase& tensor);

// Whether kernels can address it: a dense CPU or CUDA tensor that no subclass, transform, flag or tangent modifies.
bool isPlain(const at::Tensor& tensor);
// The alignment of the first element in bytes, up to kMaxVectorBytes.
int64_t alignmentOf(const at::TensorBase& tensor);
// The bytes from the first element to the end of the last.
int64_t spanOf(const at::TensorBase& tensor);
// False only if no two elements share an address.
bool mayOverlapItself(const at::TensorBase& tensor);

// Tells apart the types that a build tells apart: int from float, and a tensor's dtype.
uint64_t typeCode(const c10::IValue& value);

}  // namespace tsfuser
