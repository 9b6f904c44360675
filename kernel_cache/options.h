#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tsfuser {

enum class EmulatedGpu : uint8_t { H100, T4, A100, L4, B200 };

// TSFUSER_EMULATOR, a list of the words below and the name of a GPU.
struct EmulatorOptions {
  bool reverse = false;          // run threads and blocks last to first, which exposes a missing barrier
  bool tiny = false;             // pose as a tiny GPU, so that small tensors reach the schedules for large ones
  bool no_clusters = false;      // pose as a GPU without thread block clusters
  bool host_scalars = false;     // read 0-dim tensors on the host, as a GPU program reads those on the CPU
  bool nvrtc = false;            // also compile each kernel with NVRTC, and throw if that fails
  bool separate_memory = false;  // make device tensors unreadable to the host while a program is built
  bool partition = false;        // pose as a small part of a GPU, which cannot place the clusters that the whole can
  EmulatedGpu gpu = EmulatedGpu::H100;
};

// The environment's switches for compiling and running kernels.
struct Options {
  bool emulate = false;  // TSFUSER_EMULATE
  EmulatorOptions emulator;

  bool strict = false;  // TSFUSER_STRICT, or `fallback` in TSFUSER_DISABLE or PYTORCH_NVFUSER_DISABLE
  bool fma = true;      // off with `fma` in the same lists

  // TSFUSER_DUMP or PYTORCH_NVFUSER_DUMP
  bool dump_fusion_ir = false;
  bool dump_kernel_graph = false;
  bool dump_cuda_kernel = false;
  bool dump_launch_param = false;
  bool dump_bandwidth = false;

  std::string cache_dir;                       // TSFUSER_CACHE_DIR; empty when there is no home folder either
  int64_t cache_max_bytes = int64_t{1} << 30;  // TSFUSER_CACHE_MAX_MB; 0 turns the disk cache off
  std::string nvrtc_library;                   // TSFUSER_NVRTC; empty for the one that came with torch

  bool replay = true;           // TSFUSER_REPLAY
  bool replay_threads = false;  // TSFUSER_REPLAY_THREADS: capture even while other threads use the device
  int64_t replay_max_bytes = int64_t{1} << 30;  // TSFUSER_REPLAY_MAX_MB
};

// The options in force. They are read from the environment at the first call. The reference stays valid for ever.
const Options& options();

// Replace the options in force. Plans and kernels that exist already keep the options they were made with.
void setOptions(Options replacement);
void reloadOptions();

// 1, true, on and yes, or 0, false, off and no, in any case.
std::optional<bool> parseBoolean(std::string_view text);

// A boolean environment variable; nullopt if it is unset or empty, or, with a warning, if it is no boolean.
std::optional<bool> booleanFromEnvironment(const char* name);

}  // namespace tsfuser
