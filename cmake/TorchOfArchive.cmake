# Sets the TORCH_ variables for the libtorch in the folder TSFUSER_LIBTORCH, from the build settings in its headers.

file(REAL_PATH ${TSFUSER_LIBTORCH} TORCH_ROOT)
set(torch_settings_file ${TORCH_ROOT}/include/caffe2/core/macros.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_settings_file})
file(READ ${torch_settings_file} torch_settings)

string(REGEX MATCH [["TORCH_VERSION", "([0-9.]+)]] _ "${torch_settings}")
set(TORCH_VERSION "${CMAKE_MATCH_1}")
if(TORCH_VERSION VERSION_LESS 2.10)
  message(FATAL_ERROR "tsfuser needs libtorch 2.10 or later, and ${TORCH_ROOT} has ${TORCH_VERSION}")
endif()
string(REGEX MATCH [["CUDA_VERSION", "([0-9.]*)]] _ "${torch_settings}")
set(TORCH_CUDA_VERSION "${CMAKE_MATCH_1}")
set(TORCH_CXX11_ABI 1)  # the archives of these releases have no other
set(TORCH_CXX_STANDARD 17)
if(TORCH_VERSION VERSION_GREATER_EQUAL 2.12)
  set(TORCH_CXX_STANDARD 20)
endif()
message(STATUS "Found libtorch ${TORCH_VERSION}: ${TORCH_ROOT}")
