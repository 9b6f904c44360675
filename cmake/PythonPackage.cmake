# Links to the sources make an edit to a Python file take effect with no build.
set(source_dir ${PROJECT_SOURCE_DIR}/python/tsfuser)
file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE ${source_dir}
     ${source_dir}/*.py ${source_dir}/*.pyi ${source_dir}/*.typed)
file(GLOB_RECURSE old_files ${TSFUSER_PACKAGE_DIR}/*)
foreach(path IN LISTS old_files)
  if(IS_SYMLINK ${path} AND NOT EXISTS ${path})
    file(REMOVE ${path})
  endif()
endforeach()
foreach(path IN LISTS python_files)
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${TSFUSER_PACKAGE_DIR}/${folder})
  file(CREATE_LINK ${source_dir}/${path} ${TSFUSER_PACKAGE_DIR}/${path} SYMBOLIC)
endforeach()

# The package reads this before it loads any native code, to refuse another torch with a clear message.
file(CONFIGURE OUTPUT ${TSFUSER_PACKAGE_DIR}/_build_info.py CONTENT [[
VERSION = "@PROJECT_VERSION@"
TORCH_VERSION = "@TORCH_VERSION@"
CUDA_VERSION = "@TORCH_CUDA_VERSION@"
]] @ONLY)

# torch.compile finds its back ends through entry points. A wheel gets this one from pyproject.toml.
set(metadata_dir ${PROJECT_BINARY_DIR}/python/tsfuser.dist-info)
file(CONFIGURE OUTPUT ${metadata_dir}/METADATA CONTENT [[
Metadata-Version: 2.1
Name: tsfuser
Version: @PROJECT_VERSION@
]] @ONLY)
file(CONFIGURE OUTPUT ${metadata_dir}/entry_points.txt CONTENT [[
[torch_dynamo_backends]
tsfuser = tsfuser.fx.backend:compile_graph
]])

file(GLOB binding_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/*.cpp)
# pybind11 is the copy in torch's include folder: only modules of one pybind11 ABI can exchange torch's types.
Python_add_library(tsfuser_python MODULE WITH_SOABI ${binding_sources})
target_link_libraries(tsfuser_python PRIVATE tsfuser ${TORCH_ROOT}/lib/libtorch_python.so)
target_precompile_headers(tsfuser_python PRIVATE ${standard_headers} <torch/csrc/jit/python/pybind_utils.h>)
set_target_properties(tsfuser_python PROPERTIES
  OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${TSFUSER_PACKAGE_DIR} CXX_VISIBILITY_PRESET hidden)
