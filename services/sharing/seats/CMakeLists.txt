headpond_proto(headpond_seats_proto seats.proto)
set(sources ../lease_log.cc ../seats.cc calls.cc departure.cc log_pages.cc places.cc registry.cc roll_call.cc seating.cc)
target_sources(headpond_services PRIVATE ${sources})
# None of these is on a path where speed matters.
set_property(SOURCE departure.cc registry.cc roll_call.cc TARGET_DIRECTORY headpond_services PROPERTY COMPILE_OPTIONS -O1 -g1)
target_link_libraries(headpond_services PRIVATE headpond_seats_proto)

headpond_test(lease_log_test SOURCES lease_log_test.cc LIBRARIES headpond_services)
