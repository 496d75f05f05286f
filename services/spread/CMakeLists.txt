headpond_proto(headpond_spread_proto spread.proto)
target_sources(headpond_services PRIVATE
  broadcast.cc errands.cc exporter.cc facts.cc links.cc muster.cc packer.cc paths.cc remote_store.cc scatter.cc
  source_digest.cc spread.cc tree.cc unpacker.cc)
target_link_libraries(headpond_services PUBLIC headpond_spread_proto)

headpond_test(spread_test SOURCES spread_test.cc LIBRARIES headpond_services)
if(HEADPOND_TESTS AND TARGET headpond_grpc)
  add_dependencies(spread_test headpond_grpc)
endif()
