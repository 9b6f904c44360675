cmake_minimum_required(VERSION 3.22)
set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug, or Quick, which compiles faster and runs slower")
project(tsfuser VERSION 0.1.0 LANGUAGES CXX)

# A libtorch archive on CMAKE_PREFIX_PATH serves in place of a Python's torch, unless a Python is named.
if(NOT Python_EXECUTABLE)
  find_path(TSFUSER_LIBTORCH include/torch/script.h PATHS ${CMAKE_PREFIX_PATH} NO_DEFAULT_PATH NO_CACHE)
endif()
include(CMakeDependentOption)
cmake_dependent_option(TSFUSER_BUILD_PYTHON "Build the Python package" ON "NOT TSFUSER_LIBTORCH" OFF)
option(TSFUSER_BUILD_TESTS "Build the GoogleTest executables and the examples" ON)
option(TSFUSER_WERROR "Treat compiler warnings as errors" OFF)
set(TSFUSER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/Torch.cmake)
include(cmake/Toolchain.cmake)
include(cmake/Embed.cmake)

# The build folder holds an importable package with the wheel's layout.
set(TSFUSER_PACKAGE_DIR ${PROJECT_BINARY_DIR}/python/tsfuser)

# A layer is every .cpp file in the folder of its name.
function(tsfuser_add_layer folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT TORCH_CUDA_VERSION)
    list(FILTER sources EXCLUDE REGEX "/kernel_cache/cuda/[^/]*$")
  endif()
  file(CONFIGURE OUTPUT generated/empty.cpp CONTENT "")
  add_library(tsfuser_${folder} OBJECT ${sources} ${PROJECT_BINARY_DIR}/generated/empty.cpp)
  target_link_libraries(tsfuser_${folder} PUBLIC tsfuser_headers)
endfunction()

add_library(tsfuser_headers INTERFACE)
target_include_directories(tsfuser_headers INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(tsfuser_headers INTERFACE torch::headers)

# Precompiled headers cut the time for a file that includes TorchScript to a third.
set(standard_headers <algorithm> <functional> <map> <memory> <optional> <unordered_map> <variant> <vector>
                     <fmt/format.h> <fmt/ranges.h>)
set(torchscript_headers ${standard_headers} <torch/csrc/jit/ir/ir.h> <torch/csrc/autograd/custom_function.h>)

tsfuser_add_layer(fuser)
target_precompile_headers(tsfuser_fuser PRIVATE ${standard_headers})
tsfuser_embed(tsfuser_fuser deviceHeaders fuser/device/*.cuh)

tsfuser_add_layer(kernel_cache)
target_precompile_headers(tsfuser_kernel_cache PRIVATE ${standard_headers} <ATen/core/Tensor.h> <ATen/core/ivalue.h>)
tsfuser_embed(tsfuser_kernel_cache emulatorHeaders kernel_cache/emulator/include/*.h)
if(TORCH_CUDA_VERSION)
  target_include_directories(tsfuser_kernel_cache SYSTEM PRIVATE ${CUDA_DRIVER_INCLUDE_DIR} ${NVRTC_INCLUDE_DIR})
  target_compile_definitions(tsfuser_kernel_cache PRIVATE TSFUSER_WITH_CUDA TSFUSER_CUDA_MAJOR=${TORCH_CUDA_MAJOR})
  # These stand-ins are searched last, so that a toolkit's own headers win.
  set_source_files_properties(kernel_cache/cuda/allocator_pool.cpp PROPERTIES
    COMPILE_OPTIONS "-idirafter;${PROJECT_SOURCE_DIR}/kernel_cache/cuda/include")
endif()
# AddressSanitizer cannot follow the emulator from stack to stack, and neither can a shadow stack.
set_source_files_properties(kernel_cache/emulator/fiber.cpp kernel_cache/emulator/grid.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-fno-sanitize=address;-fcf-protection=none" SKIP_PRECOMPILE_HEADERS ON)

tsfuser_add_layer(jit_pass)
target_precompile_headers(tsfuser_jit_pass PRIVATE ${torchscript_headers})

if(NOT CMAKE_BUILD_TYPE OR CMAKE_BUILD_TYPE STREQUAL Quick)
  target_compile_options(tsfuser_fuser PRIVATE -O1)
  target_compile_options(tsfuser_kernel_cache PRIVATE -O1)
endif()

add_library(tsfuser SHARED
  $<TARGET_OBJECTS:tsfuser_fuser> $<TARGET_OBJECTS:tsfuser_kernel_cache> $<TARGET_OBJECTS:tsfuser_jit_pass>)
target_link_libraries(tsfuser PUBLIC tsfuser_headers torch::libraries PRIVATE ${CMAKE_DL_LIBS})
# The disk cache tells builds of the compiler apart by their IDs.
target_link_options(tsfuser PRIVATE LINKER:-Bsymbolic-functions LINKER:--build-id)
set_target_properties(tsfuser PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${TSFUSER_PACKAGE_DIR}/lib)
tsfuser_add_public_target(tsfuser)

if(TSFUSER_BUILD_PYTHON)
  include(cmake/PythonPackage.cmake)
endif()
include(cmake/Install.cmake)
if(TSFUSER_BUILD_TESTS)
  include(cmake/Tests.cmake)
endif()
