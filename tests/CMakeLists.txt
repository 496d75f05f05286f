add_subdirectory(differential)
add_subdirectory(kill)
