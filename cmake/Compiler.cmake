# Language levels, warnings and the layout of the build tree, which mirrors an installation.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE HEADPOND_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(HEADPOND_WERROR)
  add_compile_options(-Werror)
endif()
if(HEADPOND_SANITIZE)
  # A memcpy or memset that GCC has expanded in line is invisible to the sanitizers.
  add_compile_options(-fsanitize=${HEADPOND_SANITIZE} -fno-sanitize-recover=all
                      -fno-builtin-memcpy -fno-builtin-memset -fno-builtin-memcmp)
  add_link_options(-fsanitize=${HEADPOND_SANITIZE})
endif()
if(HEADPOND_SANITIZE MATCHES "thread")
  add_compile_definitions(HEADPOND_THREAD_SANITIZER)
  # GCC warns that the sanitizer does not model fences. Ours order only reads that it is told to ignore.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
