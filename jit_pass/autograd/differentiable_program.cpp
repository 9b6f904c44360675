#include "jit_pass/autograd/differentiable_program.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <numeric>

#include "fuser/error.h"
#include "fuser/ir/extents.h"
#include "fuser/ir/layout.h"
#include "fuser/ir/library_call.h"
#include "jit_pass/autograd/backward.h"
#include "jit_pass/autograd/node.h"
#include "jit_pass/builder/gradient_sources.h"
#include "jit_pass/needs_gradients.h"
#include "kernel_cache/arguments/signature.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {
namespace {

// Refuses what nodes over fresh outputs cannot stand for.
void checkArguments(Definition& definition) {
  const BuildRecord& record = definition.record();
  const c10::ArrayRef<c10::IValue> arguments = definition.arguments();
  for (size_t k = 0; k < arguments.size(); ++k) {
    TSFUSER_SUPPORT(!needsGradients(arguments[k]) || !definition.isHostTensor(k),
                    "argument {} is a CPU scalar that needs gradients", k);
  }
  for (const int k : record.written) {
    TSFUSER_SUPPORT(!needsGradients(arguments[k]), "argument {} needs gradients, and is written in place", k);
  }
  for (const BuildRecord::Result& result : record.results) {
    // The gradient of as_strided is spread over all the elements that share an address.
    if (const auto k = static_cast<size_t>(result.number);
        result.kind == BuildRecord::Result::Kind::View && !result.detached && k < arguments.size()) {
      TSFUSER_SUPPORT(!needsGradients(arguments[k]) || !mayOverlapItself(arguments[k].toTensor()),
                      "a view is returned of argument {}, which is expanded and needs gradients", k);
    }
  }
}

// Adds to what the graph says what only the arguments at hand can tell.
Lifetime lifetimeOfArgument(Definition& definition, int k, Lifetime in_graph) {
  const std::vector<int>& written = definition.record().written;
  const at::Tensor& tensor = definition.arguments()[k].toTensor();
  // Autograd refuses to save an inference tensor.
  if (in_graph == Lifetime::Changes || tensor.is_inference() || std::count(written.begin(), written.end(), k) != 0) {
    return Lifetime::Changes;
  }
  // The autograd graph holds a leaf, to give it its gradient. Should a later call pass another kind of tensor here,
  // saving that may cost memory, but is still right.
  return tensor.requires_grad() && tensor.is_leaf() ? Lifetime::Retained : in_graph;
}

TensorLifetimes lifetimesOfTensors(Definition& definition, const Lifetimes& in_graph) {
  const BuildRecord& record = definition.record();
  TensorLifetimes lifetimes;
  for (size_t k = 0; k < record.inputs.size(); ++k) {
    if (const InputSource& input = record.inputs[k]; input.kind == InputSource::Kind::Tensor) {
      lifetimes[definition.fusion().inputs()[k]] =
          lifetimeOfArgument(definition, input.number, in_graph.ofInput(input.number));
    }
  }
  // Results may be views of one allocation. If one of them may be saved, all are safe from writes.
  for (size_t k = 0; k < record.results.size(); ++k) {
    const int allocation = record.results[k].number - static_cast<int>(definition.arguments().size());
    if (record.results[k].kind != BuildRecord::Result::Kind::Host && allocation >= 0) {
      Lifetime& lifetime =
          lifetimes.try_emplace(record.allocations[allocation].tensor, Lifetime::Changes).first->second;
      if (lifetime != Lifetime::Retained && in_graph.ofResult(k) != Lifetime::Changes) {
        lifetime = in_graph.ofResult(k);
      }
    }
  }
  return lifetimes;
}

// The order in which a library step gives `value` or takes it, or else gives any result of its sizes.
std::optional<std::vector<int>> libraryOrderFor(Fusion& fusion, const TensorView& value) {
  std::optional<std::vector<int>> alike;
  for (size_t k = 0; k < fusion.exprCount(); ++k) {
    const Expr& expr = *fusion.expr(k);
    if (expr.kind != ExprKind::Library) {
      continue;
    }
    const auto operand = std::find(expr.operands.begin(), expr.operands.end(), &value);
    if (expr.output == &value) {
      return expr.call->result_orders[expr.result];
    }
    if (operand != expr.operands.end()) {
      return expr.call->operands[operand - expr.operands.begin()].order;
    }
    if (!alike && expr.output->sizes() == value.sizes()) {
      alike = expr.call->result_orders[expr.result];
    }
  }
  return alike;
}

// Makes `value` an output that only backward sees. It takes the axis order of a library step's tensor, an output or an
// input of its sizes, so that nothing need transpose it.
TensorView* storeForBackward(Definition& definition, TensorView* value) {
  const Indices sizes = value->sizes();
  Tensors others = definition.fusion().outputs();
  others.insert(others.end(), definition.fusion().inputs().begin(), definition.fusion().inputs().end());
  const auto alike = std::find_if(others.begin(), others.end(), [&](const TensorView* other) {
    return other->sizes() == sizes && other->layout().strides.size() == sizes.size() && extentsOf(*other) == sizes;
  });
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  if (const std::optional<std::vector<int>> own = libraryOrderFor(definition.fusion(), *value)) {
    order = *own;
  } else if (alike != others.end()) {
    const Indices& strides = (*alike)->layout().strides;
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return strides[a].hint() > strides[b].hint(); });
  }
  definition.materialize(value, stridesInOrder(sizes, order));
  return definition.record().allocations.back().tensor;
}

void addBackward(Definition& definition, const Lifetimes& lifetimes) {
  checkArguments(definition);
  BuildRecord& record = definition.record();
  const Tensors sources = gradientSources(definition);
  Tensors roots = definition.fusion().outputs();
  for (const BuildRecord::Allocation& allocation : record.allocations) {
    roots.push_back(allocation.tensor);
  }
  const TensorSet needing = needingGradients(roots, sources);
  for (const TensorView* output : definition.fusion().outputs()) {
    const Expr& expr = *output->definition();
    TSFUSER_SUPPORT(expr.kind != ExprKind::Write || needing.count(expr.operands[1]) == 0,
                    "values that need gradients are written to an argument");
  }
  Tensors outputs;
  for (const BuildRecord::Allocation& allocation : record.allocations) {
    if (needing.count(allocation.tensor) != 0) {
      outputs.push_back(allocation.tensor);
    }
  }
  if (outputs.empty()) {
    return;
  }
  const auto store = [&](TensorView* value) { return storeForBackward(definition, value); };
  std::vector<std::shared_ptr<Backward>> backwards;
  for (NodePlan& plan :
       planBackward(definition.fusion(), outputs, sources, lifetimesOfTensors(definition, lifetimes), store)) {
    backwards.push_back(std::make_shared<Backward>(definition, std::move(plan)));
  }
  record.observer = [backwards = std::move(backwards)](const Launched& call) { recordNodes(backwards, call); };
}

Program::Options takingGradients(Program::Options options) {
  options.takes_gradients = true;
  return options;
}

}  // namespace

DifferentiableProgram::DifferentiableProgram(BuildFunction build, Lifetimes lifetimes, Options options)
    : Program(
          [build = std::move(build), lifetimes = std::move(lifetimes)](Definition& definition) {
            build(definition);
            if (c10::GradMode::is_enabled()) {
              addBackward(definition, lifetimes);
            }
          },
          takingGradients(options)) {}

}  // namespace tsfuser
