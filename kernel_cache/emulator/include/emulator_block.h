// What a compiled kernel and the emulator share. Kernels are compiled without the standard library, so this includes
// nothing. Each block of a cluster runs in its own loaded copy of the kernel, with its own Block and shared memory.
#pragma once

namespace tsfuser_emulator {

struct Dimensions {
  unsigned x, y, z;
};

// A kernel parameter. A scalar is read from the start of `slot`, and a Global<T> has this very layout.
struct Argument {
  unsigned long long slot;
  long long bytes;
  long long offset;
};

enum class Scope { Warp, Block, Cluster };

// For `shared_of`: gives the address itself if any block of the cluster shares it, and otherwise null.
constexpr int kAnyRank = -0x7fffffff;

enum class Fault {
  Assertion,       // `address` is the message
  GlobalBounds,    // `count` elements from element `index` of the parameter whose value is `address`
  ArrayBounds,     // element `index` of an array of registers or shared memory
  SharedBounds,    // a vector of `count` bytes at `address`
  Misaligned,      // likewise
  DivisionByZero,  // which a GPU survives with a wrong result, and a CPU does not
};

struct Block {
  // Set by the kernel.
  void (*run_thread)();
  int parameter_count;
  unsigned char* static_shared_begin;
  unsigned char* static_shared_end;

  // Set by the emulator.
  Dimensions thread_index, block_index, block_size, grid_size;
  int lane, cluster_rank;
  const Argument* arguments;
  unsigned char* dynamic_shared_begin;
  unsigned char* dynamic_shared_end;
  void (*wait)(Scope scope, const void* call_site);
  unsigned (*shuffle)(unsigned value, int source_lane);
  void* (*shared_of)(const void* address, int rank);
  void (*fail)(Fault fault, const void* address, long long index, long long count);  // does not return
};

}  // namespace tsfuser_emulator
