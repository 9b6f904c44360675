#include "jit_pass/autograd/differentiable_program.h"

#include <c10/core/GradMode.h>

#include "fuser/error.h"
#include "jit_pass/autograd/backward.h"
#include "jit_pass/autograd/node.h"
#include "jit_pass/needs_gradients.h"
#include "kernel_cache/arguments/signature.h"

namespace tsfuser {
namespace {

// Refuses what one node over fresh outputs cannot stand for.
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

void addBackward(Definition& definition) {
  checkArguments(definition);
  BuildRecord& record = definition.record();
  Tensors sources;
  for (size_t k = 0; k < record.inputs.size(); ++k) {
    const InputSource& input = record.inputs[k];
    if (input.kind == InputSource::Kind::Tensor && needsGradients(definition.arguments()[input.number])) {
      sources.push_back(definition.fusion().inputs()[k]);
    }
  }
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
  std::vector<int> outputs;
  for (size_t k = 0; k < record.allocations.size(); ++k) {
    if (needing.count(record.allocations[k].tensor) != 0) {
      outputs.push_back(static_cast<int>(k));
    }
  }
  if (!outputs.empty()) {
    record.observer = [backward = std::make_shared<Backward>(definition, outputs, sources)](const Launched& call) {
      recordNode(backward, call);
    };
  }
}

Program::Options takingGradients(Program::Options options) {
  options.takes_gradients = true;
  return options;
}

}  // namespace

DifferentiableProgram::DifferentiableProgram(BuildFunction build, Options options)
    : Program(
          [build = std::move(build)](Definition& definition) {
            build(definition);
            if (c10::GradMode::is_enabled()) {
              addBackward(definition);
            }
          },
          takingGradients(options)) {}

}  // namespace tsfuser
