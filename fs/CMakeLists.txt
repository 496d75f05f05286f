# headpond_fs is all that runs inside an application. headpond_pool adds what only a pool's keeper needs.
pkg_check_modules(PMEM REQUIRED IMPORTED_TARGET libpmem)
pkg_check_modules(XXHASH REQUIRED libxxhash)

set(volume_sources
    allocator.cc attributes.cc backing.cc cooling.cc delegation.cc description.cc entry.cc extents.cc file_lock.cc holder.cc index.cc
    inode.cc journal.cc lending.cc listing.cc lock.cc mapping.cc media.cc names.cc open.cc path_cache.cc path_of.cc question.cc range_lock.cc read.cc rename.cc
    shared_contents.cc shared_contents_ranges.cc
    resize.cc segment.cc session.cc shared_locks.cc shared_names.cc sharing.cc transaction.cc version.cc volume.cc walk.cc whole_file.cc write.cc xattr.cc)
set(keeper_sources
    check.cc checkpoint.cc create_state.cc cutter.cc handover.cc leasing.cc leasing_names.cc metadata.cc pool.cc pool_file.cc rebuild.cc replica.cc
    retention.cc rights.cc salvage.cc spill_file.cc spill_in.cc spill_out.cc spill_places.cc spill_tier.cc spill_walk.cc
    survey.cc survey_inodes.cc)

add_library(headpond_fs STATIC ${volume_sources})
target_include_directories(headpond_fs SYSTEM PRIVATE ${PMEM_INCLUDE_DIRS} ${XXHASH_INCLUDE_DIRS})
target_compile_options(headpond_fs PRIVATE -fno-exceptions -fno-rtti -ffunction-sections)
target_link_libraries(headpond_fs PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_library(headpond_pool STATIC ${keeper_sources})
target_include_directories(headpond_pool SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(headpond_pool PUBLIC headpond_fs PRIVATE PkgConfig::PMEM)

if(NOT HEADPOND_TESTS)
  return()
endif()

# Optimizing code that is full of a sanitizer's checks takes longer than its quick tests do.
set(for_tests -O1 -g1)
if(HEADPOND_SANITIZE MATCHES "address")
  set(for_tests -O0 -g1)
endif()

# The same code with a hook before every shared load and store. The linter sees it once, above.
add_library(headpond_fs_hooked STATIC ${volume_sources} ${keeper_sources})
set_target_properties(headpond_fs_hooked PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
# Most of the time for these small files goes on their headers.
set_target_properties(headpond_fs_hooked PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 24)
target_compile_definitions(headpond_fs_hooked PUBLIC HEADPOND_STORE_HOOK)
target_compile_options(headpond_fs_hooked PRIVATE ${for_tests})
target_include_directories(headpond_fs_hooked SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(headpond_fs_hooked PUBLIC PkgConfig::PMEM Threads::Threads ${CMAKE_DL_LIBS})

add_library(headpond_fs_testing STATIC testing/interrupt.cc testing/test_volume.cc)
target_compile_options(headpond_fs_testing PRIVATE ${for_tests})
target_link_libraries(headpond_fs_testing PUBLIC headpond_fs_hooked)

add_library(headpond_fs_trials STATIC testing/damage.cc testing/pool_image.cc testing/power_recorder.cc
                                      testing/power_trials.cc testing/scenarios.cc testing/tenancy.cc)
target_compile_options(headpond_fs_trials PRIVATE ${for_tests})
target_link_libraries(headpond_fs_trials PUBLIC headpond_fs_testing)

headpond_test(fs_test
              SOURCES file_lock_test.cc file_test.cc leasing_test.cc names_test.cc numa_test.cc pool_test.cc replica_test.cc shortcut_test.cc
                      shared_contents_test.cc
                      version_test.cc
              LIBRARIES headpond_fs_trials GTest::gmock)
headpond_test(fs_crash_test
              SOURCES check_test.cc corruption_test.cc death_test.cc handover_test.cc power_cut_test.cc
              LIBRARIES headpond_fs_trials GTest::gmock)
headpond_test(fs_spill_test SOURCES spill_crash_test.cc spill_places_test.cc spill_test.cc testing/spilling.cc
              LIBRARIES headpond_fs_trials GTest::gmock)
headpond_test(fs_race_test SOURCES interleaving_test.cc race_test.cc LIBRARIES headpond_fs_testing)

# Links only with Clang's libFuzzer: see scripts/sanitize.
add_executable(fuzz-pool EXCLUDE_FROM_ALL testing/fuzz_pool.cc)
target_link_libraries(fuzz-pool PRIVATE headpond_fs_trials)
target_link_options(fuzz-pool PRIVATE -fsanitize=fuzzer)
