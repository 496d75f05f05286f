headpond_proto(headpond_stripes_proto stripes.proto)
target_sources(headpond_services PRIVATE
  crew.cc dealer.cc layout.cc once.cc settling.cc share.cc shared_staging.cc workshop.cc)
target_link_libraries(headpond_services PRIVATE headpond_stripes_proto)
