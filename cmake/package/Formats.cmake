# Read by CPack once for each format, before it installs anything.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  # One archive holds everything. The module's source is installed only when it is asked for.
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${CPACK_HEADPOND_BUILD} headpond dkms /)
  return()
endif()

# The maintainer is whoever makes the package, named as for Debian's own tools.
if(NOT CPACK_PACKAGE_CONTACT)
  execute_process(COMMAND id -un OUTPUT_VARIABLE name OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  cmake_host_system_information(RESULT host QUERY HOSTNAME)
  set(address "${name}@${host}")
  if(NOT "$ENV{DEBFULLNAME}" STREQUAL "")
    set(name "$ENV{DEBFULLNAME}")
  endif()
  if(NOT "$ENV{DEBEMAIL}" STREQUAL "")
    set(address "$ENV{DEBEMAIL}")
  endif()
  if(address MATCHES "<")
    set(CPACK_PACKAGE_CONTACT "${address}")
  else()
    set(CPACK_PACKAGE_CONTACT "${name} <${address}>")
  endif()
endif()

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/Debian.cmake)

set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_NAME headpond)
set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_SECTION science)
set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/triggers)
set(CPACK_DEBIAN_UNSPECIFIED_DESCRIPTION
"Headpond gives a job its own file system on each node, in DRAM, persistent
memory or a local disk, and stages data in before the job and out after it.
Unmodified programs reach it through a preload library.")

set(CPACK_DEBIAN_DKMS_PACKAGE_NAME headpond-dkms)
set(CPACK_DEBIAN_DKMS_PACKAGE_SECTION kernel)
set(CPACK_DEBIAN_DKMS_PACKAGE_ARCHITECTURE all)
set(CPACK_DEBIAN_DKMS_PACKAGE_DEPENDS dkms)
set(CPACK_DEBIAN_DKMS_PACKAGE_RECOMMENDS headpond)
set(CPACK_DEBIAN_DKMS_PACKAGE_SUGGESTS "")
set(CPACK_DEBIAN_DKMS_PACKAGE_CONTROL_EXTRA
  ${CPACK_HEADPOND_BUILD}/package/dkms/postinst ${CPACK_HEADPOND_BUILD}/package/dkms/prerm)
set(CPACK_DEBIAN_DKMS_DESCRIPTION
"This is the source of Headpond's kernel module, which lets the jobs of several
users share one DAX device.")
