headpond_proto(headpond_chain_proto replication.proto)
set(sources copy.cc delivery.cc placement.cc plan.cc receiver.cc replication.cc roster.cc shipper.cc wire.cc)
target_sources(headpond_services PRIVATE ${sources})
set_property(SOURCE ${sources} TARGET_DIRECTORY headpond_services PROPERTY COMPILE_OPTIONS -g1)
target_link_libraries(headpond_services PRIVATE headpond_chain_proto)

if(TARGET services_test)
  target_sources(services_test PRIVATE placement_test.cc)
endif()
