foreach(name async descriptors library mappings paths processes sharing signals)
  add_executable(scenarios-${name} ${name}.c)
  target_link_libraries(scenarios-${name} PRIVATE Threads::Threads rt ${CMAKE_DL_LIBS})
  set_target_properties(scenarios-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
endforeach()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_subdirectory(gate)
endif()
