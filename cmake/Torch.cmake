# Defines torch::headers and torch::libraries from the torch that Python imports. TorchConfig.cmake is of no use here:
# it insists on nvcc, which nothing in this project needs.

set(python_components Interpreter)
if(TSFUSER_BUILD_PYTHON)
  list(APPEND python_components Development.Module)
endif()
if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS ${python_components})

# Importing torch takes seconds, so the answer is kept until the interpreter or its torch changes.
set(torch_facts ${PROJECT_BINARY_DIR}/generated/torch_facts.cmake)
include(${torch_facts} OPTIONAL)
if(NOT TORCH_PYTHON STREQUAL Python_EXECUTABLE OR "${TORCH_ROOT}/version.py" IS_NEWER_THAN "${torch_facts}")
  execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/describe_torch.py
                  OUTPUT_VARIABLE facts ERROR_VARIABLE error RESULT_VARIABLE failed)
  if(failed AND SKBUILD)
    # pip's isolated build hides the user's torch through PYTHONPATH, and that is the torch to build for.
    execute_process(COMMAND ${Python_EXECUTABLE} -E ${CMAKE_CURRENT_LIST_DIR}/describe_torch.py
                    OUTPUT_VARIABLE facts ERROR_VARIABLE error RESULT_VARIABLE failed)
  endif()
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no torch that will do. Install torch there, or choose another "
                        "interpreter with -DPython_EXECUTABLE=...\n${error}")
  endif()
  file(WRITE ${torch_facts} "${facts}set(TORCH_PYTHON [==[${Python_EXECUTABLE}]==])\n")
  include(${torch_facts})
  message(STATUS "Found torch ${TORCH_VERSION}: ${TORCH_ROOT}")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${TORCH_ROOT}/version.py)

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
