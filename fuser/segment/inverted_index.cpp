#include "fuser/segment/inverted_index.h"

#include <algorithm>

#include "fuser/cost/cost_model.h"
#include "fuser/ir/index_sort.h"
#include "fuser/ir/reduction_identity.h"
#include "fuser/kernel_graph/graph_copier.h"

namespace tsfuser::segment {
namespace {

// A radix sort takes a pass for each byte of a key.
DataType keyType(const Index& key_count) {
  return holds(key_count <= std::numeric_limits<int32_t>::max()) ? DataType::Int32 : DataType::Int64;
}

// A nest that stores `value(graph, position)` at each position of `buffer`.
template <typename Value>
LoopNest filling(const GlobalBuffer* buffer, IndexContext& context, const Value& value) {
  LoopNest nest{{context, {buffer->elements}, 0}, buffer, false, false, {buffer->elements}};
  KernelGraph& graph = nest.graph;
  const Index position = graph.position(graph.all());
  graph.store({{buffer, position, 1}, false}, value(graph, position), graph.all());
  return nest;
}

BufferView whole(const GlobalBuffer* buffer) {
  return {buffer, {buffer->elements}, {1}};
}

// The checks of the scatter's nest, but for those that are made when its keys are stored.
KernelNodes checksBesideKey(const Scatter& scatter) {
  std::unordered_set<const KernelNode*> in_key;
  for (KernelNodes pending{scatter.key}; !pending.empty();) {
    const KernelNode* node = pending.back();
    pending.pop_back();
    if (in_key.insert(node).second) {
      pending.insert(pending.end(), node->operands.begin(), node->operands.end());
    }
  }
  const KernelNodes& roots = scatter.nest->graph.roots();
  KernelNodes checks;
  std::copy_if(roots.begin(), roots.end(), std::back_inserter(checks),
               [&](const KernelNode* root) { return root->is<node::Check>() && in_key.count(root) == 0; });
  return checks;
}

}  // namespace

bool InvertedIndex::canBeCounted(const Scatter& scatter) {
  return holds(allOf(
      {scatter.keyCount() <= cost::kMostCountedKeys, scatter.updateCount() <= std::numeric_limits<int32_t>::max()}));
}

InvertedIndex::InvertedIndex(const Scatter& scatter, bool stable, Buffers& buffers)
    : update_count_(scatter.updateCount()),
      key_count_(scatter.keyCount()),
      keys_(buffers.addScratch(keyType(key_count_), update_count_)),
      bounds_(!stable && canBeCounted(scatter) ? nullptr : buffers.addScratch(keys_->dtype, key_count_ + 1)),
      sorted_keys_(buffers.addScratch(keys_->dtype, update_count_)),
      order_(buffers.addScratch(DataType::Int64, update_count_)),
      starts_(buffers.addScratch(DataType::Int64, key_count_ + 1)) {}

LoopNests InvertedIndex::sortOperands(const Scatter& scatter) const {
  const KernelGraph& from = scatter.nest->graph;
  LoopNests nests;
  nests.push_back(filling(keys_, from.context(), [&](KernelGraph& graph, const Index& position) {
    const Indices coordinates = scatter.coordinates(position, Indices(from.axes().size(), 0));
    const KernelNode* key = GraphCopier(from, graph, coordinates).copy(scatter.key);
    return key->dtype == keys_->dtype ? key : graph.elementwise(Op::Cast, keys_->dtype, {key});
  }));
  if (bounds_ != nullptr) {
    nests.push_back(filling(bounds_, from.context(), [&](KernelGraph& graph, const Index& position) {
      return graph.indexValue(position, bounds_->dtype);
    }));
  }
  return nests;
}

LibraryUse InvertedIndex::sort() const {
  const std::vector results{whole(sorted_keys_), whole(order_), whole(starts_)};
  if (bounds_ == nullptr) {
    return {std::make_shared<IndexSort>(IndexSort::Method::Counting), {whole(keys_)}, results};
  }
  return {std::make_shared<IndexSort>(IndexSort::Method::Stable), {whole(keys_), whole(bounds_)}, results};
}

Index InvertedIndex::startOf(KernelGraph& graph, const Index& key) const {
  return graph.lookup(graph.load({starts_, key, 1}), update_count_ + 1);
}

InvertedIndex::Row InvertedIndex::wholeKey(KernelGraph& graph, const Index& key) const {
  const Index begin = startOf(graph, key);
  return {key, begin, graph.indexValue(startOf(graph, key + 1) - begin, DataType::Int64)};
}

// The first rows are the heads of the keys. A head ends with its key, or else at the second multiple of kChunk after
// its start. Then comes a row for the chunk at each such multiple, which is empty if it lies in a head. So a row needs
// only its own number to find its updates, and a key with few of them is not cut.
InvertedIndex::Row InvertedIndex::chunk(KernelGraph& graph, const Index& number) const {
  const Index is_head = number < key_count_;
  const auto choose = [&](const Index& in_head, const Index& otherwise) {
    return graph.select(is_head, graph.indexValue(in_head, DataType::Int64),
                        graph.indexValue(otherwise, DataType::Int64));
  };
  const Index multiple = (number - key_count_ + 1) * kChunk;
  const Index key_there = graph.lookup(graph.load({sorted_keys_, multiple, negation(is_head)}), key_count_);
  const Index key = graph.lookup(choose(number, key_there), key_count_);
  const Index start = startOf(graph, key);
  const Index end = startOf(graph, key + 1);
  const Index head_end = (start / kChunk + 2) * kChunk;
  const Index chunk_length = maxOf(minOf(end, multiple + kChunk) - maxOf(multiple, head_end), 0);
  return {key, graph.lookup(choose(start, minOf(multiple, update_count_)), update_count_ + 1),
          choose(minOf(end, head_end) - start, chunk_length)};
}

LoopNest InvertedIndex::sumRows(const Scatter& scatter, bool whole_keys) const {
  const KernelGraph& from = scatter.nest->graph;
  const Index rows = whole_keys ? key_count_ : key_count_ + (update_count_ - 1) / kChunk;
  const Index longest = whole_keys ? update_count_ : 2 * kChunk;
  const AxisSet row_axis = rows.highest() > 1 ? axisBit(0) : 0;
  Indices extents = from.extents(scatter.channels());
  extents.insert(extents.begin(), row_axis != 0 ? 1 : 0, rows);
  extents.push_back(longest);
  LoopNest nest = scatter.nest->withGraph({from.context(), extents, axisBit(extents.size() - 1)});
  KernelGraph& graph = nest.graph;

  const Row row = whole_keys ? wholeKey(graph, graph.position(row_axis)) : chunk(graph, graph.position(row_axis));
  const KernelNode* place = graph.raggedCoordinate(row.length, update_count_);
  const Index update = graph.lookup(graph.load({order_, row.begin + graph.lookup(place, longest), 1}), update_count_);
  const Indices channels = graph.variables(graph.kept() & ~row_axis);
  GraphCopier copier(from, graph, scatter.coordinates(update, channels));
  for (const KernelNode* check : checksBesideKey(scatter)) {
    copier.copy(check);
  }
  const KernelNode* value = copier.copy(scatter.value);
  if ((value->axes & graph.reduced()) == 0) {
    // A value that is the same for all updates, as in a count, is still added only as far as the row goes.
    const KernelNode* is_inside = graph.elementwise(Op::Less, DataType::Bool, {place, row.length});
    value = graph.elementwise(Op::Where, value->dtype, {is_inside, value, graph.constant(false, value->dtype)});
  }

  Indices variables = from.variables(scatter.channels());
  variables.insert(variables.end(), scatter.key_variables.begin(), scatter.key_variables.end());
  Indices values = unflattenPosition(row.key, scatter.keyExtents());
  values.insert(values.begin(), channels.begin(), channels.end());
  const Index address = IndexMap(variables, {{scatter.address}})(values).coordinates[0];
  graph.store({{nest.target, address, graph.lookup(row.length, longest + 1) > 0}, true},
              graph.reduce({Op::Add, reductionIdentity(Op::Add, value->dtype)}, value), graph.kept());
  return nest;
}

}  // namespace tsfuser::segment
