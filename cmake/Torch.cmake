# Defines torch::headers and torch::libraries, from a libtorch archive or the torch that Python imports.
# TorchConfig.cmake is of no use here: it insists on nvcc, which nothing in this project needs.

if(TSFUSER_LIBTORCH)
  include(${CMAKE_CURRENT_LIST_DIR}/TorchOfArchive.cmake)
else()
  include(${CMAKE_CURRENT_LIST_DIR}/TorchOfPython.cmake)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/Targets.cmake)
tsfuser_import_torch(${TORCH_ROOT} ${TORCH_CXX11_ABI} "${TORCH_CUDA_VERSION}")

if(TORCH_CUDA_VERSION)
  # The wheels that torch depends on carry both headers. A toolkit serves when torch came another way.
  string(REGEX MATCH "^[0-9]+" TORCH_CUDA_MAJOR ${TORCH_CUDA_VERSION})
  cmake_path(REPLACE_FILENAME TORCH_ROOT nvidia OUTPUT_VARIABLE wheels)
  set(where HINTS ${wheels}/cu${TORCH_CUDA_MAJOR} ${wheels}/cuda_runtime ${wheels}/cuda_nvrtc ENV CUDA_HOME
            PATHS /usr/local/cuda PATH_SUFFIXES include)
  find_path(CUDA_DRIVER_INCLUDE_DIR cuda.h ${where} REQUIRED NO_CACHE)
  find_path(NVRTC_INCLUDE_DIR nvrtc.h ${where} REQUIRED NO_CACHE)
endif()
