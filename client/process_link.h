// The links in /proc to a process's descriptors and working directory, and /dev's names for them. For a file
// in the buffer the kernel has only a stand-in, so we follow them ourselves.
#pragma once

#include <optional>
#include <string_view>

#include "fs/types.h"

namespace headpond::client {

struct ProcessLink {
  bool own;          // It is this process's.
  bool alias;        // /dev/stdin and its kin, which are links to the link.
  int number;        // A descriptor, or AT_FDCWD for the working directory.
  const char* rest;  // What follows in the path: nothing, or a slash and more.
  std::string_view text;
};

std::optional<ProcessLink> parse_process_link(const char* path);

// What a link stands for, borrowed until the end of the call. kNone if it is not in the buffer, or if the
// kernel can follow it.
fs::Result<fs::Description> borrow_link_target(const ProcessLink& link);

}  // namespace headpond::client
