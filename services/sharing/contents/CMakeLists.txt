headpond_proto(headpond_contents_proto contents.proto)
target_sources(headpond_services PRIVATE
  contents.cc context.cc evictor.cc fetcher.cc file_map.cc files.cc fresh_run.cc home.cc locator.cc own_copy.cc
  publisher.cc transfers.cc watched_pages.cc)
target_link_libraries(headpond_services PUBLIC headpond_contents_proto)
