#include "fuser/lower/all_reduce.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "fuser/ir/reduction_identity.h"

namespace tsfuser::lower {
namespace {

constexpr int64_t kMostUnrolledPlaces = 32;
constexpr int64_t kMostLoadsInBatch = 16;
constexpr int64_t kBytesInFlight = 192;
constexpr int64_t kRegisterBytes = 4;
constexpr int64_t kLeastSentBytes = 4;

Buffer* addParameter(Kernel& kernel, std::string name, DataType dtype, Parameter parameter) {
  Buffer* buffer = kernel.addLocal(std::move(name), dtype, 1);
  buffer->memory = MemoryType::Global;
  buffer->parameter = parameter;
  buffer->is_written = true;
  return buffer;
}

}  // namespace

void AllReducer::FlatIndex::extend(const Index& inner, const Index& extent) {
  index = index * extent + inner;
  count = count * extent;
}

AllReducer::AllReducer(Kernel& kernel, IndexContext& context, const ParallelTypes& across_blocks,
                       const DeviceProperties& device)
    : kernel_(kernel), context_(context) {
  std::array<Index, 3> cluster{1, 1, 1};
  for (size_t k = 0; k < cluster.size(); ++k) {
    cluster[k] = across_blocks.count(kBlockTypes[k]) == 0 ? 1 : kernel.launch.at(kBlockTypes[k]).extent;
  }
  const Index size = product({cluster.begin(), cluster.end()});
  has_cluster_ = size.isConstant() && size != 1 && size.constant() <= device.max_cluster_size;
  if (has_cluster_) {
    kernel.cluster = cluster;
  }
}

std::string AllReducer::freshName(const Buffer& buffer, const char* role) {
  return fmt::format("{}_{}{}", buffer.name.substr(0, buffer.name.find('_')), role, names_++);
}

AllReducer::Threads AllReducer::threadsAcross(const ParallelTypes& across) const {
  Threads threads;
  for (auto type = kThreadTypes.rbegin(); type != kThreadTypes.rend(); ++type) {
    const LaunchDimension& dimension = kernel_.launch.at(*type);
    (across.count(*type) != 0 ? threads.peer : threads.group).extend(dimension.variable, dimension.extent);
  }
  return threads;
}

void AllReducer::forEachElement(Block& block, const Partials& partials,
                                const std::function<Block(const Index&)>& make) {
  const Index element = context_.variable(partials.buffer->size);
  appendLoop(block, element, partials.buffer->size, ParallelType::Unroll, make(element));
}

void AllReducer::gather(Block& block, const std::vector<Partials>& partials, const Index& count, const Source& source,
                        const std::function<Index(const Index&)>& is_there) {
  const auto identityOf = [](const Partials& each) {
    return literal(reductionIdentity(each.op, each.buffer->dtype), each.buffer->dtype);
  };
  int64_t bytes = 0;
  for (const Partials& each : partials) {
    forEachElement(block, each, [&](const Index& k) { return Block{Assign{{each.buffer, k}, {identityOf(each)}}}; });
    bytes += each.buffer->size.constant() * std::max(sizeOf(each.buffer->dtype), kRegisterBytes);
  }
  // Many values are read in batches, so that the loads of a batch are in flight together.
  const bool is_short = count.highest() <= kMostUnrolledPlaces && count.isConstant();
  const Index batch = is_short ? count : std::clamp<int64_t>(kBytesInFlight / bytes, 1, kMostLoadsInBatch);
  const Index round = context_.variable(ceilDiv(count, batch));
  const Index step = context_.variable(batch);
  const Index place = round * batch + step;
  const Index exists = is_there ? is_there(place) : place < count;
  Block all;
  for (size_t n = 0; n < partials.size(); ++n) {
    Buffer* buffer = partials[n].buffer;
    forEachElement(all, partials[n], [&](const Index& k) {
      // The value goes into a register first. An op's CUDA text may name an operand twice, and the CUDA compiler would
      // not merge two coherent loads.
      const Element loaded{kernel_.addLocal(freshName(*buffer, "next"), buffer->dtype, 1)};
      Block body{Allocate{loaded.buffer}};
      if (exists != 1) {
        body.emplace_back(Assign{loaded, {identityOf(partials[n])}});
      }
      appendIf(body, exists, {Assign{loaded, {source(n, place, k)}}});
      body.emplace_back(Assign{{buffer, k}, {Element{buffer, k}, loaded}, partials[n].op});
      return body;
    });
  }
  Block steps;
  appendLoop(steps, step, batch, ParallelType::Unroll, std::move(all));
  appendLoop(block, round, ceilDiv(count, batch), ParallelType::Serial, std::move(steps));
}

AllReducer::Warps AllReducer::combineInWarps(Block& block, const std::vector<Partials>& partials,
                                             const ParallelTypes& across) {
  // Threads in one warp combine by shuffles first. Along each dimension of the block, `digit` is how many consecutive
  // threads are sure to share a warp, and `lanes` is how far apart their lanes are. What is left to combine after that
  // goes through shared memory.
  const Index threads = kernel_.threadsPerBlock();
  int64_t lanes = threads.isConstant() && threads.constant() % kWarpSize == 0 ? 1 : kWarpSize;
  Warps rest;
  for (const ParallelType type : kThreadTypes) {
    const auto [extent, variable] = kernel_.launch.at(type);
    const int64_t digit = lanes < kWarpSize ? std::gcd(extent.constant(), kWarpSize / lanes) : 1;
    if (across.count(type) == 0) {
      rest.group = {variable * rest.group.count + rest.group.index, rest.group.count * extent};
    } else {
      for (const Partials& each : digit > 1 ? partials : std::vector<Partials>{}) {
        forEachElement(block, each, [&](const Index& k) {
          return Block{Shuffle{{each.buffer, k}, each.op, lanes, lanes * digit}};
        });
      }
      rest.peer.extend(variable / digit, extent / digit);
      rest.is_leader = allOf({rest.is_leader, variable % digit < 1});
    }
    lanes = extent == digit ? lanes * digit : kWarpSize;
  }
  return rest;
}

void AllReducer::exchange(Block& block, const std::vector<Partials>& from, const Warps& writers,
                          const std::vector<Partials>& to, const FlatIndex& readers, const Index& is_reader) {
  const auto slot = [](const Buffer& buffer, const Index& peer, const Index& k, const FlatIndex& group) {
    return (peer * buffer.size + k) * group.count + group.index;
  };
  std::vector<Buffer*> exchanges;
  Block publish;
  for (const Partials& each : from) {
    const Buffer& buffer = *each.buffer;
    exchanges.push_back(kernel_.addShared(freshName(buffer, "warps"), buffer.dtype,
                                          buffer.size * writers.peer.count * writers.group.count));
    forEachElement(publish, each, [&](const Index& k) {
      return Block{
          Assign{{exchanges.back(), slot(buffer, writers.peer.index, k, writers.group)}, {Element{each.buffer, k}}}};
    });
  }
  appendIf(block, writers.is_leader, std::move(publish));
  // The barrier is placed here so that the pass does not put it inside the loop that follows.
  block.emplace_back(Barrier{});
  Block read;
  gather(read, to, writers.peer.count, [&](size_t n, const Index& peer, const Index& k) {
    return Element{exchanges[n], slot(*to[n].buffer, peer, k, readers)};
  });
  appendIf(block, is_reader, std::move(read));
}

void AllReducer::combineInBlock(Block& block, const std::vector<Partials>& partials, const Warps& warps) {
  if (warps.peer.count != 1) {
    exchange(block, partials, warps, partials, warps.group);
  }
}

// Each block sends its results to all its peers, itself included.
void AllReducer::combineInCluster(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across,
                                  const Threads& threads, const Index& iteration) {
  Indices extents;
  Indices peers;
  FlatIndex own;
  for (size_t k = kBlockTypes.size(); k-- > 0;) {
    extents.push_back(kernel_.cluster[k]);
    peers.push_back(across.count(kBlockTypes[k]) == 0 ? 1 : kernel_.cluster[k]);
    own.extend(peers.back() == 1 ? 0 : kernel_.launch.at(kBlockTypes[k]).variable, peers.back());
  }
  const Index rounds = ceilDiv(own.count, threads.peer.count);
  const Index round = context_.variable(rounds);
  const Index receiver = round * threads.peer.count + threads.peer.index;
  Indices place = unflattenPosition(receiver, peers);
  for (size_t k = 0; k < place.size(); ++k) {
    if (peers[k] != extents[k]) {
      place[k] = kernel_.launch.at(kBlockTypes[place.size() - 1 - k]).variable;
    }
  }
  const auto slot = [&](const Buffer& buffer, const Index& peer, const Index& k) {
    const int64_t room = std::max<int64_t>(kLeastSentBytes / sizeOf(buffer.dtype), 1);
    return ((k * own.count + peer) * threads.group.count + threads.group.index) * room;
  };

  Buffer* mailbox = kernel_.addShared(freshName(*partials[0].buffer, "mailbox"), DataType::Int64, 1);
  mailboxes_.push_back(mailbox);
  Receive receive{mailbox, 0, iteration};
  std::vector<Buffer*> exchanges;
  Block sends;
  for (const Partials& each : partials) {
    const Buffer& buffer = *each.buffer;
    const Index bytes = buffer.size * own.count * threads.group.count * std::max(sizeOf(buffer.dtype), kLeastSentBytes);
    receive.bytes = receive.bytes + bytes;
    exchanges.push_back(kernel_.addShared(freshName(buffer, "blocks"), buffer.dtype, bytes / sizeOf(buffer.dtype)));
    forEachElement(sends, each, [&](const Index& k) {
      return Block{Send{{exchanges.back(), slot(buffer, own.index, k)},
                        {each.buffer, k},
                        flattenCoordinates(place, extents),
                        mailbox}};
    });
  }
  Block tested;
  appendIf(tested, receiver < own.count, std::move(sends));
  appendLoop(block, round, rounds, ParallelType::Serial, std::move(tested));
  block.emplace_back(receive);
  gather(block, partials, own.count, [&](size_t n, const Index& peer, const Index& k) {
    return Element{exchanges[n], slot(*exchanges[n], peer, k)};
  });
}

Index AllReducer::combineInGrid(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across,
                                const Threads& threads, FlatIndex segment, const std::function<void(Block&)>& then) {
  FlatIndex part;
  for (const ParallelType type : kBlockTypes) {
    const LaunchDimension& dimension = kernel_.launch.at(type);
    (across.count(type) != 0 ? part : segment).extend(dimension.variable, dimension.extent);
  }
  const auto slot = [&](const Partials& each, const Index& of, const Index& k) {
    return ((segment.index * part.count + of) * each.buffer->size + k) * threads.group.count + threads.group.index;
  };

  std::vector<Buffer*> exchanges;
  Block publish;
  for (const Partials& each : partials) {
    const Buffer& buffer = *each.buffer;
    const Parameter scratch{Parameter::Kind::Scratch, static_cast<int>(kernel_.scratch_bytes.size()), 0};
    kernel_.scratch_bytes.push_back(segment.count * part.count * buffer.size * threads.group.count *
                                    sizeOf(buffer.dtype));
    exchanges.push_back(addParameter(kernel_, freshName(buffer, "blocks"), buffer.dtype, scratch));
    forEachElement(publish, each, [&](const Index& k) {
      return Block{Assign{{exchanges.back(), slot(each, part.index, k)}, {Element{each.buffer, k}}}};
    });
  }
  appendIf(block, threads.peer.index < 1, std::move(publish));

  if (tickets_ == nullptr) {
    tickets_ = addParameter(kernel_, "tickets", DataType::Int32, {Parameter::Kind::Tickets, 0, 0});
  }
  Buffer* flag = kernel_.addShared(freshName(*partials[0].buffer, "last"), DataType::Int32, 1);
  const Element counter{tickets_, tickets_->parameter.value + segment.index};
  tickets_->parameter.value = tickets_->parameter.value + segment.count;
  const Index is_last = context_.variable(2);
  block.emplace_back(Ticket{is_last, counter, part.count, flag});

  Block last;
  const auto partAt = [&](const Index& round) { return round * threads.peer.count + threads.peer.index; };
  gather(
      last, partials, ceilDiv(part.count, threads.peer.count),
      [&](size_t n, const Index& round, const Index& k) {
        return Element{exchanges[n], slot(partials[n], partAt(round), k), Element::Access::Coherent};
      },
      [&](const Index& round) { return partAt(round) < part.count; });
  then(last);
  appendIf(block, is_last, std::move(last));
  return is_last;
}

Index AllReducer::combine(Block& block, const std::vector<Partials>& partials, const ParallelTypes& across,
                          const Index& iteration, const Index& iterations) {
  const Warps warps = combineInWarps(block, partials, across);
  const bool crosses_blocks = std::any_of(across.begin(), across.end(), isBlockParallel);
  Index is_last = 1;
  if (isWorthSpreading(partials, across, warps)) {
    is_last = combineSpread(block, partials, across, warps, {iteration, iterations});
  } else {
    combineInBlock(block, partials, warps);
    if (crosses_blocks && has_cluster_) {
      combineInCluster(block, partials, across, threadsAcross(across), iteration);
    } else if (crosses_blocks) {
      is_last =
          combineInGrid(block, partials, across, threadsAcross(across), {iteration, iterations},
                        [&](Block& last) { combineInBlock(last, partials, combineInWarps(last, partials, across)); });
    }
  }
  if (crosses_blocks && has_cluster_ && iterations != 1) {  // the next results must not overtake the reads of these
    block.emplace_back(ClusterBarrier{});
  }
  return is_last;
}

void AllReducer::finish(Block& block) const {
  if (mailboxes_.empty()) {
    return;
  }
  // No block may send before all mailboxes are open. The wait goes just before the first send, so it seldom takes time.
  const auto sends = [](const Statement& outer) {
    bool found = false;
    forEachStatement({outer}, [&](const Statement& each) { found = found || each.is<Send>(); });
    return found;
  };
  block.insert(std::find_if(block.begin(), block.end(), sends), ClusterWait{});
  Block opening;
  for (Buffer* mailbox : mailboxes_) {
    opening.emplace_back(OpenMailbox{mailbox});
  }
  Block start;
  appendIf(start, threadsAcross({}).group.index < 1, std::move(opening));
  start.emplace_back(ClusterArrive{});
  block.insert(block.begin(), start.begin(), start.end());
}

}  // namespace tsfuser::lower
