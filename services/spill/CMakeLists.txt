target_sources(headpond_services PRIVATE plan.cc prefetch.cc spill.cc)
