headpond_proto(headpond_stripes_proto stripes.proto)
set(sources crew.cc dealer.cc layout.cc once.cc settling.cc share.cc shared_staging.cc workshop.cc)
target_sources(headpond_services PRIVATE ${sources})
# The engine moves the bytes, and these only say which.
set_property(SOURCE ${sources} TARGET_DIRECTORY headpond_services PROPERTY COMPILE_OPTIONS -O1 -g1)
target_link_libraries(headpond_services PRIVATE headpond_stripes_proto)
