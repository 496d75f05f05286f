headpond_proto(headpond_failover_proto failover.proto)
set(sources arbiter.cc bulletin.cc commands.cc ending.cc failover.cc homes.cc hopeless.cc monitor.cc recovery.cc
  seat_watch.cc settings.cc stand_in.cc takeovers.cc will.cc zookeeper.cc)
target_sources(headpond_services PRIVATE ${sources})
# None of it is on a path where speed matters.
set_property(SOURCE ${sources} TARGET_DIRECTORY headpond_services PROPERTY COMPILE_OPTIONS -O1 -g1)
if(HEADPOND_WITH_ZOOKEEPER)
  target_include_directories(headpond_services SYSTEM PRIVATE ${ZOOKEEPER_INCLUDE_DIR})
else()
  set_property(SOURCE zookeeper.cc TARGET_DIRECTORY headpond_services PROPERTY COMPILE_DEFINITIONS HEADPOND_NO_ZOOKEEPER)
endif()
target_link_libraries(headpond_services PRIVATE headpond_failover_proto ${CMAKE_DL_LIBS})
