set(sources display.cc meter.cc metrics.cc readings.cc screen.cc top.cc)
target_sources(headpond_services PRIVATE ${sources})
# None of it is on a path where speed matters.
set_property(SOURCE ${sources} TARGET_DIRECTORY headpond_services PROPERTY COMPILE_OPTIONS -O1 -g1)

option(HEADPOND_PROMETHEUS "Build the metrics server, if prometheus-cpp is found" ON)
if(NOT HEADPOND_PROMETHEUS)
  return()
endif()
pkg_check_modules(PROMETHEUS IMPORTED_TARGET prometheus-cpp-pull>=1.0)
if(NOT PROMETHEUS_FOUND)
  message(STATUS "prometheus-cpp was not found: --metrics will be refused")
  return()
endif()

add_library(headpond_metrics MODULE exposer.cc)
target_compile_options(headpond_metrics PRIVATE -O1 -g1)
target_link_libraries(headpond_metrics PRIVATE PkgConfig::PROMETHEUS)
target_link_options(headpond_metrics PRIVATE LINKER:-z,defs)
set_target_properties(headpond_metrics PROPERTIES PREFIX "" OUTPUT_NAME metrics
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/headpond INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS headpond_metrics LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/headpond)
add_dependencies(headpond headpond_metrics)
