set(sources commands.cc entry.cc examination.cc folder.cc own_store.cc placing.cc serving.cc store.cc terms.cc
  verifier.cc)
target_sources(headpond_services PRIVATE ${sources})
# None of it is on a path where speed matters.
set_property(SOURCE ${sources} TARGET_DIRECTORY headpond_services PROPERTY COMPILE_OPTIONS -O1 -g1)
