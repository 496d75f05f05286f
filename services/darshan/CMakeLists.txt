target_sources(headpond_services PRIVATE profiling.cc)
set_property(SOURCE profiling.cc TARGET_DIRECTORY headpond_services PROPERTY COMPILE_OPTIONS -O1 -g1)

add_library(headpond_darshan_mode MODULE mode.c)
set_target_properties(headpond_darshan_mode PROPERTIES PREFIX "" OUTPUT_NAME darshan-mode
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/headpond)
target_link_libraries(headpond_darshan_mode PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(headpond headpond_darshan_mode)
install(TARGETS headpond_darshan_mode LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/headpond)
