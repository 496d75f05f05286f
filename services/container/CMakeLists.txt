set(sources access.cc libraries.cc runtimes.cc)
target_sources(headpond_services PRIVATE ${sources})
file(RELATIVE_PATH libexec_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR})
set_source_files_properties(${sources} TARGET_DIRECTORY headpond_services PROPERTIES
  COMPILE_OPTIONS "-O1;-g1" COMPILE_DEFINITIONS HEADPOND_LIBEXEC_FROM_BIN="${libexec_from_bin}")

configure_file(check-container.sh ${PROJECT_BINARY_DIR}/libexec/headpond/check-container.sh COPYONLY)
install(FILES check-container.sh DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/headpond)
