add_subdirectory(hook)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND CMAKE_SIZEOF_VOID_P EQUAL 8 AND HEADPOND_HAS_GLIBC)
  add_library(headpond_preload SHARED
    async_calls.cc attribute_calls.cc connection.cc copy_calls.cc data_calls.cc descriptor_calls.cc descriptor_table.cc
    direct.cc dispatch.cc exec.cc fork.cc gate.cc kernel_calls.cc location.cc lock_calls.cc mapping_calls.cc mappings.cc
    name_calls.cc open_file.cc preload.cc process_link.cc romio.cc rules.cc settings.cc sharing.cc signals.cc stand_in.cc
    growth.cc key.cc portable/libc_check.cc program.cc socket_calls.cc working_directory.cc xattr_calls.cc)
  target_link_libraries(headpond_preload PRIVATE headpond_fs headpond_hook)
  target_include_directories(headpond_preload SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
  # A handler reads the user's pointers as they come, and counts on the fault if one is null.
  target_compile_options(headpond_preload PRIVATE
    -fno-exceptions -fno-rtti -fno-plt -fno-delete-null-pointer-checks)
  target_link_options(headpond_preload PRIVATE -static-libgcc
    LINKER:--as-needed,-z,defs,-z,now,-z,initfirst,-z,nodelete,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

  add_executable(loosen portable/loosen.cc)
  set_target_properties(loosen PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_custom_command(TARGET headpond_preload POST_BUILD COMMAND loosen $<TARGET_FILE:headpond_preload> VERBATIM)
else()
  add_library(headpond_preload SHARED unsupported.cc)
endif()

target_sources(headpond_preload PRIVATE file_api.cc staging_api.cc)
configure_file(headpond.h ${PROJECT_BINARY_DIR}/include/headpond.h COPYONLY)
install(FILES headpond.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set_target_properties(headpond_preload PROPERTIES OUTPUT_NAME headpond EXPORT_NAME headpond)
install(TARGETS headpond_preload EXPORT headpond
  LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
