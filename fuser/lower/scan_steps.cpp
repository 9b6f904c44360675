#include "fuser/lower/scan_steps.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "fuser/device_properties.h"
#include "fuser/ops/scans.h"

namespace tsfuser::lower {
namespace {

std::vector<Element> at(const std::vector<Buffer*>& parts, const Index& index) {
  std::vector<Element> elements;
  elements.reserve(parts.size());
  for (Buffer* part : parts) {
    elements.push_back({part, index});
  }
  return elements;
}

void assign(Block& block, const std::vector<Element>& target, const std::vector<Element>& source) {
  for (size_t k = 0; k < target.size(); ++k) {
    block.emplace_back(Assign{target[k], {source[k]}});
  }
}

}  // namespace

bool stepsAt(const TensorView& tensor, int depth) {
  return generatedScan(tensor) != nullptr && tensor.computeAtPosition() == depth + 1;
}

bool walksBackwards(const Tensors& members, int depth) {
  return std::any_of(members.begin(), members.end(), [&](const TensorView* member) {
    return stepsAt(*member, depth) && generatedScan(*member)->is_reversed;
  });
}

ScanSteps::ScanSteps(const TensorView& tensor, const LoopMap& map, const BufferMap& buffers, Kernel& kernel)
    : tensor_(tensor), map_(map), buffers_(buffers), kernel_(kernel) {
  const int inside = tensor.computeAtPosition();
  const auto extentOf = [&](int k) { return k < tensor.nDims() ? map.extent(tensor.axis(k)).constant() : 1; };
  tiles_ = extentOf(inside);
  run_ = extentOf(inside + 1);
  rows_ = extentOf(inside + 2);
  const int64_t threads = extentOf(inside - 2);
  const bool is_inner = map.parallelType(tensor.axis(inside - 2)) == ParallelType::TIDx;
  lanes_ = is_inner && kernel.threadsPerBlock() % kWarpSize == 0 ? std::min(threads, kWarpSize) : 1;
  peers_ = threads / lanes_;
  thread_ = kernel.launch.at(is_inner ? ParallelType::TIDx : ParallelType::TIDy).variable;
  across_rows_ = kernel.launch.at(is_inner ? ParallelType::TIDy : ParallelType::TIDx);
}

Buffer* ScanSteps::declare(Block& block, const char* role, DataType dtype, int64_t size) {
  Buffer* buffer = kernel_.addLocal(fmt::format("{}_{}{}", tensor_.name(), role, names_++), dtype, size);
  block.emplace_back(Allocate{buffer});
  return buffer;
}

ScanSteps::Totals ScanSteps::declareTotals(Block& block, const char* role, int64_t size) {
  Totals totals(tensor_.definition()->operands.size());
  std::generate(totals.begin(), totals.end(), [&] { return declare(block, role, tensor_.dtype(), size); });
  return totals;
}

void ScanSteps::repeat(Block& block, int64_t extent, const Body& body) const {
  const Index variable = tensor_.fusion()->indices().variable(extent);
  Block inside;
  body(inside, generatedScan(tensor_)->is_reversed ? extent - 1 - variable : variable);
  appendLoop(block, variable, extent, ParallelType::Unroll, std::move(inside));
}

ScanSteps::Total ScanSteps::identity() const {
  const Element zero = literal(false, tensor_.dtype());
  const Element one = literal(true, tensor_.dtype());
  switch (generatedScan(tensor_)->kind) {
    case ScanKind::Sum:
      return {zero};
    case ScanKind::Product:
      return {one};
    case ScanKind::LogSumExp:
      return {literal(-std::numeric_limits<double>::infinity(), tensor_.dtype())};
    case ScanKind::Recurrence:
      break;
  }
  return {one, zero};
}

void ScanSteps::combine(Block& block, const Total& target, const Total& earlier, const Total& later) {
  const ScanKind kind = generatedScan(tensor_)->kind;
  const std::vector<Element> both{earlier[0], later[0]};
  if (kind == ScanKind::Recurrence) {
    block.emplace_back(Assign{target[1], {later[0], earlier[1], later[1]}, Op::Fma});
  }
  if (kind != ScanKind::LogSumExp) {
    block.emplace_back(Assign{target[0], both, kind == ScanKind::Sum ? Op::Add : Op::Mul});
    return;
  }
  // Equal infinities have no difference, so equal values are given a gap of 0.
  const Element high{declare(block, "high", tensor_.dtype(), 1)};
  const Element gap{declare(block, "gap", tensor_.dtype(), 1)};
  const Element is_equal{declare(block, "equal", DataType::Bool, 1)};
  append(block,
         {Assign{high, both, Op::Max}, Assign{gap, both, Op::Min}, Assign{is_equal, both, Op::Equal},
          Assign{gap, {gap, high}, Op::Sub}, Assign{gap, {is_equal, literal(false, tensor_.dtype()), gap}, Op::Where},
          Assign{gap, {gap}, Op::Exp}, Assign{gap, {gap}, Op::Log1p}, Assign{target[0], {high, gap}, Op::Add}});
}

void ScanSteps::walkRun(Block& block, const Total& total, const Index& tile, const Index& row, bool keeps_prefixes) {
  repeat(block, run_, [&](Block& body, const Index& place) {
    Indices values = outer_;
    values.insert(values.end(), {tile, place, row});
    values.resize(tensor_.nDims());
    const Position position(map_, tensor_, std::move(values));
    Total element;
    for (const TensorView* operand : tensor_.definition()->operands) {
      element.push_back(buffers_.read(*operand, position));
    }
    Block combining;
    combine(combining, total, total, element);
    // What lies past the end of a row reaches no result, unless the scan starts there.
    const auto varies = [&](const IterDomain* axis) { return map_.varies(axis); };
    appendIf(body, generatedScan(tensor_)->is_reversed ? position.inRange(varies) : 1, std::move(combining));
    if (keeps_prefixes) {
      body.emplace_back(Assign{buffers_.written(position), {total.back()}});
    }
  });
}

// In each round a lane trades totals with the other half of a stretch that is twice as long.
void ScanSteps::scanLanes(Block& block, const Total& total, const Total& before) {
  const Scan& function = *generatedScan(tensor_);
  const Total other = at(declareTotals(block, "other", 1), 0);
  for (int64_t bit = 1; bit < lanes_; bit *= 2) {
    assign(block, other, total);
    for (const Element& part : other) {
      block.emplace_back(Shuffle{part, Op::Copy, bit, 2 * bit});
    }
    const Index is_lower = thread_ / bit % 2 < 1;
    const Index is_later = function.is_reversed ? is_lower : negation(is_lower);
    Block later;
    Block earlier;
    combine(later, before, other, before);
    if (function.kind == ScanKind::Recurrence) {  // the other kinds commute
      combine(later, total, other, total);
      combine(earlier, total, total, other);
    } else {
      combine(block, total, total, other);
    }
    appendIf(block, is_later, std::move(later));
    appendIf(block, negation(is_later), std::move(earlier));
  }
}

Index ScanSteps::sharedSlot(const Index& run, const Index& peer) const {
  return (run * peers_ + peer) * across_rows_.extent + across_rows_.variable;
}

ScanSteps::Totals ScanSteps::publish(Block& block, const Totals& totals) {
  const int64_t runs = tiles_ * rows_;
  Totals shared;
  for (const Buffer* part : totals) {
    shared.push_back(kernel_.addShared(part->name + "_warps", part->dtype, runs * peers_ * across_rows_.extent));
  }
  Block stores;
  repeat(stores, runs, [&](Block& body, const Index& run) {
    assign(body, at(shared, sharedSlot(run, thread_ / lanes_)), at(totals, run));
  });
  appendIf(block, thread_ % lanes_ < 1, std::move(stores));
  // The barrier is placed here so that the pass does not put it inside the loop that follows.
  block.emplace_back(Barrier{});
  return shared;
}

void ScanSteps::start(Block& block) {
  carry_ = declareTotals(block, "carry", rows_);
  repeat(block, rows_, [&](Block& body, const Index& row) { assign(body, at(carry_, row), identity()); });
}

// Each thread totals its runs, learns what comes before each of them, and walks them again from there.
Block ScanSteps::step(const Indices& outer) {
  outer_ = outer;
  Block block;
  const auto forEachRun = [&](const std::function<void(Block&, const Index&, const Index&)>& write) {
    repeat(block, tiles_, [&](Block& rows, const Index& tile) {
      repeat(rows, rows_, [&](Block& body, const Index& row) { write(body, tile, row); });
    });
  };
  if (lanes_ * peers_ == 1) {
    forEachRun([&](Block& body, const Index& tile, const Index& row) {
      walkRun(body, at(carry_, row), tile, row, /*keeps_prefixes=*/true);
    });
    return block;
  }

  const Totals totals = declareTotals(block, "total", tiles_ * rows_);
  const Totals before = lanes_ > 1 ? declareTotals(block, "before", tiles_ * rows_) : Totals{};
  forEachRun([&](Block& body, const Index& tile, const Index& row) {
    const Index run = tile * rows_ + row;
    assign(body, at(totals, run), identity());
    walkRun(body, at(totals, run), tile, row, /*keeps_prefixes=*/false);
    if (lanes_ > 1) {
      assign(body, at(before, run), identity());
      scanLanes(body, at(totals, run), at(before, run));
    }
  });
  const Totals shared = peers_ > 1 ? publish(block, totals) : Totals{};
  forEachRun([&](Block& body, const Index& tile, const Index& row) {
    const Index run = tile * rows_ + row;
    const Total carry = at(carry_, row);
    const Total prefix = at(declareTotals(body, "prefix", 1), 0);
    assign(body, prefix, carry);
    repeat(body, peers_, [&](Block& turn, const Index& peer) {
      Block own;
      assign(own, prefix, carry);
      appendIf(turn, peers_ > 1 ? equal(peer, thread_ / lanes_) : 0, std::move(own));
      combine(turn, carry, carry, peers_ > 1 ? at(shared, sharedSlot(run, peer)) : at(totals, run));
    });
    if (lanes_ > 1) {
      combine(body, prefix, prefix, at(before, run));
    }
    walkRun(body, prefix, tile, row, /*keeps_prefixes=*/true);
  });
  return block;
}

}  // namespace tsfuser::lower
