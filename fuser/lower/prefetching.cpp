#include <set>

#include "fuser/lower/passes.h"

namespace tsfuser::lower {

// The first thread of each block along y asks for its share of the row. A masked row may start before its buffer.
void prefetchRow(Kernel& kernel, int64_t blocks_ahead, const Index& length) {
  const LaunchDimension& rows = kernel.launch.at(ParallelType::BIDx);
  const LaunchDimension& shares = kernel.launch.at(ParallelType::BIDy);
  const Index& thread = kernel.launch.at(ParallelType::TIDx).variable;
  const Index later = rows.variable + blocks_ahead;
  const Index share = length / shares.extent;
  const auto startOfRow = [&](const Index& leaf) { return leaf.isHost() ? leaf : leaf == rows.variable ? later : 0; };
  std::set<const Buffer*> seen;
  Block prefetches;
  forEachStatement(kernel.body, [&](const Statement& each) {
    for (const Element& source : usesOf(each).read) {
      if (source.isIn(MemoryType::Global) && dependsOn(source.index, rows.variable) &&
          dependsOn(source.index, thread) && seen.insert(source.buffer).second) {
        prefetches.emplace_back(
            Prefetch{{source.buffer, maxOf(substitute(source.index, startOfRow), 0) + shares.variable * share}, share});
      }
    }
  });
  Block body;
  appendIf(body, allOf({thread < 1, later < rows.extent}), std::move(prefetches));
  append(body, std::move(kernel.body));
  kernel.body = std::move(body);
}

}  // namespace tsfuser::lower
