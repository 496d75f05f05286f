# Whatever the build type, so that figures never come from unoptimized loops.
add_compile_options(-O2)

add_library(bench_worker STATIC worker.cc)
target_link_libraries(bench_worker PUBLIC Threads::Threads)

# These are ordinary POSIX programs: they must link nothing of Headpond's.
add_executable(posix-bench
  copy.cc data_rows.cc fxmark.cc main.cc mixes.cc name_rows.cc overhead_rows.cc scale.cc small_files.cc sync_rows.cc)
target_link_libraries(posix-bench PRIVATE bench_worker ${CMAKE_DL_LIBS})
add_executable(survivors-bench survivors.cc)

find_library(LEVELDB_LIBRARY leveldb)
if(LEVELDB_LIBRARY)
  add_executable(leveldb-bench leveldb.cc)
  target_link_libraries(leveldb-bench PRIVATE bench_worker ${LEVELDB_LIBRARY})
endif()
