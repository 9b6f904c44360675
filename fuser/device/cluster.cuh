// Thread block clusters (compute capability 9.0 and up). Blocks send each other values through mailboxes in shared
// memory: a barrier across the cluster would also wait for every earlier store, and empty the L1 cache.
#pragma once

#include "tsfuser/base.cuh"

#ifdef __CUDACC__

// A barrier for all threads of the cluster, which also orders their memory accesses.
__device__ __forceinline__ void clusterSync() {
  asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
}

// The two halves of a barrier that orders only the opening of mailboxes. Nothing may be sent before it.
__device__ __forceinline__ void clusterArrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ __forceinline__ void clusterWait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

__device__ __forceinline__ uint32_t sharedAddress(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ __forceinline__ uint32_t sharedAddress(const void* shared, int rank) {
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(sharedAddress(shared)), "r"(rank));
  return mapped;
}

// Called by one thread of the block.
__device__ __forceinline__ void openMailbox(int64_t* mailbox) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n\tfence.mbarrier_init.release.cluster;"
               :: "r"(sharedAddress(mailbox)) : "memory");
}

// Sets board[index] in block `rank`, whose mailbox counts the bytes. A value takes at least 4.
template <class T>
__device__ __forceinline__ void send(int64_t* mailbox, int rank, T* board, int index, T value) {
  const uint32_t place = sharedAddress(board + index, rank);
  const uint32_t counter = sharedAddress(mailbox, rank);
  typename Word<sizeof(T)>::Type bits;
  memcpy(&bits, &value, sizeof(T));
  if constexpr (sizeof(T) == 8) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];"
                 :: "r"(place), "l"(uint64_t(bits.y) << 32 | bits.x), "r"(counter) : "memory");
  } else {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                 :: "r"(place), "r"(uint32_t(bits)), "r"(counter) : "memory");
  }
}

// Every thread waits until `bytes` have come, for the mailbox's use number `round`.
__device__ __forceinline__ void receive(int64_t* mailbox, int bytes, int round) {
  const uint32_t counter = sharedAddress(mailbox);
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(counter), "r"(bytes) : "memory");
  }
  uint32_t is_full;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(is_full) : "r"(counter), "r"(round & 1) : "memory");
  } while (!is_full);
}

#else

inline void clusterSync() { tsfuser_block.wait(emulator::Scope::Cluster, nullptr); }
inline void clusterArrive() {}
inline void clusterWait() { clusterSync(); }

// Here a mailbox is a count of bytes, which must come out as the receiver expects.
inline void openMailbox(int64_t* mailbox) { *mailbox = 0; }

template <class T>
inline void send(int64_t* mailbox, int rank, T* board, int index, T value) {
  *(T*)tsfuser_block.shared_of(board + index, rank) = value;
  *(int64_t*)tsfuser_block.shared_of(mailbox, rank) += sizeof(T) < 4 ? 4 : sizeof(T);
}

inline void receive(int64_t* mailbox, int bytes, int round) {
  clusterSync();
  deviceAssert(*mailbox == int64_t(bytes) * (round + 1), "a mailbox got other bytes than it waits for");
}

#endif
