// The handlers of the dispatch table, by the file that defines them. Each serves a family of system calls,
// whose differences the table's rows describe.
#pragma once

#include "client/request.h"

namespace headpond::client::calls {

using Handler = long(const Request&);

// data_calls.cc
Handler read, write, pread, pwrite, read_vector, write_vector, seek, truncate, truncate_open_file, allocate,
    sync_file, sync_file_range, sync_file_system, advise, read_ahead;

// copy_calls.cc
Handler copy_file_range, send_file, splice;

// descriptor_calls.cc
Handler open, open_extended, close, close_range, duplicate, duplicate_onto, control, device_control;

// lock_calls.cc
Handler lock_file, lock_record;

// name_calls.cc
Handler make_directory, make_node, make_symlink, link, unlink, rename, read_link, read_directory;

// attribute_calls.cc
Handler stat, stat_open_file, statx, stat_file_system, access, set_mode, set_owner, set_times;

// xattr_calls.cc
Handler get_xattr, set_xattr, list_xattrs, remove_xattr;

// working_directory.cc
Handler change_directory, change_to_open_directory, get_directory;

// mapping_calls.cc
Handler map, unmap, remap, protect, sync_mapping, advise_mapping, remap_pages;

// key.cc
Handler free_key, protect_with_key;

// fork.cc and exec.cc
Handler clone, execute, exit;

// async_calls.cc
Handler submit_async, collect_async, destroy_async, set_up_ring;

// growth.cc
Handler set_limit;

// socket_calls.cc
Handler send_message, receive_message, bind;

// kernel_calls.cc
Handler pass_on, poll, select, watch, set_umask, change_identity, end_thread;

// For a call that has no meaning in the buffer.
long refuse(const Request& request, int error);
template <int kError>
long refuse(const Request& request) {
  return refuse(request, kError);
}

}  // namespace headpond::client::calls
