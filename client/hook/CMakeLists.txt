include(CheckSymbolExists)
check_symbol_exists(__GLIBC__ features.h HEADPOND_HAS_GLIBC)
if(NOT (CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND CMAKE_SIZEOF_VOID_P EQUAL 8 AND HEADPOND_HAS_GLIBC))
  add_library(headpond_hook STATIC unsupported.cc)
  return()
endif()

find_package(zydis 4 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
# What runs inside an application needs nothing from libstdc++.
set(guest_options -fno-exceptions -fno-rtti)

add_library(headpond_plan OBJECT plan.cc)
target_include_directories(headpond_plan SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_options(headpond_plan PRIVATE ${guest_options})

add_library(headpond_planner STATIC
  planner/image.cc planner/listing.cc planner/number.cc planner/planner.cc $<TARGET_OBJECTS:headpond_plan>)
target_link_libraries(headpond_planner PUBLIC Zydis::Zydis)

# It runs with an empty environment, so it carries the path of its libraries.
add_executable(plan-hook planner/main.cc)
target_link_libraries(plan-hook PRIVATE headpond_planner)
set_target_properties(plan-hook PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/headpond INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS plan-hook DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/headpond)
file(RELATIVE_PATH installed_planner
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/headpond/plan-hook)

# If this libc cannot be planned the built-in plan is empty, and install() gives the reason.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libc.so.6
  OUTPUT_VARIABLE libc OUTPUT_STRIP_TRAILING_WHITESPACE)
file(REAL_PATH ${libc} libc)
set(plan ${CMAKE_CURRENT_BINARY_DIR}/libc.plan)
add_custom_command(OUTPUT ${plan}
  COMMAND sh -c [["$0" "$1" >"$2" || : >"$2"]] $<TARGET_FILE:plan-hook> ${libc} ${plan}
  DEPENDS plan-hook ${libc} COMMENT "Planning the patches for ${libc}" VERBATIM)
set_source_files_properties(embedded_plan.S PROPERTIES
  OBJECT_DEPENDS ${plan} COMPILE_DEFINITIONS HEADPOND_PLAN_FILE="${plan}")

add_library(headpond_hook STATIC
  hook.cc patch.cc plan_source.cc reason.cc run_planner.cc embedded_plan.S trampoline.S
  $<TARGET_OBJECTS:headpond_plan>)
target_compile_options(headpond_hook PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${guest_options}>")
target_compile_definitions(headpond_hook PRIVATE
  HEADPOND_PLANNER_IN_BUILD="../libexec/headpond/plan-hook" HEADPOND_PLANNER_INSTALLED="${installed_planner}")
# Before glibc 2.34 this also loads libpthread early enough to be patched.
target_link_libraries(headpond_hook PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

headpond_test(hook_planner_test SOURCES planner/planner_test.cc LIBRARIES headpond_planner)

if(NOT HEADPOND_TESTS OR HEADPOND_SANITIZE)
  return()
endif()
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)

add_library(hook_test_sites SHARED testing/sites.S)
set_target_properties(hook_test_sites PROPERTIES LINKER_LANGUAGE C)
add_library(hook_test_patcher SHARED testing/patcher.cc)
target_link_libraries(hook_test_patcher PRIVATE headpond_hook)
headpond_test(hook_patch_test SOURCES patch_test.cc LIBRARIES headpond_planner hook_test_patcher hook_test_sites)

# For tests/test_hook.py. The second preload has no built-in plan, so to it every libc is new.
# The two share a soname, so that the second, when preloaded, is taken for the first.
add_library(hook_test_preload SHARED testing/preload.cc)
add_library(hook_test_unplanned SHARED testing/preload.cc testing/no_plan.S)
foreach(preload hook_test_preload hook_test_unplanned)
  target_link_libraries(${preload} PRIVATE headpond_hook)
  target_compile_options(${preload} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${guest_options}>")
  target_link_options(${preload} PRIVATE LINKER:--as-needed,-z,defs,-z,now,-soname,libhook_test_preload.so)
  set_target_properties(${preload} PROPERTIES NO_SONAME ON)
endforeach()
add_executable(hook_probe testing/probe.cc)
target_link_libraries(hook_probe PRIVATE hook_test_preload Threads::Threads ${CMAKE_DL_LIBS})
