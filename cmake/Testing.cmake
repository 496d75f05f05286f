if(HEADPOND_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
endif()

# Test bodies are mostly macros, which are slow to optimize and gain nothing from it.
set(HEADPOND_TEST_OPTIONS -O0 -g1)

# headpond_test(NAME SOURCES file... [LIBRARIES library...]): a GoogleTest program, run by ctest.
function(headpond_test name)
  if(NOT HEADPOND_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gtest_main)
  target_compile_options(${name} PRIVATE ${HEADPOND_TEST_OPTIONS})
  set_property(GLOBAL APPEND PROPERTY HEADPOND_TEST_PROGRAMS ${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()
