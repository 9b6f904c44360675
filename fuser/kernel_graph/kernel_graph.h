#pragma once

#include <deque>
#include <unordered_set>

#include "fuser/kernel_graph/node.h"

namespace tsfuser {

// The compiler's middle IR: what one kernel computes at one point of its iteration space. Its nodes are scalars, and
// every view has become part of the address of a load or a store. The segmenter makes these graphs, and the schedulers
// weigh them and turn them into scheduled Fusions.
//
// The functions that make nodes fold constants, and give the same node for the same value.
class KernelGraph : public IterationSpace {
 public:
  // How column stores divide the rows. The rows with the same coordinates along the `batch` axes fall into `parts`
  // parts, and the buffer holds one result for each batch, part and point of a row, in that order.
  struct ColumnParts {
    AxisSet batch = 0;
    int64_t parts = 0;  // 0 if the graph has no column stores
  };

  using IterationSpace::IterationSpace;
  KernelGraph(KernelGraph&&) = default;
  KernelGraph& operator=(KernelGraph&&) = default;

  const KernelNode* constant(const Number& number, DataType dtype);
  const KernelNode* indexValue(const Index& index, DataType dtype);
  const KernelNode* elementwise(Op op, DataType dtype, KernelNodes operands, bool approximate = false);
  const KernelNode* select(const Index& condition, const KernelNode* value, const KernelNode* otherwise);
  // `value` where `condition` holds, and 0 elsewhere.
  const KernelNode* zeroUnless(const Index& condition, const KernelNode* value);
  // It is the Scalar node if the buffer is passed by value.
  const KernelNode* load(const node::Access& access);
  const KernelNode* reduce(const node::Reduce& reduce, const KernelNode* operand);
  const KernelNode* scan(const node::Scan& scan, KernelNodes operands);
  const KernelNode* raggedCoordinate(const KernelNode* length, const Index& total_length);
  // The variable that stands in indices for `value`, which has been checked to be below `extent`.
  Index lookup(const KernelNode* value, const Index& extent);

  // These make roots. All other nodes are computed only as far as a root needs them.
  const KernelNode* check(const node::Check& check, const KernelNode* operand);
  void store(const node::Store& store, const KernelNode* value, AxisSet axes);
  void storeColumns(const node::ColumnStore& store, const KernelNode* value);

  const KernelNodes& roots() const { return roots_; }
  void setRoots(KernelNodes roots) { roots_ = std::move(roots); }
  bool writesMemory() const;
  // Removes each store to `buffer`, and calls `replace` with it to make others.
  void rewriteStores(const GlobalBuffer* buffer, const std::function<void(const KernelNode&)>& replace);
  // Every node that a root needs, each after its operands.
  KernelNodes live() const;
  // The ids of its nodes are below this.
  size_t nodeCount() const { return nodes_.size(); }
  // The buffers that its live nodes load from.
  std::unordered_set<const GlobalBuffer*> loadedBuffers() const;
  // Whether it loads from an output or a scratch buffer that it writes. Nothing orders its threads, so it must not.
  bool loadsOwnResult() const;
  // Its live RaggedCoordinate nodes. A kernel has at most one.
  KernelNodes raggedCoordinates() const;
  bool isRagged() const { return !raggedCoordinates().empty(); }
  // Its live Scan nodes.
  KernelNodes scans() const;
  // Whether `node` uses the result of a reduction along the row, or in another reduction. The kernel must then hold the
  // row, or read it again.
  bool revisitsRow(const KernelNode& node) const { return node.stage > ((node.axes & reduced()) != 0 ? 0 : 1); }
  // Roughly how many instructions its live nodes take for one point.
  int64_t instructions() const;
  // The most bytes that are computed and still needed at any one time, if a thread takes its live nodes in order.
  int64_t peakLiveBytes() const;

  // Writes the extent of `axis` as a visible multiple of `factor` everywhere, which a guard must have made it.
  void showMultiple(size_t axis, int64_t factor);

  ColumnParts columns;
  // Whether each point is the tile of a stencil, and so all that a thread should take.
  bool is_tiled = false;

 private:
  struct Hash {
    size_t operator()(const KernelNode* node) const;
  };
  struct Equal {
    bool operator()(const KernelNode* a, const KernelNode* b) const;
  };

  const KernelNode* add(KernelNode::Operation operation, DataType dtype, KernelNodes operands = {}, AxisSet axes = 0);

  std::deque<KernelNode> nodes_;
  std::unordered_set<const KernelNode*, Hash, Equal> interned_;
  KernelNodes roots_;
  std::unordered_map<const KernelNode*, Index> lookup_variables_;
  std::unordered_map<Index, const KernelNode*> looked_up_;
};

// Whether a Constant node counts as true.
bool isTrue(const KernelNode& constant);

}  // namespace tsfuser
