add_executable(scenarios-controller scenarios.c)
target_include_directories(scenarios-controller PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(scenarios-controller PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
