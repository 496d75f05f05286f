headpond_proto(headpond_locks_proto locks.proto)
target_sources(headpond_services PRIVATE file_locks.cc home.cc locker.cc queue.cc)
target_link_libraries(headpond_services PUBLIC headpond_locks_proto)

headpond_test(lock_queue_test SOURCES queue_test.cc LIBRARIES headpond_services)
