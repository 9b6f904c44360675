// Calls a saved module without gradients, as a server does, and prints the time of a call. The module may have been
// scripted, traced or exported. Nothing here names tsfuser: linking the library is enough.
//
//     serve MODEL.pt cuda|cpu CALLS REQUEST.pt...
//
// A request is a tuple of tensors that torch.save wrote. Its result is written to REQUEST.pt.out, for torch.load.

#include <c10/core/GradMode.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>
#include <torch/cuda.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

namespace {

constexpr size_t kRounds = 7;

using Arguments = std::vector<c10::IValue>;

Arguments readRequest(const std::string& path, c10::Device device) {
  std::ifstream file(path, std::ios::binary);
  TORCH_CHECK(file, "cannot read ", path);
  const c10::IValue request = torch::jit::pickle_load({std::istreambuf_iterator<char>(file), {}});
  Arguments arguments;
  for (const c10::IValue& element : request.toTupleRef().elements()) {
    arguments.emplace_back(element.toTensor().to(device));
  }
  return arguments;
}

void writeResult(const std::string& path, const c10::IValue& result) {
  const std::vector<char> bytes = torch::jit::pickle_save(result);
  std::ofstream file(path, std::ios::binary);
  TORCH_CHECK(file.write(bytes.data(), static_cast<std::streamsize>(bytes.size())).flush(), "cannot write ", path);
}

// The median over several rounds, which leaves out the first, in which kernels are compiled.
double microsecondsPerCall(torch::jit::Module& model, const Arguments& arguments, c10::Device device, int calls) {
  std::array<double, kRounds> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) {
      model.forward(arguments);
    }
    if (device.is_cuda()) {
      torch::cuda::synchronize(device.index());
    }
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  std::sort(times.begin(), times.end());
  return times[kRounds / 2];
}

void serve(const char* model_path, c10::Device device, int calls, const std::vector<std::string>& requests) {
  TORCH_CHECK(calls > 0, "CALLS must be at least 1");
  const c10::NoGradGuard no_grad;
  torch::jit::Module model = torch::jit::load(model_path, device);
  for (const std::string& request : requests) {
    const Arguments arguments = readRequest(request, device);
    std::printf("%s: %.1f us\n", request.c_str(), microsecondsPerCall(model, arguments, device, calls));
    writeResult(request + ".out", model.forward(arguments));
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 5) {
    std::fputs("usage: serve MODEL.pt cuda|cpu CALLS REQUEST.pt...\n", stderr);
    return 2;
  }
  try {
    serve(argv[1], c10::Device(argv[2]), std::stoi(argv[3]), {argv + 4, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "serve: %s\n", error.what());
    return 1;
  }
}
