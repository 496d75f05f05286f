# What is installed beside the programs, and how CPack makes packages of it all.
include(CMakePackageConfigHelpers)
set(templates ${CMAKE_CURRENT_LIST_DIR}/package)
set(configured ${PROJECT_BINARY_DIR}/package)

# Programs that use headpond.h find it from where these files are, so an installation can be moved.
install(EXPORT headpond NAMESPACE headpond:: FILE headpondConfig.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/headpond)
write_basic_package_version_file(${configured}/headpondConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${configured}/headpondConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/headpond)
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${templates}/headpond.pc.in ${configured}/headpond.pc @ONLY)
install(FILES ${configured}/headpond.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES LICENSE README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY workflows DESTINATION ${CMAKE_INSTALL_DATADIR}/headpond USE_SOURCE_PERMISSIONS
  PATTERN __pycache__ EXCLUDE)

find_program(HEADPOND_PYTHON python3 DOC "Writes the man pages and the completions")
if(HEADPOND_PYTHON AND NOT CMAKE_CROSSCOMPILING AND NOT HEADPOND_SANITIZE)
  set(help ${PROJECT_BINARY_DIR}/help)
  add_custom_command(OUTPUT ${help}/man1/headpond.1
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${help}
    COMMAND ${HEADPOND_PYTHON} ${templates}/describe.py $<TARGET_FILE:headpond> ${help}
    DEPENDS headpond ${templates}/describe.py ${templates}/completion.bash ${templates}/completion.zsh
    COMMENT "Writing the man pages and the completions" VERBATIM)
  add_custom_target(headpond_help ALL DEPENDS ${help}/man1/headpond.1)
  install(DIRECTORY ${help}/man1 DESTINATION ${CMAKE_INSTALL_MANDIR})
  install(FILES ${help}/headpond DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES ${help}/_headpond DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
elseif(NOT HEADPOND_SANITIZE)
  message(WARNING "There will be no man pages or completions: they need python3, and a command that runs here.")
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_VENDOR "")
set(CPACK_PACKAGE_FILE_NAME headpond-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_COMPONENTS_ALL Unspecified dkms)

# For the two scripts, which CPack runs.
foreach(directory BINDIR DATADIR DOCDIR LIBDIR LIBEXECDIR MANDIR)
  set(CPACK_HEADPOND_${directory} ${CMAKE_INSTALL_${directory}})
endforeach()
set(CPACK_HEADPOND_BUILD ${PROJECT_BINARY_DIR})
foreach(part FUSE SLURM ZOOKEEPER)
  set(CPACK_HEADPOND_WITH_${part} ${HEADPOND_WITH_${part}})
endforeach()
set(CPACK_PROJECT_CONFIG_FILE ${templates}/Formats.cmake)
foreach(script postinst prerm)
  configure_file(${templates}/dkms/${script}.in ${configured}/dkms/${script} @ONLY)
endforeach()
include(CPack)
