#include "jit_pass/autograd/backward.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "fuser/error.h"
#include "fuser/ops/primitives.h"
#include "jit_pass/builder/strides.h"
#include "kernel_cache/program/modes.h"
#include "kernel_cache/program/signature.h"

namespace tsfuser {
namespace {

Tensors allocatedTensors(const Recipe& recipe, const std::vector<int>& numbers) {
  Tensors tensors;
  for (const int number : numbers) {
    tensors.push_back(recipe.allocations[number].tensor);
  }
  return tensors;
}

// `gradient` as a tensor of `dtype`. A seed that was only widened on its way is itself again.
TensorView* narrowed(TensorView* gradient, DataType dtype) {
  const Expr* expr = gradient->definition();
  const bool is_widened = expr != nullptr && expr->kind == ExprKind::Elementwise && expr->op == Op::Cast &&
                          expr->operands[0]->dtype() == dtype;
  return is_widened ? expr->operands[0] : cast(gradient, dtype);
}

Program::Options optionsAfter(Definition& forward) {
  Program::Options options = forward.recipe().options;
  options.rethrow = true;  // there is no unfused backward to fall back on
  return options;
}

}  // namespace

Backward::Backward(Definition& forward, const std::vector<int>& outputs, const Tensors& sources)
    : derivative_(forward.fusion(), allocatedTensors(forward.recipe(), outputs), sources),
      program_([this](Definition& backward) { define(backward); }, optionsAfter(forward)) {
  const Derivative::Needs& needs = derivative_.needs();
  Recipe& recipe = forward.recipe();
  TSFUSER_SUPPORT(!needs.accumulates || !wantsDeterminism(), "backward needs atomics, which are not deterministic");
  std::unordered_map<const TensorView*, int> input_numbers;
  for (const TensorView* input : forward.fusion().inputs()) {
    input_numbers.emplace(input, static_cast<int>(input_numbers.size()));
  }

  for (const TensorView* source : needs.sources) {
    const int argument = recipe.inputs[input_numbers.at(source)].number;
    wiring_.edges.push_back(argument);
    sources_.push_back({source->dtype(), {}});
    for (const AxisPattern& axis : patternOf(forward.arguments()[argument].toTensor())) {
      sources_.back().order.push_back(axis.axis);
    }
  }
  for (const TensorView* input : needs.inputs) {
    const int number = input_numbers.at(input);
    const InputSource& source = recipe.inputs[number];
    if (source.kind == InputSource::Kind::Tensor) {
      TSFUSER_SUPPORT(std::count(recipe.written.begin(), recipe.written.end(), source.number) == 0,
                      "argument {} is written, but backward needs it as it was", source.number);
      inputs_.push_back({false, wiring_.arguments.size(), input->dtype()});
      wiring_.arguments.push_back(source.number);
    } else {
      inputs_.push_back({true, wiring_.parameters.size(), input->dtype()});
      wiring_.parameters.push_back(number);
    }
  }
  wiring_.seeded = outputs;
  wiring_.seeded_results = needs.differentiable_results;
  for (TensorView* result : needs.results) {
    std::vector<int> order(result->rank());
    std::iota(order.begin(), order.end(), 0);
    wiring_.results.push_back(static_cast<int>(recipe.allocations.size()));
    forward.materialize(result, stridesInOrder(result->sizes(), order));
    if (wiring_.results.size() <= wiring_.seeded_results) {
      wiring_.seeded.push_back(wiring_.results.back());
    }
  }
  recipe.observed = needs.symbols;
  for (const Index& symbol : needs.symbols) {
    lowest_.push_back(symbol.lowest());
  }
}

void Backward::define(Definition& backward) const {
  const size_t first_parameter = lowest_.size();
  const size_t first_argument = first_parameter + wiring_.parameters.size();
  const size_t first_result = first_argument + wiring_.arguments.size();
  const size_t first_seed = first_result + wiring_.results.size();
  const size_t first_edge = first_seed + wiring_.seeded.size();

  // Sizes are forward's own expressions, so that backward is as specialised as forward is, and no more.
  std::unordered_map<const TensorView*, size_t> seed_arguments;
  const auto tensor = [&](size_t k, const Indices& sizes) {
    return backward.addTensor(k, sizes, backward.describe(k, sizes).second);
  };
  Derivative::Arguments arguments;
  for (size_t k = 0; k < lowest_.size(); ++k) {
    arguments.symbols.push_back(backward.symbol(k, lowest_[k]));
  }
  arguments.inputs = [&](size_t k, const Indices& sizes) {
    const Input& input = inputs_[k];
    return input.is_parameter ? backward.rawScalar(first_parameter + input.number, input.dtype)
                              : tensor(first_argument + input.number, sizes);
  };
  arguments.results = [&](size_t k, const Indices& sizes) { return tensor(first_result + k, sizes); };
  arguments.seeds = [&](size_t k, const Indices& sizes) -> TensorView* {
    if (backward.arguments()[first_seed + k].isNone()) {
      return nullptr;
    }
    TensorView* seed = tensor(first_seed + k, sizes);
    seed_arguments.emplace(seed, first_seed + k);
    return seed;
  };
  for (size_t k = 0; k < sources_.size(); ++k) {
    arguments.wanted.push_back(!backward.arguments()[first_edge + k].isNone());
  }

  const Tensors gradients = derivative_.build(backward.fusion(), arguments);
  // As in eager, the terms of a sum share one gradient.
  std::map<std::tuple<const TensorView*, DataType, std::vector<int>>, Memory> made;
  for (size_t k = 0; k < gradients.size(); ++k) {
    if (gradients[k] == nullptr) {
      backward.returnHost(backward.hostConstant(c10::IValue()));
      continue;
    }
    const auto [place, is_new] = made.try_emplace({gradients[k], sources_[k].dtype, sources_[k].order});
    if (is_new) {
      TensorView* gradient = narrowed(gradients[k], sources_[k].dtype);
      const auto seed = seed_arguments.find(gradient);
      place->second = seed != seed_arguments.end()
                          ? backward.argumentMemory(seed->second)
                          : backward.materialize(gradient, stridesInOrder(gradient->sizes(), sources_[k].order));
    }
    backward.returnTensor(place->second);
  }
}

}  // namespace tsfuser
