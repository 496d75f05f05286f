# The benchmark is an ordinary POSIX program: it must link nothing of Headpond's.
add_executable(posix-bench data_rows.cc main.cc name_rows.cc overhead_rows.cc worker.cc)
target_link_libraries(posix-bench PRIVATE Threads::Threads)
# Whatever the build type, so that figures never come from unoptimized loops.
target_compile_options(posix-bench PRIVATE -O2)
