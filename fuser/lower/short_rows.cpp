#include <fmt/format.h>

#include <numeric>

#include "fuser/index/lanes.h"
#include "fuser/lower/access_groups.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

// The L1 cache gathers a warp's stores into whole sectors while each thread has at most this many bytes. It serves
// loads of any length well.
constexpr int64_t kMostDirectBytes = 16;
constexpr int64_t kMostSharedBytes = 24 * 1024;

// The rows of a block's threads, which follow one another in memory.
struct Rows {
  Buffer* buffer;
  Index start;
  int64_t length;
  Index thread;
  int64_t threads;

  int64_t elementBytes() const { return sizeOf(buffer->dtype); }
  int64_t alignedWidth() const {
    return powerOfTwoFactor(start, std::min(buffer->alignment, kMaxVectorBytes) / elementBytes());
  }
};

std::optional<Rows> asRows(const AccessGroup& group, const LaunchDimension& threads) {
  const auto length = static_cast<int64_t>(group.by_offset.size());
  const int64_t first = group.by_offset.begin()->first;
  const Index start = group.base + first - threads.variable * length;
  if (group.by_offset.rbegin()->first != first + length - 1) {
    return std::nullopt;
  }
  return Rows{group.buffer, start, length, threads.variable, threads.extent.constant()};
}

class Stager {
 public:
  Stager(Kernel& kernel, IndexContext& context) : kernel_(kernel), context_(context) {}

  // Has `stores` write to registers, and returns the statements that store those through shared memory. Returns
  // nothing, and changes nothing, if the stores are not rows that would gain from it.
  Block stage(const AccessGroup& stores, Block& allocations) {
    const std::optional<Rows> rows = asRows(stores, kernel_.launch.at(ParallelType::TIDx));
    if (!rows || !isUniform(rows->start) || rows->length * rows->elementBytes() <= kMostDirectBytes) {
      return {};
    }
    const int64_t size = rows->length * rows->threads;
    if (kernel_.shared_bytes.highest() + size * rows->elementBytes() > kMostSharedBytes) {
      return {};
    }
    Buffer* tile = kernel_.addShared(nameFor(*rows, "tile"), stores.buffer->dtype, size);
    Buffer* own = kernel_.addLocal(nameFor(*rows, "row"), stores.buffer->dtype, rows->length);
    allocations.emplace_back(Allocate{own});
    for (const auto& [offset, copy] : stores.by_offset) {
      copy->target = {own, offset - stores.by_offset.begin()->first};
    }
    Block block = fillTile(*rows, own, tile);
    block.emplace_back(Barrier{});
    append(block, storeTile(*rows, tile));
    return block;
  }

  // Whether `index` is the same in all threads of a block, which it is if no variable but the block's number enters it.
  bool isUniform(const Index& index) const {
    bool is_uniform = true;
    forEachVariable(index, [&](const Index& variable) {
      is_uniform = is_uniform && variable == kernel_.launch.at(ParallelType::BIDx).variable;
    });
    return is_uniform;
  }

 private:
  std::string nameFor(const Rows& rows, const char* role) const {
    return fmt::format("{}_{}{}", rows.buffer->name, role, kernel_.buffers.size());
  }

  Block fillTile(const Rows& rows, Buffer* own, Buffer* tile) const {
    const int64_t width = std::gcd(rows.length, kMaxVectorBytes / rows.elementBytes());
    const Index step = context_.variable(rows.length / width);
    Block block;
    appendLoop(block, step, rows.length / width, ParallelType::Unroll,
               {transfer({own, step * width}, {tile, rows.thread * rows.length + step * width}, width, false)});
    return block;
  }

  // Neighbouring threads take neighbouring vectors.
  Block storeTile(const Rows& rows, Buffer* tile) const {
    const int64_t width = std::gcd(rows.alignedWidth(), rows.threads);
    const Index steps = ceilDiv(rows.length, width);
    Buffer* passing = kernel_.addLocal(nameFor(rows, "passing"), tile->dtype, steps * width);
    Block block{Allocate{passing}};
    for (const bool loads : {true, false}) {
      const Index step = context_.variable(steps);
      const Index place = (step * rows.threads + rows.thread) * width;
      const Element memory = loads ? Element{tile, place} : Element{rows.buffer, rows.start + place};
      Block tested;
      appendIf(tested, place < tile->size, {transfer({passing, step * width}, memory, width, loads)});
      appendLoop(block, step, steps, ParallelType::Unroll, std::move(tested));
    }
    return block;
  }

  Kernel& kernel_;
  IndexContext& context_;
};

}  // namespace

void stageShortRows(Kernel& kernel, IndexContext& context) {
  const LaunchDimension& threads = kernel.launch.at(ParallelType::TIDx);
  if (!threads.extent.isConstant() || kernel.threadsPerBlock() != threads.extent || threads.extent == 1) {
    return;
  }
  Stager stager(kernel, context);
  const auto stageIn = [&](Block& block) {
    return rewriteAccessGroups(block, [&](const AccessGroup& group, bool is_load, Block& allocations) {
      return is_load ? Block{} : stager.stage(group, allocations);
    });
  };
  // Staging needs a row from every thread. Stores under a predicate are staged in the blocks where all threads meet it,
  // and the last block, where only some do, keeps its direct stores.
  for (Statement& each : kernel.body) {
    const If* test = each.as<If>();
    const Index is_whole =
        test != nullptr ? holdsInAllLanes(test->predicate, threads.variable, threads.extent.constant()) : 0;
    if (is_whole.isConstant() || !stager.isUniform(is_whole)) {
      continue;
    }
    if (Block staged = test->body; stageIn(staged)) {
      each = If{is_whole, std::move(staged), {each}};
    }
  }
  stageIn(kernel.body);
}

}  // namespace tsfuser::lower
