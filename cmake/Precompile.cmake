# Much of the time for a small file goes on the libraries' headers, so those are compiled once. The linter does
# without, and so still finds an #include that is missing. Include this file last.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR CMAKE_DISABLE_PRECOMPILE_HEADERS)
  return()
endif()

set(standard_headers <algorithm> <array> <atomic> <charconv> <chrono> <condition_variable> <deque> <filesystem>
  <functional> <future> <map> <memory> <mutex> <optional> <set> <shared_mutex> <span> <string> <thread>
  <unordered_map> <vector>)
set(empty_source ${PROJECT_BINARY_DIR}/precompiled.cc)
file(CONFIGURE OUTPUT ${empty_source} CONTENT "")

# share_headers(OWNER TARGET...): a target whose flags do not suit the owner's result reads the headers as usual.
function(share_headers owner)
  set_target_properties(${owner} PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
  foreach(target ${ARGN})
    if(TARGET ${target})
      target_precompile_headers(${target} REUSE_FROM ${owner})
      set_target_properties(${target} PROPERTIES PCH_WARN_INVALID OFF)
    endif()
  endforeach()
endfunction()

if(HEADPOND_TESTS)
  # A program, since code for one is compiled with other flags than a library's.
  add_executable(headers_for_tests ${empty_source})
  target_link_libraries(headers_for_tests PRIVATE GTest::gtest_main)
  target_compile_options(headers_for_tests PRIVATE ${HEADPOND_TEST_OPTIONS})
  target_precompile_headers(headers_for_tests PRIVATE ${standard_headers} <gtest/gtest.h>)
  set_target_properties(headers_for_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/CMakeFiles)
  get_property(tests GLOBAL PROPERTY HEADPOND_TEST_PROGRAMS)
  share_headers(headers_for_tests ${tests})
endif()
if(HEADPOND_SANITIZE)
  return()
endif()

target_precompile_headers(headpond_services PRIVATE ${standard_headers} <fmt/core.h>
  <google/protobuf/generated_message_util.h> <google/protobuf/message_lite.h> <google/protobuf/repeated_field.h>)
set_target_properties(headpond_services PROPERTIES PCH_WARN_INVALID OFF)

add_library(headers_for_libraries STATIC ${empty_source})
target_precompile_headers(headers_for_libraries PRIVATE ${standard_headers})
set(libraries headpond_endpoint headpond_fs_testing headpond_fs_trials headpond_grpc headpond_margo
  headpond_planner headpond_pool headpond_site)
share_headers(headers_for_libraries ${libraries})

# A precompiled header loses the pragmas with which std::string silences these false alarms of the optimizer.
foreach(target headpond_services ${libraries})
  if(TARGET ${target})
    target_compile_options(${target} PRIVATE -Wno-array-bounds -Wno-stringop-overflow -Wno-stringop-overread)
  endif()
endforeach()
