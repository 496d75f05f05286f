target_sources(headpond_services PRIVATE agreement.cc plan.cc sharing.cc)

headpond_proto(headpond_leases_proto leases.proto)
target_sources(headpond_services PRIVATE
  borrower.cc borrower_recalls.cc copies.cc endings.cc lease_terms.cc leases.cc lender.cc loans.cc long_calls.cc
  name_lender.cc reserve.cc succession.cc turns.cc)
target_link_libraries(headpond_services PUBLIC headpond_leases_proto)
add_subdirectory(seats)
add_subdirectory(contents)
add_subdirectory(locks)
add_subdirectory(stripes)
