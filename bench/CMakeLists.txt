# Whatever the build type, so that figures never come from unoptimized loops.
add_compile_options(-O2)

add_library(bench_worker STATIC worker.cc)
target_link_libraries(bench_worker PUBLIC Threads::Threads)

# These are ordinary POSIX programs: they must link nothing of Headpond's.
add_executable(posix-bench
  copy.cc data_rows.cc fxmark.cc main.cc mixes.cc name_rows.cc overhead_rows.cc scale.cc small_files.cc sync_rows.cc)
target_link_libraries(posix-bench PRIVATE bench_worker ${CMAKE_DL_LIBS})
add_executable(node-bench node.cc)
target_link_libraries(node-bench PRIVATE bench_worker)
add_executable(survivors-bench survivors.cc)

find_library(LEVELDB_LIBRARY leveldb)
if(LEVELDB_LIBRARY)
  add_executable(leveldb-bench leveldb.cc)
  target_link_libraries(leveldb-bench PRIVATE bench_worker ${LEVELDB_LIBRARY})
endif()

# The preload once more, with the counters compiled out, for the suite "counting". Only built on request.
add_library(headpond_uncounted SHARED EXCLUDE_FROM_ALL)
foreach(original headpond_fs headpond_preload)
  get_target_property(directory ${original} SOURCE_DIR)
  get_target_property(sources ${original} SOURCES)
  list(TRANSFORM sources PREPEND ${directory}/)
  target_sources(headpond_uncounted PRIVATE ${sources})
  set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS $<TARGET_PROPERTY:${original},COMPILE_OPTIONS>)
  target_include_directories(headpond_uncounted SYSTEM PRIVATE $<TARGET_PROPERTY:${original},INCLUDE_DIRECTORIES>)
endforeach()
target_compile_definitions(headpond_uncounted PRIVATE HEADPOND_UNCOUNTED)
target_link_options(headpond_uncounted PRIVATE $<TARGET_PROPERTY:headpond_preload,LINK_OPTIONS>)
target_link_libraries(headpond_uncounted PRIVATE headpond_hook Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(headpond_uncounted PROPERTIES OUTPUT_NAME headpond EXPORT_COMPILE_COMMANDS OFF
  COMPILE_OPTIONS "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/uncounted)
