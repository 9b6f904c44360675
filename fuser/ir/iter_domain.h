#pragma once

#include "fuser/index/index.h"

namespace tsfuser {

enum class IterType : uint8_t { Iteration, Reduction, Broadcast };

enum class ParallelType : uint8_t {
  Serial,
  Unroll,
  Vectorize,  // unrolled, and memory is moved in vectors wherever the addresses allow
  BIDx,
  BIDy,
  BIDz,
  TIDx,
  TIDy,
  TIDz,
};

bool isBlockParallel(ParallelType type);
bool isThreadParallel(ParallelType type);
// Bound to blocks or to threads.
bool isLaunchParallel(ParallelType type);
const char* parallelTypeName(ParallelType type);

// One axis of one tensor.
class IterDomain {
 public:
  IterDomain(int64_t id, IterType type, const Index& size) : id_(id), type_(type), size_(size) {}

  int64_t id() const { return id_; }
  IterType type() const { return type_; }
  bool isReduction() const { return type_ == IterType::Reduction; }
  bool isBroadcast() const { return type_ == IterType::Broadcast; }

  // The number of distinct elements: 1 for a broadcast.
  Index extent() const { return isBroadcast() ? Index(1) : size_; }
  // The size that PyTorch would report. It differs from the extent on an expanded broadcast.
  const Index& size() const { return size_; }

  ParallelType parallelType() const { return parallel_type_; }
  void parallelize(ParallelType type) { parallel_type_ = type; }

 private:
  friend class ScheduleEditor;

  int64_t id_;
  IterType type_;
  Index size_;
  ParallelType parallel_type_ = ParallelType::Serial;
};

using Domain = std::vector<IterDomain*>;

// A split of one axis into an outer and an inner one, or a merge of an outer and an inner axis into one.
struct Transform {
  enum class Kind : uint8_t { Split, Merge };
  Kind kind = Kind::Split;
  IterDomain* whole = nullptr;
  IterDomain* outer = nullptr;
  IterDomain* inner = nullptr;
  Index factor;                 // of a split
  bool factor_is_inner = true;  // whether `factor` is the extent of `inner` or of `outer`
};

}  // namespace tsfuser
