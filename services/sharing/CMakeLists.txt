target_sources(headpond_services PRIVATE agreement.cc plan.cc sharing.cc)

headpond_proto(headpond_leases_proto leases.proto)
target_link_libraries(headpond_services PUBLIC headpond_leases_proto)
add_subdirectory(seats)
