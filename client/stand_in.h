// What the kernel has at a descriptor number of ours. It is one of four things:
//
// - A placeholder: a directory in which nothing can be made. Reads and writes on it fail, and to poll and
//   epoll it looks as a regular file does.
// - A label: a deleted directory whose name holds the description. It fails in the same way, and tells
//   another process, or the program after exec, which file is meant.
// - A mount file: the file itself, open through FUSE with our description behind it.
// - A twin: the file itself, open through FUSE with an offset of its own. It is there for io_uring.
#pragma once

#include <optional>
#include <string_view>

#include "client/descriptor_table.h"
#include "client/text.h"

namespace headpond::client {

using PathText = Text<fs::kMaxPathBytes>;

// These two return a close-on-exec descriptor, or a negative errno.
long open_placeholder();
long open_label(fs::Description description);

// The description that a label stands for, given the text of its link in /proc.
std::optional<fs::Description> read_label(std::string_view link);

// Each swaps an entry's stand-in, and requires the table's mutex. The second needs FUSE and a connected
// thread.
fs::Status put_label(int number, Entry& entry);
fs::Status put_mount_file(int number, Entry& entry);

// Gives an entry a twin if it can, unless it has a mount file. Requires what put_mount_file does.
void put_twin(int number, Entry& entry);

// Makes an entry of a stand-in that came from another program. If that fails, the kernel goes on serving it.
void adopt(int number, const Entry& entry);

// Lets the kernel serve a descriptor in the call that follows.
long lend_to_kernel(int number);

// The description behind a descriptor that is known to be open through the mount.
std::optional<fs::Description> description_behind(int number);

// Whether put_mount_file made it, in this process or another.
bool was_lent(int number);

// Appends a path by which the kernel can reach an inode.
fs::Status add_mount_path(PathText& path, fs::Node node, bool is_directory);

}  // namespace headpond::client
