# tsfuser_embed(target function pattern) gives `target` a C++ function that returns the name and text of each file that
# matches `pattern`. The same file, run as a script, writes that function.

if(NOT CMAKE_SCRIPT_MODE_FILE)
  function(tsfuser_embed target function pattern)
    file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern})
    set(output ${PROJECT_BINARY_DIR}/generated/${function}.cpp)
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${CMAKE_COMMAND} -DFUNCTION=${function} "-DFILES=${files}" -DOUTPUT=${output}
              -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      DEPENDS ${files} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      VERBATIM)
    target_sources(${target} PRIVATE ${output})
  endfunction()
  return()
endif()

set(entries "")
foreach(path IN LISTS FILES)
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  string(APPEND entries "      {\"tsfuser/${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"fuser/codegen/device_headers.h\"

namespace tsfuser {

const std::vector<DeviceHeader>& ${FUNCTION}() {
  static const auto* const headers = new std::vector<DeviceHeader>{
${entries}  };
  return *headers;
}

}  // namespace tsfuser
")
