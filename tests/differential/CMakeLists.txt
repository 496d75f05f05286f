# It makes system calls by number, some of which only x86-64 has.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_executable(differential attribute_calls.cc crew.cc data_calls.cc descriptor_calls.cc kernel_calls.cc
                 lock_calls.cc main.cc mapping_calls.cc name_calls.cc paths.cc process_calls.cc run.cc tree.cc)
  target_compile_options(differential PRIVATE -O1 -g1)
  # A run starts it hundreds of times.
  target_link_options(differential PRIVATE -static-libstdc++ -static-libgcc)
  set_target_properties(differential PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
endif()
