#include "fuser/segment/scatter_inversion.h"

#include <algorithm>

#include "fuser/kernel_graph/graph_copier.h"
#include "fuser/segment/inversion_cost.h"
#include "fuser/segment/inverted_index.h"

namespace tsfuser::segment {
namespace {

bool mustAddInOrder(const LoopNest& nest, const CompileOptions& options) {
  return options.deterministic && nest.is_atomic && isFloating(nest.target->dtype);
}

KernelNodes storesOf(const LoopNest& nest) {
  KernelNodes stores;
  std::copy_if(nest.graph.roots().begin(), nest.graph.roots().end(), std::back_inserter(stores),
               std::mem_fn(&KernelNode::writesMemory));
  return stores;
}

// A nest over the axes of `nest`, with its checks and with the stores that `add` makes by means of a copier.
LoopNest withOtherStores(const LoopNest& nest, const std::function<void(GraphCopier&, KernelGraph&)>& add) {
  const KernelGraph& from = nest.graph;
  LoopNest result = nest.withGraph({from.context(), from.extents(from.all()), from.reduced()});
  GraphCopier copier(from, result.graph, result.graph.variables(from.all()));
  for (const KernelNode* root : from.roots()) {
    if (!root->writesMemory()) {
      copier.copy(root);
    }
  }
  add(copier, result.graph);
  return result;
}

// Ragged rows cannot hold other reductions. So this appends nests that store what `nest` gets from its own, and then
// one that scatters those values.
void separateReductions(const LoopNest& nest, Buffers& buffers, LoopNests& result) {
  const KernelGraph& from = nest.graph;
  const AxisSet axes = nest.storeAxes();
  LoopNest scattering = nest.withGraph({from.context(), from.extents(axes), 0});
  scattering.stores_rows = false;
  KernelGraph& graph = scattering.graph;
  Indices coordinates;
  auto next = graph.axes().begin();
  for (size_t k = 0; k < from.axes().size(); ++k) {
    coordinates.push_back((axes & axisBit(k)) == 0 ? 0 : next++->variable);
  }
  GraphCopier copier(from, graph, coordinates);
  for (const KernelNode* store : storesOf(nest)) {
    for (const KernelNode* operand : store->operands) {
      if (operand->stage == 0 && operand != store->operands[0]) {
        continue;
      }
      const GlobalBuffer* buffer = buffers.addScratch(operand->dtype, from.count(axes));
      LoopNest& storing = result.emplace_back(withOtherStores(nest, [&](GraphCopier& values, KernelGraph& into) {
        into.store({{buffer, into.position(axes), 1}, false}, values.copy(operand), axes);
      }));
      storing.target = buffer;
      storing.is_atomic = false;
      copier.replace(operand, graph.load({buffer, graph.position(graph.all()), 1}));
    }
    copier.copyRoot(store, graph.all());
  }
  result.push_back(std::move(scattering));
}

// Finds the scatters that have the same keys. In one graph, equal values are one node.
class KeyClasses {
 public:
  size_t classOf(const Scatter& scatter) {
    const KernelGraph& from = scatter.nest->graph;
    const Index updates = scatter.updateCount();
    KernelGraph& graph = graphs_.try_emplace(updates, from.context(), Indices{updates}, 0).first->second;
    const Indices coordinates = scatter.coordinates(graph.position(graph.all()), Indices(from.axes().size(), 0));
    const std::pair keys(GraphCopier(from, graph, coordinates).copy(scatter.key), scatter.keyCount());
    const size_t number = std::find(classes_.begin(), classes_.end(), keys) - classes_.begin();
    if (number == classes_.size()) {
      classes_.push_back(keys);
    }
    return number;
  }

 private:
  std::unordered_map<Index, KernelGraph> graphs_;  // by the number of updates
  std::vector<std::pair<const KernelNode*, Index>> classes_;
};

// Puts each sort right after the last library step that its keys need.
class SortPlacer {
 public:
  explicit SortPlacer(const std::vector<LibraryUse>& uses) {
    for (size_t k = 0; k < uses.size(); ++k) {
      add(uses[k], k + 1);
    }
  }

  // Nests are to be noted in order.
  void note(const LoopNest& nest) {
    for (const GlobalBuffer* buffer : nest.graph.loadedBuffers()) {
      const size_t needed = buffer->isInput() ? 0 : steps_before_[buffer];
      steps_before_[nest.target] = std::max(steps_before_[nest.target], needed);
    }
  }

  void addSort(const LibraryUse& sort) { add(sort, steps_before_[sort.operands[0].buffer]); }

  std::vector<LibraryUse> uses() const {
    std::vector<LibraryUse> result;
    for (const auto& [rank, use] : uses_) {
      result.push_back(use);
    }
    return result;
  }

 private:
  void add(const LibraryUse& use, size_t rank) {
    uses_.emplace(rank, use);
    for (const BufferView& result : use.results) {
      steps_before_[result.buffer] = rank;
    }
  }

  // How many of the Fusion's own library steps must run before a buffer is complete.
  std::unordered_map<const GlobalBuffer*, size_t> steps_before_;
  std::multimap<size_t, LibraryUse> uses_;
};

class Inverter {
 public:
  Inverter(Materialization& materialization, Buffers& buffers, const CompileOptions& options)
      : materialization_(materialization), buffers_(buffers), options_(options), sorts_(materialization.library_uses) {}

  LoopNests run(LoopNests nests) {
    choose(nests);
    for (LoopNest& nest : nests) {
      rewrite(nest);
    }
    materialization_.library_uses = sorts_.uses();
    return std::move(result_);
  }

 private:
  void choose(LoopNests& nests) {
    KeyClasses classes;
    std::map<size_t, Scatters> optional;  // by the class of their keys
    for (LoopNest& nest : nests) {
      nest.adds_in_order = mustAddInOrder(nest, options_);
      for (const KernelNode* store : nest.is_atomic && !nest.reduces() ? storesOf(nest) : KernelNodes{}) {
        const std::optional<Scatter> found =
            nest.adds_in_order ? asDisjointScatter(nest, *store) : asRowScatter(nest, *store);
        if (!found || found->edges == 0) {
          continue;
        }
        const Scatter& scatter = scatters_.emplace_back(*found);
        if (const size_t keys = classes.classOf(scatter); nest.adds_in_order) {
          inverted_[store] = {&scatter, keys};
        } else {
          optional[keys].push_back(&scatter);
        }
      }
    }
    for (const auto& [keys, scatters] : optional) {
      for (const Scatter* scatter : worthInverting(scatters, nests, options_.device)) {
        inverted_[scatter->store] = {scatter, keys};
      }
    }
  }

  void rewrite(LoopNest& nest) {
    const KernelNodes stores = storesOf(nest);
    if (!nest.adds_in_order &&
        std::none_of(stores.begin(), stores.end(), [&](const KernelNode* x) { return inverted_.count(x) != 0; })) {
      return append(std::move(nest));
    }
    // Each store gets a nest of its own, and placement joins those that may share a kernel.
    for (const KernelNode* store : stores) {
      if (const auto found = inverted_.find(store); found != inverted_.end()) {
        const auto& [scatter, keys] = found->second;
        append(indexFor(*scatter, keys).sumRows(*scatter, nest.adds_in_order));
      } else {
        append(
            withOtherStores(nest, [&](GraphCopier& copier, KernelGraph& into) { copier.copyRoot(store, into.all()); }));
      }
    }
  }

  const InvertedIndex& indexFor(const Scatter& scatter, size_t keys) {
    const auto [entry, is_new] = indices_.try_emplace(keys, scatter, options_.deterministic, buffers_);
    const InvertedIndex& index = entry->second;
    if (is_new) {
      for (LoopNest& operand : index.sortOperands(scatter)) {
        append(std::move(operand));
      }
      const LibraryUse sort = index.sort();
      sorts_.addSort(sort);
      for (const BufferView& result : sort.results) {
        materialization_.reasons[result.buffer] = "it is the sorted index of a scatter";
      }
    }
    return index;
  }

  void append(LoopNest nest) { sorts_.note(result_.emplace_back(std::move(nest))); }

  Materialization& materialization_;
  Buffers& buffers_;
  const CompileOptions& options_;
  SortPlacer sorts_;
  std::deque<Scatter> scatters_;
  // For each store that is to be inverted, its scatter and the class of its keys.
  std::unordered_map<const KernelNode*, std::pair<const Scatter*, size_t>> inverted_;
  std::map<size_t, InvertedIndex> indices_;  // by the class of their keys
  LoopNests result_;
};

}  // namespace

LoopNests invertScatters(LoopNests nests, Materialization& materialization, Buffers& buffers,
                         const CompileOptions& options) {
  LoopNests separated;
  for (LoopNest& nest : nests) {
    if (!nest.reduces() || !mustAddInOrder(nest, options)) {
      separated.push_back(std::move(nest));
      continue;
    }
    const size_t first = separated.size();
    separateReductions(nest, buffers, separated);
    for (size_t k = first; k + 1 < separated.size(); ++k) {
      materialization.reasons[separated[k].target] = "a deterministic scatter takes its values in another order";
    }
  }
  return Inverter(materialization, buffers, options).run(std::move(separated));
}

}  // namespace tsfuser::segment
