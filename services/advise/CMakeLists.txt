file(RELATIVE_PATH libexec_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR})
target_sources(headpond_services PRIVATE launch.cc)
set_source_files_properties(launch.cc TARGET_DIRECTORY headpond_services PROPERTIES
  COMPILE_OPTIONS "-O1;-g1" COMPILE_DEFINITIONS HEADPOND_LIBEXEC_FROM_BIN="${libexec_from_bin}")

set(modules advice.py advice_page.py advice_text.py advise.py darshan_log.py file_roles.py)
set(copies ${modules})
list(TRANSFORM copies PREPEND ${PROJECT_BINARY_DIR}/libexec/headpond/advise/)
add_custom_command(OUTPUT ${copies} DEPENDS ${modules} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/libexec/headpond/advise
  COMMAND ${CMAKE_COMMAND} -E copy ${modules} ${PROJECT_BINARY_DIR}/libexec/headpond/advise)
add_custom_target(headpond_advise DEPENDS ${copies})
add_dependencies(headpond headpond_advise)
install(FILES ${modules} DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/headpond/advise)
