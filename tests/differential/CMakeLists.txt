add_executable(differential data_calls.cc descriptor_calls.cc main.cc mapping_calls.cc name_calls.cc
               attribute_calls.cc paths.cc run.cc tree.cc)
target_compile_options(differential PRIVATE -O1 -g1)
set_target_properties(differential PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
