headpond_proto(headpond_chain_proto replication.proto)
set(sources copy.cc delivery.cc placement.cc plan.cc receiver.cc replication.cc roster.cc shipper.cc
  shipper_status.cc wire.cc)
target_sources(headpond_services PRIVATE ${sources})
set_property(SOURCE ${sources} TARGET_DIRECTORY headpond_services PROPERTY COMPILE_OPTIONS -g1)
target_link_libraries(headpond_services PRIVATE headpond_chain_proto)

headpond_test(replication_test SOURCES chain_test.cc placement_test.cc LIBRARIES headpond_services headpond_chain_proto)
if(HEADPOND_TESTS AND TARGET headpond_grpc)
  add_dependencies(replication_test headpond_grpc)
endif()
