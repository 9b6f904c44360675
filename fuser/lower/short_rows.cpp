#include <fmt/format.h>

#include <numeric>

#include "fuser/index/lanes.h"
#include "fuser/lower/families.h"
#include "fuser/lower/passes.h"

namespace tsfuser::lower {
namespace {

using Kind = Statement::Kind;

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

std::optional<Rows> asRows(const Family& family, const LaunchDimension& threads) {
  const auto length = static_cast<int64_t>(family.members.size());
  const int64_t first = family.members.begin()->first;
  const Index start = family.base + first - threads.variable * length;
  if (family.members.rbegin()->first != first + length - 1) {
    return std::nullopt;
  }
  return Rows{family.buffer, start, length, threads.variable, threads.extent.constant()};
}

class Stager {
 public:
  Stager(Kernel& kernel, IndexContext& context) : kernel_(kernel), context_(context) {}

  Block stage(const Family& stores, Block& allocations) {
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
    allocations.push_back(statement(Kind::Allocate, {own}));
    for (const auto& [offset, copy] : stores.members) {
      copy->target = {own, offset - stores.members.begin()->first};
    }
    Block block = fillTile(*rows, own, tile);
    block.push_back(statement(Kind::Barrier));
    append(block, storeTile(*rows, tile));
    return block;
  }

  // Whether all threads of a block have the same value. A look-up is each thread's own.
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
    Block block{statement(Kind::Allocate, {passing})};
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
    return regroupFamilies(block, [&](const Family& family, bool is_load, Block& allocations) {
      return is_load ? Block{} : stager.stage(family, allocations);
    });
  };
  // The last block, in which only some threads pass a test, keeps the direct form.
  for (Statement& each : kernel.body) {
    const Index is_whole =
        each.kind == Kind::If ? holdsInAllLanes(each.value, threads.variable, threads.extent.constant()) : 0;
    if (is_whole.isConstant() || !stager.isUniform(is_whole)) {
      continue;
    }
    if (Block staged = each.body; stageIn(staged)) {
      Block choice;
      appendIf(choice, is_whole, std::move(staged));
      choice[0].otherwise.push_back(std::move(each));
      each = std::move(choice[0]);
    }
  }
  stageIn(kernel.body);
}

}  // namespace tsfuser::lower
