add_subdirectory(hook)
