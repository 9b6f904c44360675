// Thread block clusters (compute capability 9.0 and up). Another block's shared memory may be touched only between two
// calls of clusterSync(): before the first that block may not have started, and after the last it may have ended.
#pragma once

#include "tsfuser/base.cuh"

#ifdef __CUDACC__

// A barrier for all threads of the cluster, which also orders their memory accesses.
__device__ __forceinline__ void clusterSync() {
  asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
}

// clusterSync() in two halves, with work between them that the other blocks need not wait for.
__device__ __forceinline__ void clusterArrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
__device__ __forceinline__ void clusterWait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The address that `shared` has in block `rank` of this cluster.
template <class T>
__device__ __forceinline__ T* clusterShared(T* shared, int rank) {
  T* mapped;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(shared), "r"(rank));
  return mapped;
}

__device__ __forceinline__ int clusterRank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ __forceinline__ int clusterSize() {
  int size;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  return size;
}

#else

inline void clusterSync() { tsfuser_block.wait(emulator::Scope::Cluster, nullptr); }
inline void clusterArrive() {}
inline void clusterWait() { clusterSync(); }
template <class T>
inline T* clusterShared(T* shared, int rank) { return (T*)tsfuser_block.shared_of(shared, rank); }
inline int clusterRank() { return tsfuser_block.cluster_rank; }
inline int clusterSize() { return tsfuser_block.cluster_size; }

#endif
