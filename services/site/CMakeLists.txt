add_library(headpond_site STATIC
  allocation.cc buffer_commands.cc cgroup.cc claims.cc commits.cc custody.cc datawarp.cc device.cc drain.cc
  evidence.cc hooks.cc job.cc kept.cc lending.cc loans.cc looking.cc losses.cc notes.cc placement.cc process.cc
  registry.cc request.cc scheduler.cc site_file.cc slot.cc submit.cc verbs.cc waiter.cc)
# None of it is on a path where speed matters.
target_compile_options(headpond_site PRIVATE -O1 -g1)
target_link_libraries(headpond_site
  PUBLIC headpond_services PRIVATE fmt::fmt nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
target_link_libraries(headpond PRIVATE headpond_site)

headpond_test(site_test SOURCES claims_test.cc datawarp_test.cc site_file_test.cc LIBRARIES headpond_site)
