#include "jit_pass/script/build_graph.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>

#include "jit_pass/builder/ends_group.h"
#include "jit_pass/builder/fusion_builder.h"
#include "jit_pass/script/fusible.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

// For a loop over numbers. Each count is a build of its own.
constexpr int64_t kMostChangingTrips = 8;
// The most ops on tensors that all the unrolled loops of a graph may come to.
constexpr int64_t kMostUnrolledOps = 4096;

class LoopRefusal : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

int64_t countTensorOps(const jit::Block& block) {
  int64_t count = 0;
  for (const jit::Node* node : block.nodes()) {
    count += fusibleKind(node).value_or(OpKind::Host) != OpKind::Host ? 1 : 0;
    for (const jit::Block* inner : node->blocks()) {
      count += countTensorOps(*inner);
    }
  }
  return count;
}

// Goes through a graph as the interpreter would, and hands each op that it meets to the builder.
class GraphWalker {
 public:
  GraphWalker(Definition& definition, LoopHistory& loops)
      : definition_(definition), builder_(definition), loops_(loops) {}

  SymbolicValues walk(const jit::Graph& graph) {
    bind(graph.inputs(), builder_.arguments());
    for (const jit::Node* node : graph.nodes()) {
      try {
        walkNode(*node);
      } catch (const LoopRefusal& refusal) {
        loops_.refusal.emplace(*node, refusal.what(), /*ends_group=*/true);
        throw UnsupportedNode(*loops_.refusal);
      } catch (const EndsGroup& end) {
        throw UnsupportedNode(*node, end.what(), /*ends_group=*/true);
      } catch (const Unsupported& refusal) {
        // A loop that is not unrolled runs its body as groups, which say themselves what is in their way.
        throw UnsupportedNode(*node, fmt::format("{}: {}", node->kind().toQualString(), refusal.what()),
                              /*ends_group=*/node->kind() == jit::prim::Loop);
      }
    }
    SymbolicValues results = valuesOf(graph.outputs());
    builder_.finish(results);
    return results;
  }

 private:
  void bind(c10::ArrayRef<const jit::Value*> names, const SymbolicValues& values) {
    TSFUSER_ASSERT(names.size() == values.size(), "{} values for {} results", values.size(), names.size());
    for (size_t k = 0; k < names.size(); ++k) {
      values_.insert_or_assign(names[k], values[k]);
    }
  }

  SymbolicValues valuesOf(c10::ArrayRef<const jit::Value*> names) const {
    SymbolicValues values;
    for (const jit::Value* name : names) {
      values.push_back(values_.at(name));
    }
    return values;
  }

  void walkNode(const jit::Node& node) { bind(node.outputs(), resultsOf(node)); }

  SymbolicValues resultsOf(const jit::Node& node) {
    if (node.kind() == jit::prim::Constant) {
      return {SymbolicValue::literal(definition_, jit::toIValue(node.output()).value())};
    }
    if (node.kind() == jit::prim::Uninitialized) {
      return {SymbolicValue::literal(definition_, {})};
    }
    if (node.kind() == jit::prim::If) {
      // Only the arm that this call takes is built, so the condition becomes a guard.
      return walkBlock(*node.blocks()[values_.at(node.input(0)).pin().toBool() ? 0 : 1]);
    }
    if (node.kind() == jit::aten::append) {
      return {append(node)};
    }
    return node.kind() == jit::prim::Loop ? unrollLoop(node) : applyOp(node);
  }

  // The graph pass lets in only appends to a list that has no other name. So that name gets a longer list.
  SymbolicValue append(const jit::Node& node) {
    SymbolicValue& list = values_.at(node.input(0));
    SymbolicValues elements = list.elements();
    elements.push_back(values_.at(node.input(1)));
    return list = SymbolicValue::list(definition_, std::move(elements), c10::TensorType::get());
  }

  void checkTrips(const jit::Node& loop, const SymbolicValue& trips) {
    const int64_t ops = countTensorOps(*loop.blocks()[0]);
    if (ops == 0) {
      const int64_t most = trips.isLiteral() ? kMostUnrolledTrips : kMostChangingTrips;
      TSFUSER_SUPPORT(trips.operand().meets([most](const c10::Scalar& count) { return count.toLong() <= most; }),
                      "the loop has more than {} trips", most);
      return;
    }
    const int64_t count = trips.pin().toInt();
    if (loops_.trips.try_emplace(&loop, count).first->second != count) {
      throw LoopRefusal("the number of trips of its loop changes");
    }
    unrolled_ops_ += std::clamp<int64_t>(count, 0, kMostUnrolledTrips) * ops;
    if (count > kMostUnrolledTrips || unrolled_ops_ > kMostUnrolledOps) {
      throw LoopRefusal("its loop is too long to unroll");
    }
  }

  SymbolicValues unrollLoop(const jit::Node& node) {
    const jit::Block& body = *node.blocks()[0];
    const SymbolicValue trips = values_.at(node.input(0));
    checkTrips(node, trips);
    // The body takes the trip's number and gives the condition to go on. The values that are carried follow both.
    SymbolicValues state = valuesOf(node.inputs().slice(1));
    for (int64_t trip = 0; trip < trips.pin().toInt() && state[0].pin().toBool(); ++trip) {
      state[0] = SymbolicValue::integer(definition_, trip);
      bind(body.inputs(), state);
      state = walkBlock(body);
    }
    state.erase(state.begin());
    return state;
  }

  // A block that raises is refused, so that the interpreter runs it and raises the program's own exception.
  SymbolicValues walkBlock(const jit::Block& block) {
    for (const jit::Node* node : block.nodes()) {
      TSFUSER_CHECK(node->kind() != jit::prim::RaiseException, "the program raises an exception");
    }
    for (const jit::Node* node : block.nodes()) {
      walkNode(*node);
    }
    return valuesOf(block.outputs());
  }

  SymbolicValues applyOp(const jit::Node& node) {
    const OpEntry* entry = findOp(node);
    TSFUSER_SUPPORT(entry != nullptr, "the op is not in the table");
    const auto host_function = [&node]() -> HostFunction {
      return [operation = std::make_shared<jit::Operation>(node.getOperation())](jit::Stack& stack) {
        (*operation)(stack);
      };
    };
    OpInstance op{*entry, node.maybeSchema(), {}, host_function};
    for (const jit::Value* output : node.outputs()) {
      op.result_types.push_back(output->type());
    }
    SymbolicValues arguments = valuesOf(node.inputs());
    if (node.kind() == jit::prim::ConstantChunk) {  // it holds two of its arguments as attributes
      arguments.push_back(SymbolicValue::literal(definition_, node.i(c10::attr::chunks)));
      arguments.push_back(SymbolicValue::literal(definition_, node.i(c10::attr::dim)));
    }
    return builder_.apply(op, std::move(arguments));
  }

  Definition& definition_;
  FusionBuilder builder_;
  LoopHistory& loops_;
  int64_t unrolled_ops_ = 0;
  std::unordered_map<const jit::Value*, SymbolicValue> values_;
};

}  // namespace

SymbolicValues buildGraph(const jit::Graph& graph, Definition& definition, LoopHistory& loops) {
  // Nothing has been assumed of the arguments yet, so this one refusal serves all sizes.
  if (loops.refusal) {
    throw UnsupportedNode(*loops.refusal);
  }
  return GraphWalker(definition, loops).walk(graph);
}

}  // namespace tsfuser
