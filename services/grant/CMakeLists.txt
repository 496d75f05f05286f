target_sources(headpond_services PRIVATE commands.cc grant.cc users.cc whole_device.cc)
set_property(SOURCE commands.cc grant.cc users.cc whole_device.cc TARGET_DIRECTORY headpond_services
  PROPERTY COMPILE_OPTIONS -O1 -g1)

# DKMS builds the module from here, for each kernel.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/kmod/ DESTINATION src/headpond-${PROJECT_VERSION} COMPONENT dkms
  EXCLUDE_FROM_ALL FILES_MATCHING REGEX "/([a-z]+\\.[ch]|Kbuild|Makefile|dkms\\.conf)$")
