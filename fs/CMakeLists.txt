# headpond_fs is all that runs inside an application. headpond_pool adds what only a pool's keeper needs.
pkg_check_modules(PMEM REQUIRED IMPORTED_TARGET libpmem)
pkg_check_modules(XXHASH REQUIRED libxxhash)

set(volume_sources
    allocator.cc attributes.cc backing.cc description.cc entry.cc extents.cc file_lock.cc holder.cc index.cc
    inode.cc listing.cc lock.cc mapping.cc media.cc names.cc open.cc path_of.cc range_lock.cc read.cc rename.cc
    resize.cc segment.cc session.cc transaction.cc volume.cc walk.cc write.cc xattr.cc)
set(keeper_sources
    check.cc create_state.cc pool.cc pool_file.cc rebuild.cc salvage.cc survey.cc survey_inodes.cc)

add_library(headpond_fs STATIC ${volume_sources})
target_include_directories(headpond_fs SYSTEM PRIVATE ${PMEM_INCLUDE_DIRS} ${XXHASH_INCLUDE_DIRS})
target_compile_options(headpond_fs PRIVATE -fno-exceptions -fno-rtti -ffunction-sections)
target_link_libraries(headpond_fs PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

add_library(headpond_pool STATIC ${keeper_sources})
target_include_directories(headpond_pool SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(headpond_pool PUBLIC headpond_fs PRIVATE PkgConfig::PMEM)
