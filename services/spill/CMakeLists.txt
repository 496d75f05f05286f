target_sources(headpond_services PRIVATE plan.cc spill.cc)
