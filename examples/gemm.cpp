// A matrix product as broadcast, multiply and sum, tiled by hand through shared memory. docs/scheduling.md walks
// through it. With no GPU, run it with TSFUSER_EMULATE=1.

#include <ATen/ATen.h>

#include <iostream>

#include "fuser/compile.h"
#include "fuser/ops/arithmetic.h"
#include "fuser/ops/inputs.h"
#include "kernel_cache/fusion_executor.h"

using namespace tsfuser;

int main() {
  constexpr int kTile = 16;
  constexpr int kDepth = 8;

  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* left = makeContiguousTensor(2);
  TensorView* right = makeContiguousTensor(2);
  fusion.addInput(left);
  fusion.addInput(right);
  TensorView* a = broadcast(left, {false, false, true});
  TensorView* b = broadcast(right, {true, false, false});
  TensorView* products = mul(a, b);
  TensorView* c = reductionOp(Op::Add, {1}, 0.0, products);
  fusion.addOutput(c);

  // [M, K, N] becomes [M tiles, N tiles, K tiles, 16 of M, 16 of N, 8 of K].
  c->split(2, kTile)->split(1, kDepth)->split(0, kTile)->reorder({{4, 1}, {1, 3}, {5, 4}, {3, 5}});
  // Eight running sums in each thread, added up at the end.
  TensorView* partial = c->rFactor({2});
  partial->computeAt(c, 2);
  products->computeAt(partial, -1);
  // The block loads one tile of each operand for each step along K, with a mapping of threads of its own.
  for (TensorView* tile : {a, b}) {
    tile->computeAt(products, 3)->setMemoryType(MemoryType::Shared);
    tile->merge(3)->merge(3)->split(3, kTile);
    tile->axis(3)->parallelize(ParallelType::TIDy);
    tile->axis(4)->parallelize(ParallelType::TIDx);
  }
  c->axis(0)->parallelize(ParallelType::BIDy);
  c->axis(1)->parallelize(ParallelType::BIDx);
  c->axis(2)->parallelize(ParallelType::TIDy);
  c->axis(3)->parallelize(ParallelType::TIDx);
  partial->axis(3)->parallelize(ParallelType::TIDy);
  partial->axis(4)->parallelize(ParallelType::TIDx);
  partial->axis(5)->parallelize(ParallelType::Unroll);
  std::cout << printKernel(fusion);

  const at::Tensor x = at::randn({50, 37});
  const at::Tensor y = at::randn({37, 41});
  const at::Device device = deviceFor(at::kCUDA) == nullptr ? at::kCPU : at::kCUDA;
  const bool agrees =
      at::allclose(FusionExecutor(fusion).run({x.to(device), y.to(device)})[0].cpu(), x.mm(y), 1e-4, 1e-4);
  std::cout << (agrees ? "It agrees with ATen.\n" : "It differs from ATen.\n");
  return agrees ? 0 : 1;
}
