target_sources(headpond_services PRIVATE loader.cc)
set_property(SOURCE loader.cc TARGET_DIRECTORY headpond_services
  PROPERTY COMPILE_DEFINITIONS HEADPOND_LIBRARY_FROM_BIN="${library_from_bin}")
target_link_libraries(headpond_services PRIVATE ${CMAKE_DL_LIBS})

if(NOT CRYPTO_FOUND)
  message(STATUS "Without OpenSSL no transport is built: buffers will be local to their nodes")
  return()
endif()

add_library(headpond_endpoint OBJECT calling.cc serving.cc wire.cc)
target_compile_definitions(headpond_endpoint PRIVATE OPENSSL_API_COMPAT=0x10100000L)
target_compile_options(headpond_endpoint PRIVATE -g1)
target_link_libraries(headpond_endpoint PUBLIC PkgConfig::CRYPTO Threads::Threads)

add_library(headpond_module OBJECT module.cc)

add_executable(transport-bench bench.cc)
target_link_libraries(transport-bench PRIVATE headpond_services)

headpond_test(net_test SOURCES transport_test.cc wire_test.cc ../group/group_test.cc
  LIBRARIES headpond_services headpond_endpoint)

function(headpond_transport name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_library(headpond_${name} MODULE ${arg_SOURCES})
  target_compile_options(headpond_${name} PRIVATE -g1)
  target_link_libraries(headpond_${name} PRIVATE headpond_endpoint headpond_module ${arg_LIBRARIES})
  target_link_options(headpond_${name} PRIVATE LINKER:--as-needed)
  set_target_properties(headpond_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/headpond INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS headpond_${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/headpond)
  add_dependencies(headpond headpond_${name})
  add_dependencies(transport-bench headpond_${name})
  if(TARGET net_test)
    add_dependencies(net_test headpond_${name})
  endif()
endfunction()

if(HEADPOND_WITH_GRPC)
  headpond_transport(grpc SOURCES grpc_link.cc LIBRARIES ${GRPC_LIBRARY} ${GPR_LIBRARY})
  target_include_directories(headpond_grpc SYSTEM PRIVATE ${GRPC_INCLUDE_DIR})
endif()
if(HEADPOND_WITH_MARGO)
  headpond_transport(margo SOURCES margo_bulk.cc margo_link.cc LIBRARIES PkgConfig::MARGO)
endif()
