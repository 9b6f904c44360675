# Finds Python, and sets the TORCH_ variables for the torch that it imports.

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
