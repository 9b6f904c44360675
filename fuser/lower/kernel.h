#pragma once

// A lowered kernel: its buffers, its statements, and the dimensions that it is launched with.

#include <array>
#include <deque>
#include <unordered_map>

#include "fuser/ir/fusion.h"
#include "fuser/lower/statement.h"

namespace tsfuser::lower {

constexpr std::array<ParallelType, 3> kBlockTypes{ParallelType::BIDx, ParallelType::BIDy, ParallelType::BIDz};
constexpr std::array<ParallelType, 3> kThreadTypes{ParallelType::TIDx, ParallelType::TIDy, ParallelType::TIDz};
constexpr std::array<ParallelType, 6> kLaunchTypes{ParallelType::BIDx, ParallelType::BIDy, ParallelType::BIDz,
                                                   ParallelType::TIDx, ParallelType::TIDy, ParallelType::TIDz};

// A dimension of the grid or of the block.
struct LaunchDimension {
  Index extent = 1;
  Index variable = 0;
};

struct Kernel {
  std::deque<Buffer> buffers;
  Block body;
  std::map<ParallelType, LaunchDimension> launch;  // for each of kLaunchTypes
  std::array<Index, 3> cluster{1, 1, 1};
  Index shared_bytes;
  Indices scratch_bytes;
  DataType index_type = DataType::Int32;
  bool starts_early = true;  // see Choices

  Buffer* addLocal(std::string name, DataType dtype, const Index& size);
  Buffer* addShared(std::string name, DataType dtype, const Index& size);
  Index threadsPerBlock() const;
};

}  // namespace tsfuser::lower
