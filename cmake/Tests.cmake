enable_testing()

find_package(GTest QUIET)
if(NOT TARGET GTest::gmock)
  message(STATUS "GoogleTest is not installed, so it is fetched. With no network, install it (libgmock-dev), or name "
                 "its source with -DFETCHCONTENT_SOURCE_DIR_GOOGLETEST=...")
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest GIT_REPOSITORY https://github.com/google/googletest GIT_TAG v1.15.2 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(googletest)
endif()

# Each test/<folder>/<name>.cpp is the executable <folder>_<name>, built with test/<folder>/support/*.cpp.
# Further arguments are headers to precompile.
function(tsfuser_add_tests folder library)
  file(GLOB support CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/test/${folder}/support/*.cpp)
  add_library(${folder}_support OBJECT ${support} ${PROJECT_BINARY_DIR}/generated/empty.cpp)
  target_link_libraries(${folder}_support PUBLIC tsfuser_headers GTest::gmock GTest::gtest_main)
  # Test code is compiled far more often than it is hot.
  target_compile_options(${folder}_support PUBLIC -O0)
  target_precompile_headers(${folder}_support PRIVATE ${ARGN} <gmock/gmock.h>)
  add_custom_target(${folder}_tests)

  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/test/${folder}/*.cpp)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    set(target ${folder}_${name})
    add_executable(${target} ${source})
    target_link_libraries(${target} PRIVATE ${library} ${folder}_support)
    target_precompile_headers(${target} REUSE_FROM ${folder}_support)
    # The same code model as the precompiled header's.
    target_compile_options(${target} PRIVATE -fPIC)
    set_target_properties(${target} PROPERTIES
      POSITION_INDEPENDENT_CODE OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
    add_dependencies(${folder}_tests ${target})
    add_test(NAME ${target} COMMAND ${target})
  endforeach()
endfunction()

tsfuser_add_tests(fuser tsfuser_fuser ${standard_headers})
tsfuser_add_tests(cpp tsfuser::tsfuser ${standard_headers} <ATen/ATen.h>)

file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.cpp)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE tsfuser::tsfuser)
  set_target_properties(example_${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES ENVIRONMENT TSFUSER_EMULATE=1)
endforeach()
