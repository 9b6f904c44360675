#pragma once

// PyTorch's CUDA headers include the CUDA runtime's, and those include two headers that come only with the CUDA
// compiler. This folder stands in for them where there is no toolkit. To a host compiler, most of their words are
// empty.

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define CUDARTAPI
#define CUDARTAPI_CDECL
// NOLINTEND(bugprone-reserved-identifier)
