#include "jit_pass/builder/build.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>

#include <algorithm>

#include "fuser/ir/clone.h"
#include "fuser/ops/rounding.h"
#include "jit_pass/builder/autocast.h"
#include "jit_pass/builder/in_place.h"
#include "jit_pass/builder/storage.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

constexpr int64_t kMostFixedTrips = 64;
constexpr int64_t kMostChangingTrips = 8;  // each count is a build of its own

bool holdsTensor(const SymbolicValue& value) {
  if (value.isTensor() || !value.isList() || value.hostItem()) {
    return value.isTensor();
  }
  const std::vector<SymbolicValue> elements = value.elements();
  return std::any_of(elements.begin(), elements.end(), holdsTensor);
}

bool isAllOnHost(const std::vector<SymbolicValue>& arguments) {
  return std::none_of(arguments.begin(), arguments.end(), std::mem_fn(&SymbolicValue::usesDevice)) &&
         std::any_of(arguments.begin(), arguments.end(), holdsTensor);
}

class Builder {
 public:
  explicit Builder(Definition& definition) : definition_(definition) {}

  std::vector<SymbolicValue> build(const jit::Graph& graph) {
    for (size_t k = 0; k < graph.inputs().size(); ++k) {
      bind(graph.inputs()[k], argument(k));
    }
    for (const jit::Node* node : graph.nodes()) {
      try {
        buildNode(*node);
      } catch (const Unsupported& refusal) {
        throw UnsupportedNode(*node, fmt::format("{}: {}", node->kind().toQualString(), refusal.what()));
      }
    }
    for (const Operand& tensor : tensor_arguments_) {
      storeBack(tensor);
    }
    std::vector<SymbolicValue> results = valuesOf(graph.outputs());
    for (const SymbolicValue& result : results) {
      giveBack(result);
    }
    return results;
  }

 private:
  void bind(const jit::Value* name, SymbolicValue value) { values_.insert_or_assign(name, std::move(value)); }

  void bindAll(c10::ArrayRef<const jit::Value*> names, const std::vector<SymbolicValue>& values) {
    TSFUSER_ASSERT(names.size() == values.size(), "{} values for {} results", values.size(), names.size());
    for (size_t k = 0; k < names.size(); ++k) {
      bind(names[k], values[k]);
    }
  }

  std::vector<SymbolicValue> valuesOf(c10::ArrayRef<const jit::Value*> names) const {
    std::vector<SymbolicValue> values;
    for (const jit::Value* name : names) {
      values.push_back(values_.at(name));
    }
    return values;
  }

  SymbolicValue argument(size_t k) {
    const c10::IValue& given = definition_.arguments()[k];
    if (!given.isTensor() || !given.toTensor().defined() || definition_.isHostTensor(k)) {
      return SymbolicValue::onHost(definition_, definition_.hostArgument(k), given.isNone());
    }
    tensor_arguments_.push_back(Operand::argument(definition_, k));
    device_ = given.toTensor().device();
    return tensor_arguments_.back();
  }

  void buildNode(const jit::Node& node) {
    if (node.kind() == jit::prim::Constant) {
      bind(node.output(), SymbolicValue::literal(definition_, jit::toIValue(node.output()).value()));
    } else if (node.kind() == jit::prim::Uninitialized) {
      bind(node.output(), SymbolicValue::literal(definition_, {}));
    } else if (node.kind() == jit::prim::If) {
      buildBranch(node);
    } else if (node.kind() == jit::prim::Loop) {
      buildLoop(node);
    } else {
      buildCall(node);
    }
  }

  // The condition becomes a guard. A branch that raises is refused, and the interpreter then raises.
  void buildBranch(const jit::Node& node) {
    const jit::Block& taken = *node.blocks()[values_.at(node.input(0)).pin().toBool() ? 0 : 1];
    bindAll(node.outputs(), buildBlock(taken));
  }

  // A short loop over numbers, such as the sizes of a tensor, is unrolled.
  void buildLoop(const jit::Node& node) {
    const jit::Block& body = *node.blocks()[0];
    const SymbolicValue trips = values_.at(node.input(0));
    const int64_t most = trips.isLiteral() ? kMostFixedTrips : kMostChangingTrips;
    TSFUSER_SUPPORT(trips.operand().meets([most](const c10::Scalar& count) { return count.toLong() <= most; }),
                    "the loop has more than {} trips", most);
    // The condition, and then the values that are carried.
    std::vector<SymbolicValue> state = valuesOf(node.inputs().slice(1));
    for (int64_t trip = 0; trip < trips.pin().toInt() && state[0].pin().toBool(); ++trip) {
      state[0] = SymbolicValue::integer(definition_, trip);
      bindAll(body.inputs(), state);
      state = buildBlock(body);
    }
    state.erase(state.begin());
    bindAll(node.outputs(), state);
  }

  std::vector<SymbolicValue> buildBlock(const jit::Block& block) {
    for (const jit::Node* node : block.nodes()) {
      TSFUSER_CHECK(node->kind() != jit::prim::RaiseException, "the program raises an exception");
    }
    for (const jit::Node* node : block.nodes()) {
      buildNode(*node);
    }
    return valuesOf(block.outputs());
  }

  void buildCall(const jit::Node& node) {
    const OpEntry* entry = findOp(node);
    TSFUSER_SUPPORT(entry != nullptr, "the op is not in the table");
    std::vector<SymbolicValue> arguments = valuesOf(node.inputs());
    const bool runs_on_host = entry->kind != OpKind::Host && isAllOnHost(arguments);
    if (device_ && !runs_on_host) {
      applyAutocast(node, device_->type(), arguments);
    }

    Call call(definition_, device_, node, std::move(arguments), entry->derived);
    if (runs_on_host) {
      TSFUSER_SUPPORT(entry->kind != OpKind::Random && !node.schema().is_mutable(),
                      "a 0-dim CPU tensor is written in place, or drawn at random");
      call.runOnHost();
    } else {
      entry->row->build(call);
    }
    bindAll(node.outputs(), entry->derived ? std::vector<SymbolicValue>{finishInPlace(call)} : call.results());
  }

  static TensorView* stored(TensorView* value, const Operand& tensor) {
    return cast(value, toDataType(tensor.dtype()));
  }

  void storeBack(const Operand& tensor) {
    Storage& storage = *tensor.storage();
    for (Storage::Store& store : storage.stores()) {
      definition_.writeArgument(*storage.argument(), stored(store.values, tensor), std::move(store.map));
    }
    if (storage.versionBumps() > 0) {
      definition_.bumpVersion(*storage.argument(), storage.versionBumps());
    }
  }

  Memory memoryOf(const Operand& tensor) {
    Storage& storage = *tensor.storage();
    const auto [place, is_new] = memories_.try_emplace(&storage);
    if (is_new) {
      place->second = storage.argument()
                          ? definition_.argumentMemory(*storage.argument())
                          : definition_.materialize(stored(storage.read(nullptr), tensor), storage.strides());
    }
    return place->second;
  }

  void giveBack(const SymbolicValue& value) {
    if (!value.usesDevice()) {
      definition_.returnHost(value.host());
      return;
    }
    TSFUSER_SUPPORT(value.isTensor(), "a list of tensors is returned");
    const Operand tensor = value.operand();
    if (tensor.isBase()) {
      definition_.returnTensor(memoryOf(tensor));
    } else {
      definition_.returnView(memoryOf(tensor), tensor.sizes(), tensor.strides(), tensor.offset(), tensor.isDetached());
    }
  }

  Definition& definition_;
  std::optional<c10::Device> device_;
  std::unordered_map<const jit::Value*, SymbolicValue> values_;
  Operands tensor_arguments_;
  std::unordered_map<const Storage*, Memory> memories_;
};

}  // namespace

std::vector<SymbolicValue> buildGraph(const jit::Graph& graph, Definition& definition) {
  const FusionGuard scope(&definition.fusion());
  std::vector<SymbolicValue> results = Builder(definition).build(graph);
  Fusion& fusion = definition.fusion();
  resolveRoundings(fusion);
  // A row that left out a check of sizes must not get to read past an operand.
  for (size_t k = 0; k < fusion.exprCount(); ++k) {
    checkOperandSizes(*fusion.expr(k)->output, [](const Index& size) { return size; });
  }
  return results;
}

}  // namespace tsfuser
