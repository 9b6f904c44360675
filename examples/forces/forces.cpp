// Relaxes a chain of atoms under a saved model's energy, with forces from autograd. Nothing here names tsfuser: linking
// the library, or preloading it, is enough.
//
//     forces MODEL.pt [cuda|cpu]

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cmath>
#include <cstdio>
#include <vector>

namespace {

constexpr int64_t kAtoms = 64;
constexpr int kSteps = 10;
constexpr double kStepSize = 0.01;

void relax(const char* model_path, c10::Device device) {
  torch::jit::Module model = torch::jit::load(model_path, device);

  std::vector<double> coordinates;
  for (int64_t atom = 0; atom < kAtoms; ++atom) {
    const auto turn = static_cast<double>(atom);
    coordinates.insert(coordinates.end(), {0.6 * turn, std::sin(turn), std::cos(turn)});
  }
  at::Tensor positions = at::from_blob(coordinates.data(), {kAtoms, 3}, at::kDouble).to(device);
  const at::Tensor pairs = at::triu_indices(kAtoms, kAtoms, /*offset=*/1).to(device);

  for (int step = 0; step < kSteps; ++step) {
    positions = positions.detach().requires_grad_();
    const at::Tensor energy = model.forward({positions, pairs[0], pairs[1]}).toTensor();
    const at::Tensor forces = -torch::autograd::grad({energy}, {positions})[0];
    std::printf("step %d: energy %.12f, largest force %.12f\n", step, energy.item<double>(),
                forces.abs().max().item<double>());
    positions = positions + kStepSize * forces;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::fputs("usage: forces MODEL.pt [cuda|cpu]\n", stderr);
    return 2;
  }
  try {
    relax(argv[1], c10::Device(argc == 3 ? argv[2] : "cuda"));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "forces: %s\n", error.what());
    return 1;
  }
}
