// A softmax, scheduled by hand: a block for each row. docs/scheduling.md walks through it.
// With no GPU, run it with TSFUSER_EMULATE=1.

#include <ATen/ATen.h>

#include <iostream>

#include "fuser/ops/arithmetic.h"
#include "fuser/ops/inputs.h"
#include "kernel_cache/fusion_executor.h"

using namespace tsfuser;

int main() {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContiguousTensor(2);
  fusion.addInput(x);
  TensorView* largest = reduce(Op::Max, {1}, x);
  TensorView* power = exp(sub(x, broadcast(largest, {false, true})));
  TensorView* total = reductionOp(Op::Add, {1}, 0.0, power);
  TensorView* y = div(power, broadcast(total, {false, true}));
  fusion.addOutput(y);

  // [rows, steps, 128], for every tensor.
  y->split(1, 128);
  y->axis(0)->parallelize(ParallelType::BIDx);
  y->axis(2)->parallelize(ParallelType::TIDx);
  propagateSchedule(y);
  // Each thread reduces its own steps, and then the block reduces across its threads.
  largest->rFactor({1});
  total->rFactor({1});
  // As deep as each tensor can go: `power` is needed on both sides of a reduction, so it stays in registers for the
  // row.
  x->computeAt(y, -1);

  const at::Tensor input = at::randn({16, 1000}).to(deviceFor(at::kCUDA) == nullptr ? at::kCPU : at::kCUDA);
  FusionExecutor executor(fusion);
  const bool agrees = at::allclose(executor.run({input})[0], at::softmax(input, 1), 1e-5, 1e-7);
  std::cout << executor.kernels()[0].source << (agrees ? "It agrees with ATen.\n" : "It differs from ATen.\n");
  return agrees ? 0 : 1;
}
