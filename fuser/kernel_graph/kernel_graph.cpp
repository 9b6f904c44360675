#include "fuser/kernel_graph/kernel_graph.h"

#include <algorithm>

#include "fuser/overloaded.h"

namespace tsfuser {
namespace {

constexpr size_t kHashFactor = 1000003;

// Whether two operations give the same value for the same operands. Stores give none.
bool isSameOperation(const KernelNode::Operation& first, const KernelNode::Operation& second) {
  using namespace node;  // NOLINT(google-build-using-namespace)
  return std::visit(
      Overloaded{
          [](const Constant& a, const Constant& b) { return isSameNumber(a.number, b.number); },
          [](const Scalar& a, const Scalar& b) { return a.buffer == b.buffer; },
          [](const IndexValue& a, const IndexValue& b) { return a.index == b.index; },
          [](const RaggedCoordinate&, const RaggedCoordinate&) { return true; },
          [](const Elementwise& a, const Elementwise& b) { return a.op == b.op && a.approximate == b.approximate; },
          [](const Load& a, const Load& b) {
            return a.buffer == b.buffer && a.address == b.address && a.predicate == b.predicate;
          },
          [](const Check& a, const Check& b) { return a.bound == b.bound && a.predicate == b.predicate; },
          [](const Reduce& a, const Reduce& b) { return a.op == b.op && isSameNumber(a.initial, b.initial); },
          [](const node::Scan& a, const node::Scan& b) { return a.kind == b.kind && a.is_reversed == b.is_reversed; },
          [](const auto&, const auto&) { return false; }},
      first, second);
}

bool isPositiveZero(const KernelNode* value) {
  return value->is<node::Constant>() && isSameNumber(value->as<node::Constant>()->number, 0.0);
}

bool cannotBeNegativeZero(const KernelNode* value) {
  return isPositiveZero(value) ||
         (value->isOp(Op::Add) && std::any_of(value->operands.begin(), value->operands.end(), isPositiveZero));
}

}  // namespace

bool isTrue(const KernelNode& constant) {
  return std::get<bool>(convertNumber(constant.as<node::Constant>()->number, DataType::Bool));
}

size_t KernelGraph::Hash::operator()(const KernelNode* node) const {
  size_t hash = node->operation.index() + std::hash<const GlobalBuffer*>()(node->buffer());
  if (const auto* constant = node->as<node::Constant>()) {
    hash += std::hash<Number>()(constant->number);
  }
  for (const Index& index : node->indices()) {
    hash = hash * kHashFactor + index.hash();
  }
  for (const KernelNode* operand : node->operands) {
    hash = hash * kHashFactor + operand->id;
  }
  return hash;
}

bool KernelGraph::Equal::operator()(const KernelNode* a, const KernelNode* b) const {
  return a->dtype == b->dtype && a->operands == b->operands && isSameOperation(a->operation, b->operation);
}

const KernelNode* KernelGraph::add(KernelNode::Operation operation, DataType dtype, KernelNodes operands,
                                   AxisSet axes) {
  KernelNode node{operation, dtype, std::move(operands), {}, axes, 0, nodes_.size()};
  for (const Index& index : node.indices()) {
    node.axes |= axesOf(index);
    forEachVariable(index, [&](const Index& variable) {
      const auto found = looked_up_.find(variable);
      if (found != looked_up_.end() && std::count(node.lookups.begin(), node.lookups.end(), variable) == 0) {
        node.lookups.push_back(variable);
        node.operands.push_back(found->second);
      }
    });
  }
  if (const auto found = interned_.find(&node); found != interned_.end()) {
    return *found;
  }
  for (const KernelNode* operand : node.operands) {
    node.axes |= operand->axes;
    node.stage = std::max(node.stage, operand->stage);
  }
  if (node.is<node::Reduce>()) {
    node.axes &= ~reduced();
    ++node.stage;
  } else if (node.is<node::Scan>()) {
    ++node.stage;
  }
  const KernelNode* added = &nodes_.emplace_back(std::move(node));
  if (!added->writesMemory()) {
    interned_.insert(added);
  }
  return added;
}

const KernelNode* KernelGraph::constant(const Number& number, DataType dtype) {
  return add(node::Constant{convertNumber(number, dtype)}, dtype);
}

const KernelNode* KernelGraph::indexValue(const Index& index, DataType dtype) {
  return index.isConstant() ? constant(index.constant(), dtype) : add(node::IndexValue{index}, dtype);
}

const KernelNode* KernelGraph::elementwise(Op op, DataType dtype, KernelNodes operands, bool approximate) {
  const KernelNode* first = operands[0];
  if (op == Op::Copy || op == Op::Detach) {
    return first;
  }
  if (op == Op::Where && first->is<node::Constant>()) {
    return operands[isTrue(*first) ? 1 : 2];
  }
  // A cat chooses between reads that have each made the same choice already.
  if (op == Op::Where && operands[1]->isOp(Op::Where) && operands[1]->operands[0] == first) {
    operands[1] = operands[1]->operands[1];
  }
  // The gradients of slices are padded with zeros and added up. Only the first zero can change a value, that of -0.0.
  for (size_t k = 0; k < 2 && op == Op::Add; ++k) {
    if (isPositiveZero(operands[k]) && cannotBeNegativeZero(operands[1 - k])) {
      return operands[1 - k];
    }
  }
  if (op == Op::Cast && first->is<node::Constant>() && !isFloating(dtype) && !isFloating(first->dtype)) {
    return constant(first->as<node::Constant>()->number, dtype);
  }
  // A 16-bit value that is only moved was widened for nothing.
  if (op == Op::Cast && is16BitFloat(dtype) && first->dtype == DataType::Float && first->isOp(Op::Cast) &&
      first->operands[0]->dtype == dtype) {
    return first->operands[0];
  }
  return add(node::Elementwise{op, approximate}, dtype, std::move(operands));
}

const KernelNode* KernelGraph::select(const Index& condition, const KernelNode* value, const KernelNode* otherwise) {
  return elementwise(Op::Where, value->dtype, {indexValue(condition, DataType::Bool), value, otherwise});
}

const KernelNode* KernelGraph::zeroUnless(const Index& condition, const KernelNode* value) {
  const auto* load = (value->isOp(Op::Cast) ? value->operands[0] : value)->as<node::Load>();
  if (condition == 1 || (load != nullptr && allOf({load->predicate, condition}) == load->predicate)) {
    return value;
  }
  return select(condition, value, constant(false, value->dtype));
}

const KernelNode* KernelGraph::load(const node::Access& access) {
  if (access.buffer->is_scalar) {
    return add(node::Scalar{access.buffer}, access.buffer->dtype);
  }
  return access.predicate == 0 ? constant(false, access.buffer->dtype) : add(node::Load{access}, access.buffer->dtype);
}

const KernelNode* KernelGraph::reduce(const node::Reduce& reduce, const KernelNode* operand) {
  return add(reduce, operand->dtype, {operand});
}

const KernelNode* KernelGraph::scan(const node::Scan& scan, KernelNodes operands) {
  const DataType dtype = operands[0]->dtype;
  return add(scan, dtype, std::move(operands), all());
}

const KernelNode* KernelGraph::raggedCoordinate(const KernelNode* length, const Index& total_length) {
  return add(node::RaggedCoordinate{position(reduced()), total_length}, length->dtype, {length});
}

Index KernelGraph::lookup(const KernelNode* value, const Index& extent) {
  const auto [entry, is_new] = lookup_variables_.emplace(value, 0);
  if (is_new) {
    entry->second = addLookupVariable(extent, value->axes);
    looked_up_.emplace(entry->second, value);
  }
  return entry->second;
}

const KernelNode* KernelGraph::check(const node::Check& check, const KernelNode* operand) {
  if (check.predicate == 0) {
    return constant(false, operand->dtype);
  }
  const KernelNode* checked = add(check, operand->dtype, {operand});
  if (std::count(roots_.begin(), roots_.end(), checked) == 0) {
    roots_.push_back(checked);
  }
  return checked;
}

void KernelGraph::store(const node::Store& store, const KernelNode* value, AxisSet axes) {
  if (store.predicate != 0) {
    roots_.push_back(add(store, value->dtype, {value}, axes));
  }
}

void KernelGraph::storeColumns(const node::ColumnStore& store, const KernelNode* value) {
  roots_.push_back(add(store, value->dtype, {value}, all()));
}

bool KernelGraph::writesMemory() const {
  return std::any_of(roots_.begin(), roots_.end(), std::mem_fn(&KernelNode::writesMemory));
}

void KernelGraph::rewriteStores(const GlobalBuffer* buffer, const std::function<void(const KernelNode&)>& replace) {
  for (const KernelNode* root : std::exchange(roots_, {})) {
    if (root->is<node::Store>() && root->buffer() == buffer) {
      replace(*root);
    } else {
      roots_.push_back(root);
    }
  }
}

KernelNodes KernelGraph::live() const {
  std::vector<bool> is_live(nodes_.size(), false);
  for (const KernelNode* root : roots_) {
    is_live[root->id] = true;
  }
  KernelNodes result;
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    if (is_live[node->id]) {
      result.push_back(&*node);
      for (const KernelNode* operand : node->operands) {
        is_live[operand->id] = true;
      }
    }
  }
  std::reverse(result.begin(), result.end());
  return result;
}

int64_t KernelGraph::peakLiveBytes() const {
  const KernelNodes nodes = live();
  std::vector<bool> is_needed(nodes_.size(), false);
  const auto bytesOf = [](const KernelNode* node) { return node->axes == 0 ? 0 : sizeOf(node->dtype); };
  int64_t bytes = 0;
  int64_t peak = 0;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    bytes -= is_needed[(*node)->id] ? bytesOf(*node) : 0;
    for (const KernelNode* operand : (*node)->operands) {
      bytes += is_needed[operand->id] ? 0 : bytesOf(operand);
      is_needed[operand->id] = true;
    }
    peak = std::max(peak, bytes);
  }
  return peak;
}

std::unordered_set<const GlobalBuffer*> KernelGraph::loadedBuffers() const {
  std::unordered_set<const GlobalBuffer*> buffers;
  for (const KernelNode* node : live()) {
    if (node->is<node::Load>()) {
      buffers.insert(node->buffer());
    }
  }
  return buffers;
}

bool KernelGraph::loadsOwnResult() const {
  const auto loaded = loadedBuffers();
  return std::any_of(roots_.begin(), roots_.end(), [&](const KernelNode* root) {
    return root->writesMemory() && !root->buffer()->isInput() && loaded.count(root->buffer()) != 0;
  });
}

KernelNodes KernelGraph::scans() const {
  KernelNodes found = reduced() == 0 ? KernelNodes{} : live();
  found.erase(std::remove_if(found.begin(), found.end(), [](const KernelNode* x) { return !x->is<node::Scan>(); }),
              found.end());
  return found;
}

KernelNodes KernelGraph::raggedCoordinates() const {
  KernelNodes found;
  for (const KernelNode* node : reduced() == 0 ? KernelNodes{} : live()) {
    if (node->is<node::RaggedCoordinate>()) {
      found.push_back(node);
    }
  }
  return found;
}

int64_t KernelGraph::instructions() const {
  int64_t total = 0;
  for (const KernelNode* node : live()) {
    total += node->instructions();
  }
  return total;
}

void KernelGraph::showMultiple(size_t axis, int64_t factor) {
  const Index extent = axes_[axis].extent;
  context().notePositive(extent / factor);
  const Index shown = extent / factor * factor;
  const auto rewrite = [&](const Index& index) {
    return index == extent ? shown
                           : substitute(index, [&](const Index& leaf) { return leaf == extent ? shown : leaf; });
  };
  for (Axis& each : axes_) {
    each.extent = rewrite(each.extent);
  }
  interned_.clear();
  for (KernelNode& node : nodes_) {
    node.operation = rewriteIndices(node.operation, rewrite);
  }
}

}  // namespace tsfuser
