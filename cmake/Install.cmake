# An installed tree is lib/libtsfuser.so, lib/cmake/tsfuser and include/tsfuser. The Python package holds the same tree,
# in a wheel and in the build folder, so its folder is a CMake prefix too.

set(config_dir ${TSFUSER_PACKAGE_DIR}/lib/cmake/tsfuser)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(${config_dir}/tsfuserConfigVersion.cmake COMPATIBILITY SameMinorVersion)
configure_file(${CMAKE_CURRENT_LIST_DIR}/tsfuserConfig.cmake.in ${config_dir}/tsfuserConfig.cmake @ONLY)
configure_file(${CMAKE_CURRENT_LIST_DIR}/Targets.cmake ${config_dir}/Targets.cmake COPYONLY)
install(DIRECTORY ${config_dir} DESTINATION lib/cmake)

file(MAKE_DIRECTORY ${TSFUSER_PACKAGE_DIR}/include/tsfuser)
foreach(layer fuser kernel_cache jit_pass)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${layer} ${TSFUSER_PACKAGE_DIR}/include/tsfuser/${layer} SYMBOLIC)
  install(DIRECTORY ${layer} DESTINATION include/tsfuser FILES_MATCHING PATTERN *.h PATTERN device EXCLUDE)
endforeach()

install(TARGETS tsfuser LIBRARY DESTINATION lib)
if(SKBUILD)
  set_target_properties(tsfuser PROPERTIES INSTALL_RPATH $ORIGIN/../../torch/lib)
  set_target_properties(tsfuser_python PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../torch/lib")
  install(TARGETS tsfuser_python LIBRARY DESTINATION .)
  install(FILES ${TSFUSER_PACKAGE_DIR}/_build_info.py DESTINATION .)
else()
  set_target_properties(tsfuser PROPERTIES INSTALL_RPATH ${TORCH_ROOT}/lib)
endif()
