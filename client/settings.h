// Which buffer this process belongs to. Set before the hook is installed, and constant afterwards.
#pragma once

#include <emmintrin.h>
#include <sys/types.h>

#include <string_view>

#include "client/kernel.h"
#include "fs/types.h"

namespace headpond::client {

struct Settings {
  // Whether the kernel serves the mount path through FUSE. If not, that path is a regular file.
  bool mounted;
  uint32_t mount_bytes;
  dev_t mount_device;
  ino_t mount_inode;
  char mount_path[fs::kMaxPathBytes + sizeof(__m128i)];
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
// Every path that a program uses comes here, so it calls nothing.
[[gnu::always_inline]] inline const char* skip_mount(const char* text, size_t from = 0) {
  constexpr size_t kWidth = sizeof(__m128i);
  const char* wanted = settings.mount_path + from;
  size_t left = settings.mount_bytes - from;
  // A wide load may pass the end of the text, but never of its page.
  while (reinterpret_cast<uintptr_t>(text) % kPageBytes <= kPageBytes - kWidth) {
    const __m128i same = _mm_cmpeq_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(text)),
                                        _mm_loadu_si128(reinterpret_cast<const __m128i*>(wanted)));
    const size_t matched = __builtin_ctz(~_mm_movemask_epi8(same));
    if (matched >= left) return text[left] == '/' || text[left] == '\0' ? text + left : nullptr;
    if (matched < kWidth) return nullptr;
    text += kWidth, wanted += kWidth, left -= kWidth;
  }
  for (; left > 0; --left) {
    if (*text++ != *wanted++) return nullptr;
  }
  return *text == '/' || *text == '\0' ? text : nullptr;
}

// Writes "headpond: ", the parts and a newline to standard error.
void complain(std::initializer_list<std::string_view> parts);

// Says, once, that `what` takes the kernel's help, which a buffer without FUSE cannot get.
void complain_of_no_fuse(std::string_view what);

}  // namespace headpond::client
