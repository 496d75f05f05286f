add_subdirectory(controller)
add_subdirectory(differential)
add_subdirectory(kill)
add_subdirectory(programs)
