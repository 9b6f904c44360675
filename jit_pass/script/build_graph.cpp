#include "jit_pass/script/build_graph.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>

#include "fuser/ir/library_call.h"
#include "jit_pass/builder/ends_group.h"
#include "jit_pass/builder/fusion_builder.h"
#include "jit_pass/complex_tensors.h"
#include "jit_pass/script/fusible.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

constexpr int64_t kMostFixedTrips = 64;
// Each count is a build of its own, so only a loop over numbers, such as the sizes of a tensor, may have one that
// changes.
constexpr int64_t kMostChangingTrips = 8;
// The ops on tensors that one loop may come to, with the loops inside it. A build takes time in proportion to them.
constexpr int64_t kMostUnrolledOps = 1024;
// Little fuses across a product or another library op, so a long recurrence is better off with one kernel for its body.
// Each counts as this many ops.
constexpr int64_t kOpsForLibraryOp = 64;

bool worksOnTensors(const jit::Block& block) {
  return std::any_of(block.nodes().begin(), block.nodes().end(), [](const jit::Node* node) {
    return isFusibleTensorOp(node) || std::any_of(node->blocks().begin(), node->blocks().end(),
                                                  [](auto* inner) { return worksOnTensors(*inner); });
  });
}

void endGroupUnless(bool is_cheap, const char* reason) {
  if (!is_cheap) {
    throw EndsGroup(fmt::format("its loop is not unrolled, as {}", reason));
  }
}

// Goes through a graph as the interpreter would, and hands each op that it meets to the builder.
class GraphWalker {
 public:
  explicit GraphWalker(Definition& definition) : definition_(definition), builder_(definition) {}

  BuiltGraph walk(const jit::Graph& graph) {
    bind(graph.inputs(), restoreComplexArguments(builder_.arguments(), graph.inputs().size()));
    for (const jit::Node* node : graph.nodes()) {
      unrolled_ops_ = 0;
      try {
        walkNode(*node);
      } catch (const EndsGroup& end) {
        throw UnsupportedNode(*node, end.what(), /*ends_group=*/true);
      } catch (const Unsupported& refusal) {
        throw UnsupportedNode(*node, fmt::format("{}: {}", node->kind().toQualString(), refusal.what()),
                              /*ends_group=*/node->kind() == jit::prim::Loop);  // its body may yet fuse by itself
      }
    }
    built_.results = giveAsReals(definition_, valuesOf(graph.outputs()));
    builder_.finish(built_.results);
    return std::move(built_);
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
    return node.kind() == jit::prim::Loop ? unrollLoop(node) : applyOp(node);
  }

  SymbolicValues unrollLoop(const jit::Node& node) {
    const jit::Block& body = *node.blocks()[0];
    const bool needs_fixed_trips = worksOnTensors(body);
    const SymbolicValue trips = values_.at(node.input(0));
    // A `while` loop has no count, and only its condition ends it.
    const bool is_counted = !trips.isLiteral() || trips.pin().toInt() != std::numeric_limits<int64_t>::max();
    const int64_t most = trips.isLiteral() ? kMostFixedTrips : kMostChangingTrips;
    endGroupUnless(trips.isLiteral() || !needs_fixed_trips, "the number of its trips may change");
    endGroupUnless(
        !is_counted || trips.operand().meets([most](const c10::Scalar& count) { return count.toLong() <= most; }),
        "it has too many trips");
    // The body takes the trip's number and gives the condition to go on. The values that are carried follow both.
    SymbolicValues state = valuesOf(node.inputs().slice(1));
    for (int64_t trip = 0; trip < trips.pin().toInt(); ++trip) {
      endGroupUnless(state[0].isLiteral() || (is_counted && !needs_fixed_trips), "the number of its trips may change");
      if (!state[0].pin().toBool()) {
        break;
      }
      endGroupUnless(trip < most && unrolled_ops_ <= kMostUnrolledOps, "it has too many trips");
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
    unrolled_ops_ += entry->kind == OpKind::Host ? 0 : entry->kind == OpKind::Library ? kOpsForLibraryOp : 1;
    const auto host_function = [&node]() -> HostFunction {
      return [operation = std::make_shared<jit::Operation>(node.getOperation()),
              is_vararg = node.schema().is_vararg()](jit::Stack& stack) {
        if (is_vararg) {
          stack.emplace_back(static_cast<int64_t>(stack.size()));
        }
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
    Fusion& fusion = definition_.fusion();
    const size_t first = fusion.exprCount();
    SymbolicValues results = builder_.apply(op, std::move(arguments));
    for (size_t k = first; k < fusion.exprCount(); ++k) {
      if (const Expr& expr = *fusion.expr(k); expr.kind == ExprKind::Library) {
        built_.steps.emplace_back(expr.call->function, &node);
        if (expr.call->with_epilogue != nullptr) {
          built_.steps.emplace_back(expr.call->with_epilogue, &node);
        }
      }
    }
    for (const SymbolicValue& result : results) {
      if (entry->kind == OpKind::Library && result.usesDevice()) {
        built_.library_results.push_back(result.operand().reals().value());
        built_.library_nodes.push_back(&node);
      }
    }
    return results;
  }

  Definition& definition_;
  FusionBuilder builder_;
  std::unordered_map<const jit::Value*, SymbolicValue> values_;
  BuiltGraph built_;
  int64_t unrolled_ops_ = 0;  // the ops on tensors so far, within the present node of the graph's own block
};

}  // namespace

BuiltGraph buildGraph(const jit::Graph& graph, Definition& definition) {
  return GraphWalker(definition).walk(graph);
}

}  // namespace tsfuser
