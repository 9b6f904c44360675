# The targets that both this build and an installed copy give to their users.

# Defines torch::headers and torch::libraries for the torch in the folder `root`.
function(tsfuser_import_torch root cxx11_abi cuda_version)
  # conda keeps the headers in the environment's own include folder.
  find_path(tsfuser_torch_include ATen/ATen.h PATHS ${root}/include ${root}/../../../../include
            NO_DEFAULT_PATH NO_CACHE REQUIRED)
  add_library(torch::headers INTERFACE IMPORTED)
  target_include_directories(torch::headers INTERFACE
    ${tsfuser_torch_include} ${tsfuser_torch_include}/torch/csrc/api/include)
  target_compile_definitions(torch::headers INTERFACE _GLIBCXX_USE_CXX11_ABI=${cxx11_abi})

  set(names c10 torch_cpu torch)
  if(cuda_version)
    list(APPEND names c10_cuda torch_cuda)
  endif()
  add_library(torch::libraries INTERFACE IMPORTED)
  foreach(name IN LISTS names)
    target_link_libraries(torch::libraries INTERFACE ${root}/lib/lib${name}.so)
  endforeach()
  target_link_libraries(torch::libraries INTERFACE torch::headers)
  # torch's own libraries find their dependencies at run time; the linker need not follow them.
  target_link_options(torch::libraries INTERFACE LINKER:--allow-shlib-undefined)
endfunction()

# Defines tsfuser::tsfuser. The library registers itself when it loads, so a program that calls nothing in it must keep
# it even under --as-needed.
function(tsfuser_add_public_target library)
  add_library(tsfuser::tsfuser INTERFACE IMPORTED)
  target_link_libraries(tsfuser::tsfuser INTERFACE -Wl,--push-state,--no-as-needed ${library} -Wl,--pop-state)
endfunction()
