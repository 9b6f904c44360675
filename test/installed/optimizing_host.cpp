// Uses the installed headers: optimizing_host IN.pt OUT.pt

#include <torch/csrc/jit/serialization/import.h>

#include "jit_pass/optimize.h"
#include "kernel_cache/fusion_executor.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    return 2;
  }
  tsfuser::optimize(torch::jit::load(argv[1])).save(argv[2]);
}
