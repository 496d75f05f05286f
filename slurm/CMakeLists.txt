find_path(SLURM_INCLUDE_DIR slurm/spank.h)
if(NOT SLURM_INCLUDE_DIR)
  message(STATUS "No slurm/spank.h: the SPANK plugin is not built. Set SLURM_INCLUDE_DIR to build it.")
  return()
endif()

# Slurm's programs supply the spank_ and slurm_ functions when they load it.
add_library(headpond_spank MODULE command.c node.c plugin.c submit.c)
set_target_properties(headpond_spank PROPERTIES PREFIX "" C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(headpond_spank SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_compile_definitions(headpond_spank PRIVATE HEADPOND_COMMAND="${CMAKE_INSTALL_FULL_BINDIR}/headpond")
install(TARGETS headpond_spank LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES job_submit.lua site.toml DESTINATION ${CMAKE_INSTALL_DATADIR}/headpond)
