find_package(Protobuf REQUIRED)
add_custom_target(headpond_messages)  # Generates every header, for the linter.

# headpond_proto(NAME file.proto): a library of the messages in that file, which must have
# `option optimize_for = LITE_RUNTIME;`. Its header is included as "services/DIRECTORY/file.pb.h".
function(headpond_proto name file)
  file(RELATIVE_PATH relative ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set(root ${PROJECT_BINARY_DIR}/generated)
  string(REGEX REPLACE "\\.proto$" ".pb" stem ${root}/${relative})
  file(MAKE_DIRECTORY ${root})
  add_custom_command(OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc --cpp_out=${root} -I ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/${relative}
    DEPENDS ${file} VERBATIM)
  add_custom_target(${name}_sources DEPENDS ${stem}.cc ${stem}.h)
  add_dependencies(headpond_messages ${name}_sources)
  add_library(${name} STATIC ${stem}.cc)
  add_dependencies(${name} ${name}_sources)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(${name} PRIVATE -O1 -g0 -w)
  target_include_directories(${name} SYSTEM PUBLIC ${root})
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf-lite)
endfunction()
