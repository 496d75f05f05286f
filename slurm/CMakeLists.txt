if(NOT HEADPOND_WITH_SLURM)
  return()
endif()

# Slurm's programs supply the spank_ and slurm_ functions when they load it.
add_library(headpond_spank MODULE command.c location.c node.c plugin.c submit.c)
set_target_properties(headpond_spank PROPERTIES PREFIX "" C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(headpond_spank SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_compile_definitions(headpond_spank PRIVATE HEADPOND_COMMAND="${CMAKE_INSTALL_FULL_BINDIR}/headpond")
file(RELATIVE_PATH command_from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR}/headpond)
set_property(SOURCE location.c PROPERTY COMPILE_DEFINITIONS HEADPOND_COMMAND_FROM_LIBRARY="${command_from_library}")
target_link_libraries(headpond_spank PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS headpond_spank LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(FILES job_submit.lua site.toml DESTINATION ${CMAKE_INSTALL_DATADIR}/headpond)
