// Which buffer this process belongs to. Set before the hook is installed, and constant afterwards.
#pragma once

#include <sys/types.h>

#include <cstring>
#include <string_view>

#include "client/kernel.h"
#include "fs/types.h"

namespace headpond::client {

struct Settings {
  // Whether the kernel serves the mount path through FUSE. If not, that path is a regular file.
  bool mounted;
  bool wants_gate;
  uint32_t mount_bytes;
  dev_t mount_device;
  ino_t mount_inode;
  char mount_path[fs::kMaxPathBytes];
  char state_path[fs::kMaxPathBytes];

  std::string_view mount() const { return {mount_path, mount_bytes}; }
  bool is_mount_file(dev_t device, ino_t inode) const {
    return inode == mount_inode && device == mount_device;
  }
};

inline constinit Settings settings{};

// Fills `settings`. False if the environment names no buffer, or one that is gone.
bool read_settings(char** environment);

// If `text` begins with the mount path from its byte `from` on, as whole components: what follows. Else null.
// Every path that a program uses comes here, and most are told apart without a call.
[[gnu::always_inline]] inline const char* skip_mount(const char* text, size_t from = 0) {
  const char* wanted = settings.mount_path + from;
  const size_t length = settings.mount_bytes - from;
  if (text[0] != wanted[0] || (length > 1 && text[1] != wanted[1]) || std::strncmp(text, wanted, length) != 0)
    return nullptr;
  return text[length] == '/' || text[length] == '\0' ? text + length : nullptr;
}

// Writes "headpond: ", the parts and a newline to standard error. Hold no lock, and use no descriptor.
void complain(std::initializer_list<std::string_view> parts);

// Says why the preload cannot serve this program, and what happens instead.
void complain_of_no_hook(const char* reason, char** environment);

// Says, once, that `what` takes the kernel's help, which a buffer without FUSE cannot get.
void complain_of_no_fuse(std::string_view what);

}  // namespace headpond::client
