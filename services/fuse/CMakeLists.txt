if(HEADPOND_WITH_FUSE)
  target_sources(headpond_services PRIVATE
    attributes.cc call.cc caller.cc crew.cc files.cc lock_waiter.cc locks.cc mount.cc names.cc open_file.cc
    recent_lookups.cc)
else()
  target_sources(headpond_services PRIVATE absent.cc)
endif()
