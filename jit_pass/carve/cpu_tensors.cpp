#include "jit_pass/carve/cpu_tensors.h"

#include <torch/csrc/jit/ir/constants.h>

#include <set>

#include "jit_pass/carve/containers.h"
#include "jit_pass/carve/effects.h"
#include "jit_pass/script/fusible.h"
#include "jit_pass/script/graph_walk.h"
#include "kernel_cache/host_tensor.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;
namespace prim = c10::prim;

bool isCpu(const jit::Value* device) {
  const std::optional<c10::IValue> constant = jit::toIValue(device);
  return constant && constant->isDevice() && constant->toDevice().is_cpu();
}

// Whether the node has no such input, or it is a constant None, false or 0.
bool isUnset(const jit::Node* node, std::string_view name) {
  const jit::Value* input = inputNamed(node, name);
  const std::optional<c10::IValue> constant = input != nullptr ? jit::toIValue(input) : std::optional(c10::IValue());
  return constant && (constant->isNone() || (constant->isBool() && !constant->toBool()) ||
                      (constant->isInt() && constant->toInt() == 0));
}

// Whether it makes a plain CPU tensor of numbers alone, and would make the same on any device. A random op would not,
// and neither would a linspace of integers.
bool isCpuFactory(const jit::Node* node) {
  const bool is_factory = isOneOf(node, {aten::zeros, aten::ones, aten::empty, aten::full, aten::eye, aten::arange,
                                         aten::tensor, aten::scalar_tensor, aten::linspace});
  const jit::Value* device = is_factory ? inputNamed(node, "device") : nullptr;
  return device != nullptr && (device->mustBeNone() || isCpu(device)) && isUnset(node, "layout") &&
         isUnset(node, "pin_memory") && isUnset(node, "requires_grad") &&
         (node->kind() != aten::linspace || inputNamed(node, "dtype")->mustBeNone()) &&
         std::none_of(node->inputs().begin(), node->inputs().end(), holdsTensor);
}

bool isCpuScalar(const jit::Value* value) {
  if (value->node()->kind() == prim::Constant) {
    const at::Tensor tensor = isTensor(value) ? *jit::constant_as<at::Tensor>(value) : at::Tensor();
    return tsfuser::isCpuScalar(tensor);
  }
  const jit::Value* sizes = isCpuFactory(value->node()) ? inputNamed(value->node(), "size") : nullptr;
  if (sizes == nullptr || !isFixedList(sizes)) {
    return false;
  }
  const std::optional<c10::IValue> constant = jit::toIValue(sizes);
  return constant ? constant->toListRef().empty()
                  : sizes->node()->kind() == prim::ListConstruct && sizes->node()->inputs().empty();
}

// A copy from pageable memory has read its source by the time that it returns.
bool isPageableConstant(const jit::Value* value) {
  const at::Tensor tensor = jit::constant_as<at::Tensor>(value).value_or(at::Tensor());
  return tensor.defined() && tensor.is_cpu() && tensor.layout() == c10::kStrided && !tensor.is_pinned();
}

// Whether it gives tensors on the device of its operands, and changes nothing.
bool followsOperands(const jit::Node* node) {
  const std::optional<OpKind> kind = fusibleKind(node);
  const bool is_list_op = isOneOf(node, {prim::ListConstruct, prim::ListUnpack, aten::__getitem__, aten::slice});
  return (kind == OpKind::Compute || kind == OpKind::View || (kind && is_list_op) || node->kind() == aten::meshgrid) &&
         isUnset(node, "device") && isUnset(node, "pin_memory");
}

bool makesNewTensor(const jit::Node* node) {
  return isCpuFactory(node) || givesFreshTensors(node);
}

bool mayGive16Bits(const jit::Node* node) {
  const jit::Value* dtype = inputNamed(node, "dtype");
  if (dtype == nullptr || dtype->mustBeNone()) {
    return false;
  }
  const std::optional<c10::IValue> code = jit::toIValue(dtype);
  return !code || code->toScalarType() == c10::kHalf || code->toScalarType() == c10::kBFloat16;
}

class CpuTensors {
 public:
  CpuTensors(jit::Graph& graph, Placement& placement) : graph_(graph), placement_(placement) {}

  void replace() {
    dropMovesOfSizesToCpu();
    findMakers();
    findUnchanged();
    for (jit::Node* node : allNodes(graph_)) {
      if (node->kind() == aten::to) {
        makeOnDevice(node);
      } else if (node->kind() == aten::size && node->inputs().size() == 1) {
        broadcastSizes(node);
      }
    }
    for (auto node = makers_.rbegin(); node != makers_.rend(); ++node) {
      if (!(*node)->hasUses()) {
        std::for_each((*node)->outputs().begin(), (*node)->outputs().end(),
                      [this](const jit::Value* output) { placement_.forget(output); });
        (*node)->destroy();
      }
    }
  }

 private:
  bool isMade(const jit::Value* value) const { return positions_.count(value->node()) > 0; }

  // A trace records `as_tensor(x.size(0))` as a move to the CPU, where the size is already. No group holds such a move,
  // so it would keep the size from reaching a kernel as a parameter.
  void dropMovesOfSizesToCpu() {
    std::unordered_set<const jit::Node*> of_sizes;
    const auto is_on_cpu = [&](const jit::Value* input) {
      return !holdsTensor(input) || (isTensor(input) && of_sizes.count(input->node()) > 0);
    };
    for (jit::Node* node : allNodes(graph_)) {
      if (!std::all_of(node->inputs().begin(), node->inputs().end(), is_on_cpu)) {
        continue;
      }
      const jit::Value* device = node->kind() == aten::to ? inputNamed(node, "device") : nullptr;
      if (device != nullptr && isCpu(device) && !hasKernels(c10::kCPU)) {
        dropDevice(node);
      }
      const bool takes_sizes = std::any_of(node->inputs().begin(), node->inputs().end(), holdsTensor);
      if (node->kind() == prim::NumToTensor || (takes_sizes && followsOperands(node))) {
        of_sizes.insert(node);
      }
    }
  }

  void dropDevice(jit::Node* move) {
    const int k = *move->schema().argumentIndexWithName("device");
    if (move->schema().arguments()[k].type()->kind() == c10::TypeKind::OptionalType) {
      const jit::WithInsertPoint before(move);
      move->replaceInput(k, graph_.insertConstant(c10::IValue()));
    } else {
      move->removeInput(k);  // the overload that takes only a dtype has the other arguments in the same order
    }
  }

  void findMakers() {
    for (jit::Node* node : allNodes(graph_)) {
      const auto inputs = node->inputs();
      const bool takes_made = std::any_of(inputs.begin(), inputs.end(), [this](auto* input) { return isMade(input); });
      if (takes_made && node->kind() == prim::profile && node->outputs().size() == 1) {
        node->output()->replaceAllUsesWith(node->input());
        node->destroy();
        continue;
      }
      const auto is_fixed = [this](const jit::Value* input) {
        return holdsTensor(input) ? isMade(input)
                                  : input->type()->kind() != c10::TypeKind::ListType || isFixedList(input);
      };
      const bool is_source = isCpuFactory(node) || (node->kind() == prim::Constant && isCpuScalar(node->output()));
      if ((is_source || (takes_made && followsOperands(node))) && std::all_of(inputs.begin(), inputs.end(), is_fixed)) {
        positions_.emplace(node, makers_.size());
        makers_.push_back(node);
      }
    }
  }

  // Finds the values whose memory only the makers see.
  void findUnchanged() {
    const auto is_unchanged = [this](const jit::Value* value) { return unchanged_.count(value) > 0; };
    const auto only_reads = [&](const jit::Use& use) {
      const auto outputs = use.user->outputs();
      return use.user->kind() == aten::size ||
             (positions_.count(use.user) > 0 &&
              (givesFreshTensors(use.user) || std::all_of(outputs.begin(), outputs.end(), is_unchanged)));
    };
    for (auto node = makers_.rbegin(); node != makers_.rend(); ++node) {
      for (const jit::Value* output : (*node)->outputs()) {
        if (std::all_of(output->uses().begin(), output->uses().end(), only_reads)) {
          unchanged_.insert(output);
        }
      }
    }
  }

  // The positions of the makers that `move` depends on; none if running them again might give other values.
  std::set<size_t> makersOf(const jit::Node* move) const {
    // A move to the CPU gives its operand itself, which may then be written. So nothing else may see that memory.
    std::unordered_set<const jit::Value*> handed_over;
    for (const jit::Value* value = move->input(0); isMade(value); value = value->node()->input(0)) {
      const jit::Node* node = value->node();
      if (value->uses().size() != 1 || node->outputs().size() != 1 || node->owningBlock() != move->owningBlock()) {
        break;
      }
      handed_over.insert(value);
      if (makesNewTensor(node) || node->inputs().empty()) {
        break;
      }
    }
    std::set<size_t> found;
    bool has_16_bits = false;
    bool computes = false;
    for (std::vector<const jit::Value*> pending = {move->input(0)}; !pending.empty();) {
      const jit::Value* value = pending.back();
      const jit::Node* node = value->node();
      pending.pop_back();
      if (!isMade(value) || node->kind() == prim::Constant || unchanged_.count(value) + handed_over.count(value) == 0) {
        return {};
      }
      if (found.insert(positions_.at(node)).second) {
        std::copy_if(node->inputs().begin(), node->inputs().end(), std::back_inserter(pending), holdsTensor);
        has_16_bits = has_16_bits || mayGive16Bits(node);
        computes = computes || (givesFreshTensors(node) && !isCpuFactory(node));
      }
    }
    // On the device, autocast would widen some ops on 16-bit floats.
    return has_16_bits && computes ? std::set<size_t>() : found;
  }

  void makeOnDevice(jit::Node* move) {
    jit::Value* device = inputNamed(move, "device");
    jit::Value* other = inputNamed(move, "other");
    const bool moves = other != nullptr ? !isMade(other) : device != nullptr && !device->mustBeNone() && !isCpu(device);
    const std::set<size_t> positions = moves ? makersOf(move) : std::set<size_t>();
    if (positions.empty()) {
      return;
    }
    const jit::WithInsertPoint before(move);
    device = other != nullptr ? graph_.insert(prim::device, {other}) : device;
    std::unordered_map<jit::Value*, jit::Value*> copies;
    for (const size_t position : positions) {
      jit::Node* node = makers_[position];
      jit::Node* copy = graph_.insertNode(
          graph_.createClone(node, [&](jit::Value* input) { return holdsTensor(input) ? copies.at(input) : input; }));
      if (isCpuFactory(node)) {
        copy->replaceInput(*node->schema().argumentIndexWithName("device"), device);
      }
      for (jit::Value* output : copy->outputs()) {
        copies[node->output(output->offset())] = output->setType(c10::unshapedType(output->type()));
      }
    }
    // A copy between devices is dense, even of an expanded tensor.
    if (!makesNewTensor(move->input(0)->node())) {
      move->replaceInput(*move->schema().argumentIndexWithName("copy"), graph_.insertConstant(true));
    }
    move->replaceInput(0, copies.at(move->input(0)));
  }

  // Turns broadcast_tensors(scalar.expand(a), scalar.expand(b))[k].size() into the broadcast of a and b.
  void broadcastSizes(jit::Node* size) {
    jit::Node* element = size->input()->node();
    if (!isMade(size->input()) || !isOneOf(element, {aten::__getitem__, prim::ListUnpack}) ||
        element->input(0)->node()->kind() != aten::broadcast_tensors) {
      return;
    }
    jit::Node* list = element->input(0)->node()->input()->node();
    std::vector<jit::Value*> shapes;
    for (jit::Value* operand : list->inputs()) {
      jit::Node* expand = operand->node();
      if (expand->kind() != aten::expand || unchanged_.count(operand) == 0 || !isCpuScalar(expand->input(0))) {
        return;
      }
      shapes.push_back(expand->input(1));
    }
    if (list->kind() != prim::ListConstruct || shapes.size() < 2) {
      return;
    }
    const jit::WithInsertPoint before(size);
    jit::Value* sizes = shapes.front();
    for (size_t k = 1; k < shapes.size(); ++k) {
      sizes = graph_.insert(c10::Symbol::aten("_infer_size"), {sizes, shapes[k]}, {}, size->sourceRange());
    }
    size->output()->replaceAllUsesWith(sizes);
    size->destroy();
  }

  jit::Graph& graph_;
  Placement& placement_;
  // The nodes that make CPU tensors of sizes and constants alone, in order.
  std::vector<jit::Node*> makers_;
  std::unordered_map<const jit::Node*, size_t> positions_;
  std::unordered_set<const jit::Value*> unchanged_;
};

}  // namespace

void replaceCpuTensors(jit::Graph& graph, Placement& placement) {
  CpuTensors(graph, placement).replace();
}

void copyConstantsWithoutWaiting(jit::Graph& graph) {
  for (jit::Node* node : allNodes(graph)) {
    jit::Value* source = node->kind() == aten::to ? node->input(0) : nullptr;
    while (source != nullptr && source->node()->kind() == prim::profile) {
      source = source->node()->input();
    }
    if (source != nullptr && isPageableConstant(source)) {
      const jit::WithInsertPoint before(node);
      node->replaceInput(*node->schema().argumentIndexWithName("non_blocking"), graph.insertConstant(true));
    }
  }
}

}  // namespace tsfuser
