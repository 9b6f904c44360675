// The cells of recurrent networks, and whole networks over sequences so short that the host bounds cuDNN's kernels.

#include "jit_pass/builder/autocast.h"
#include "jit_pass/builder/ends_group.h"
#include "jit_pass/ops/composite.h"
#include "jit_pass/ops/library_call.h"

namespace tsfuser {
namespace {

// Each cell of an unrolled network may need a kernel of its own.
constexpr int64_t kMostUnrolledCells = 16;
// With more terms in its products, a network is better off with cuDNN, which multiplies in TF32 by default.
constexpr int64_t kMostUnrolledTerms = int64_t{1} << 29;

// The arguments of a whole network, after its input and its state.
constexpr size_t kParameters = 2;
constexpr size_t kHasBiases = 3;
constexpr size_t kLayers = 4;
constexpr size_t kDropout = 5;
constexpr size_t kTrain = 6;
constexpr size_t kBidirectional = 7;
constexpr size_t kBatchFirst = 8;

// The output, and for an LSTM the memory after it.
using State = Operands;

struct Cell {
  int64_t gates = 1;
  size_t states = 1;
  // The next state, from the linear maps of the input and of the last output.
  State (*step)(const Composite& op, const Operand& from_input, const Operand& from_output,
                const State& last) = nullptr;
};

State stepLstm(const Composite& op, const Operand& from_input, const Operand& from_output, const State& last) {
  const Operands gates = op.chunks(op("aten::add.Tensor", from_input, from_output), 4, 1);
  const auto gated = [&](size_t gate, const Operand& x) {
    return op("aten::mul.Tensor", op("aten::sigmoid", gates[gate]), x);
  };
  // As in eager's kernel, the output does not pass through the memory that is given, whose gradient may be asked for.
  const auto memory = [&] { return op("aten::add.Tensor", gated(1, last[1]), gated(0, op("aten::tanh", gates[2]))); };
  return {gated(3, op("aten::tanh", memory())), memory()};
}

State stepGru(const Composite& op, const Operand& from_input, const Operand& from_output, const State& last) {
  const Operands input = op.chunks(from_input, 3, 1);
  const Operands output = op.chunks(from_output, 3, 1);
  const auto gated = [&](size_t gate, const Operand& x) {
    return op("aten::mul.Tensor", op("aten::sigmoid", op("aten::add.Tensor", input[gate], output[gate])), x);
  };
  const Operand candidate = op("aten::tanh", op("aten::add.Tensor", input[2], gated(0, output[2])));
  return {op("aten::add.Tensor", candidate, gated(1, op("aten::sub.Tensor", last[0], candidate)))};
}

State stepTanh(const Composite& op, const Operand& from_input, const Operand& from_output, const State& /*last*/) {
  return {op("aten::tanh", op("aten::add.Tensor", from_input, from_output))};
}

State stepRelu(const Composite& op, const Operand& from_input, const Operand& from_output, const State& /*last*/) {
  return {op("aten::relu", op("aten::add.Tensor", from_input, from_output))};
}

State stateOf(const Call& call, const Cell& cell) {
  State state = call.argument(1).isList() ? call.tensors(1) : State{call.tensor(1)};
  TSFUSER_SUPPORT(state.size() == cell.states, "its state has {} parts", state.size());
  return state;
}

// One cell with its parameters: the weights for the input and for the output, and then their biases if it has them.
class Layer {
 public:
  Layer(const Call& call, const Cell& cell, Operands parameters)
      : op_(call), cell_(cell), parameters_(std::move(parameters)) {}

  // `input` has its features last, and the batch before those.
  Operand mapInput(const Operand& input, const State& state) const {
    TSFUSER_SUPPORT(state[0].rank() == 2, "its state is not a batch of vectors");
    const Index width = state[0].size(1);
    for (const Operand& part : state) {
      checkLayerOperand(part, {input.size(-2), width}, input);
    }
    const Index gates = width * cell_.gates;
    const std::array<Indices, 4> sizes{Indices{gates, input.size(-1)}, {gates, width}, {gates}, {gates}};
    for (size_t k = 0; k < parameters_.size(); ++k) {
      checkLayerOperand(parameters_[k], sizes.at(k), input);
    }
    return map(input, 0);
  }

  State step(const Operand& mapped_input, const State& last) const {
    return cell_.step(op_, mapped_input, map(last[0], 1), last);
  }

 private:
  Operand map(const Operand& x, size_t k) const {
    return parameters_.size() > 2 ? op_("aten::linear", x, parameters_[k], parameters_[k + 2])
                                  : op_("aten::linear", x, parameters_[k]);
  }

  Composite op_;
  Cell cell_;
  Operands parameters_;
};

void buildCell(Call& call, const Cell& cell) {
  constexpr size_t kFirstBias = 4;
  TSFUSER_SUPPORT(call.tensor(0).rank() == 2, "its input is not a batch of vectors");
  TSFUSER_SUPPORT(call.isNone(kFirstBias) == call.isNone(kFirstBias + 1), "it has only one bias");
  Operands parameters;
  for (size_t k = kParameters; k < call.size() && !call.isNone(k); ++k) {
    parameters.push_back(call.tensor(k));
  }
  const Layer layer(call, cell, parameters);
  const State state = stateOf(call, cell);
  for (const Operand& part : layer.step(layer.mapInput(call.tensor(0), state), state)) {
    call.giveContiguous(part.value(), part.dtype());
  }
}

void leaveToCudnnUnless(bool is_worth_unrolling, const char* reason) {
  if (!is_worth_unrolling) {
    throw EndsGroup(fmt::format("its network is not unrolled, as {}", reason));
  }
}

// The outputs of a layer for `sequence`, which is [length, batch, features]. `state` becomes the last state.
Operand runLayer(const Composite& op, const Layer& layer, const Operand& sequence, bool is_reversed, State& state) {
  const Operand mapped = layer.mapInput(sequence, state);
  const int64_t length = specialize(sequence.size(0));
  Operands outputs;
  for (int64_t k = 0; k < length; ++k) {
    state = layer.step(op("aten::select.int", mapped, 0, is_reversed ? length - 1 - k : k), state);
    outputs.insert(is_reversed ? outputs.begin() : outputs.end(), state[0]);
  }
  return op("aten::stack", outputs);
}

void checkWorthUnrolling(const Call& call, int64_t layers) {
  const Operand input = call.tensor(0);
  leaveToCudnnUnless(!call.flag(kTrain) || call.pinned(kDropout).toDouble() == 0, "it has dropout");
  leaveToCudnnUnless(!isAutocastOn(call.deviceOf(input).type()), "autocast is on");
  const Index& length = input.size(call.flag(kBatchFirst) ? 1 : 0);
  leaveToCudnnUnless(holds(length <= kMostUnrolledCells / layers), "it has too many steps");
  leaveToCudnnUnless(call.definition().pinIfSteady(length), "the number of its steps changes");
  Index weights = 0;
  for (const Operand& parameter : call.tensors(kParameters)) {
    weights = weights + parameter.numel();
  }
  leaveToCudnnUnless(holds(weights * input.size(0) * input.size(1) <= kMostUnrolledTerms), "it is large");
}

void buildNetwork(Call& call, const Cell& cell) {
  const int64_t directions = call.flag(kBidirectional) ? 2 : 1;
  const int64_t layers = call.integer(kLayers) * directions;
  const int64_t count = call.flag(kHasBiases) ? 4 : 2;
  const Operands parameters = call.tensors(kParameters);
  leaveToCudnnUnless(layers > 0 && static_cast<int64_t>(parameters.size()) == layers * count, "it has projections");
  TSFUSER_SUPPORT(call.tensor(0).rank() == 3 && !call.tensor(0).isEmpty(), "its input is not a batch of sequences");
  checkWorthUnrolling(call, layers);

  const Composite op(call);
  const auto swapOrder = [&](const Operand& x) {
    return call.flag(kBatchFirst) ? op("aten::transpose.int", x, 0, 1) : x;
  };
  const State first = stateOf(call, cell);
  std::vector<Operands> last(cell.states);
  Operand sequence = swapOrder(call.tensor(0));
  Operands outputs;
  for (int64_t k = 0; k < layers; ++k) {
    State state;
    for (const Operand& part : first) {
      TSFUSER_SUPPORT(part.rank() == 3 && holds(equal(part.size(0), layers)), "it has no state for each layer");
      state.push_back(op("aten::select.int", part, 0, k));
    }
    const Layer layer(call, cell, {parameters.begin() + k * count, parameters.begin() + (k + 1) * count});
    outputs.push_back(runLayer(op, layer, sequence, /*is_reversed=*/!outputs.empty(), state));
    for (size_t part = 0; part < state.size(); ++part) {
      last[part].push_back(state[part]);
    }
    if (static_cast<int64_t>(outputs.size()) == directions) {
      sequence = op("aten::cat", std::exchange(outputs, {}), 2);
    }
  }
  call.give(swapOrder(sequence));
  for (const Operands& parts : last) {
    call.give(op("aten::stack", parts));
  }
}

// A layer with a projection has one parameter more than two weights and two biases.
std::optional<size_t> mostParameters(const ConstantArguments& arguments) {
  if (arguments.at(kLayers) == nullptr || arguments.at(kBidirectional) == nullptr) {
    return std::nullopt;
  }
  const int64_t layers = arguments[kLayers]->toInt() * (arguments[kBidirectional]->toBool() ? 2 : 1);
  return layers > 0 && layers <= kMostUnrolledCells ? std::optional<size_t>(5 * layers) : std::nullopt;
}

}  // namespace

void addRecurrentRows(OpRows& rows) {
  const size_t first = rows.size();
  const std::pair<std::string, Cell> kinds[] = {{"aten::lstm", {4, 2, stepLstm}},
                                                {"aten::gru", {3, 1, stepGru}},
                                                {"aten::rnn_tanh", {1, 1, stepTanh}},
                                                {"aten::rnn_relu", {1, 1, stepRelu}}};
  for (const auto& [name, cell] : kinds) {
    rows.push_back({name + "_cell", OpKind::Library, [cell = cell](Call& call) { buildCell(call, cell); }});
    addRow(rows, {name + ".input", OpKind::Library, [cell = cell](Call& call) { buildNetwork(call, cell); }})
        .with(&OpRow::most_parameters, mostParameters);
  }
  NewRows(rows, first).with(&OpRow::slow_alone, SlowAlone::Always);
}

}  // namespace tsfuser
