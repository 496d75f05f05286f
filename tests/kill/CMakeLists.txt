add_executable(kill-writers main.cc writer.cc)
target_compile_options(kill-writers PRIVATE -O1 -g1)
set_target_properties(kill-writers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
