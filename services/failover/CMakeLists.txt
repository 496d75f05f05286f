target_sources(headpond_services PRIVATE arbiter.cc homes.cc)
