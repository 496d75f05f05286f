find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.0)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(headpond_services STATIC
  base/system.cc
  base/text.cc
  base/volume_access.cc
  buffer/capacity.cc
  buffer/home.cc
  buffer/mount_point.cc
  buffer/protocol.cc
  buffer/routes.cc
  command/child.cc
  command/commands.cc
  command/control.cc
  command/doctor.cc
  command/environment.cc
  command/launcher.cc
  command/manifest.cc
  command/progress_bar.cc
  command/report.cc
  command/report_json.cc
  command/settings.cc
  command/settings_file.cc
  command/stage.cc
  command/start.cc
  daemon/buffer.cc
  daemon/daemon.cc
  daemon/housekeeper.cc
  daemon/keeper.cc
  daemon/log.cc
  daemon/numa.cc
  daemon/receptionist.cc
  daemon/shared_end.cc
  daemon/stager.cc
  daemon/staging_calls.cc
  daemon/transfer.cc
  staging/contents.cc
  staging/context.cc
  staging/copiers.cc
  staging/copy_routes.cc
  staging/draft.cc
  staging/file_copy.cc
  staging/filter.cc
  staging/hard_links.cc
  staging/host_store.cc
  staging/item.cc
  staging/ledger.cc
  staging/peers.cc
  staging/piece.cc
  staging/scan.cc
  staging/tally.cc
  staging/throttle.cc
  staging/unchanged.cc
  staging/volume_store.cc
  staging/watch.cc)
file(RELATIVE_PATH library_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(headpond_services PRIVATE FUSE_USE_VERSION=35)
set_property(SOURCE command/environment.cc PROPERTY COMPILE_DEFINITIONS HEADPOND_LIBRARY_FROM_BIN="${library_from_bin}")
target_link_libraries(headpond_services
  PUBLIC headpond_pool headpond_fs Threads::Threads
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog tomlplusplus::tomlplusplus
    $<TARGET_NAME_IF_EXISTS:PkgConfig::FUSE3> PkgConfig::HWLOC PkgConfig::XXHASH)

add_executable(headpond command/main.cc)
target_link_libraries(headpond PRIVATE headpond_services CLI11::CLI11)
install(TARGETS headpond)

# These are all templates from libraries: slow to optimize, and off every path where speed matters.
set_property(SOURCE buffer/protocol.cc command/main.cc command/report.cc command/report_json.cc command/settings_file.cc daemon/log.cc
  PROPERTY COMPILE_OPTIONS -O1 -g1)

headpond_test(services_test
  SOURCES base/text_test.cc buffer/capacity_test.cc buffer/protocol_test.cc command/settings_test.cc
    command/manifest_test.cc grant/users_test.cc staging/copy_routes_test.cc
  LIBRARIES headpond_services)

add_subdirectory(net)
add_subdirectory(advise)
add_subdirectory(darshan)
add_subdirectory(container)
add_subdirectory(grant)
add_subdirectory(group)
add_subdirectory(failover)
add_subdirectory(fuse)
add_subdirectory(monitor)
add_subdirectory(persistent)
add_subdirectory(replication)
add_subdirectory(sharing)
add_subdirectory(site)
add_subdirectory(spill)
add_subdirectory(spread)
