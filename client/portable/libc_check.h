// Whether the preload can work on this process's libc. Any libc loads it (see loosen.cc), and on one that
// cannot be served some of its imports are null.
#pragma once

#include <array>

#define HEADPOND_GLIBC_SECTION ".headpond_glibc"

namespace headpond::client {

using LibcFault = std::array<char, 128>;

// False, with the reason, if the preload must call no more of libc than every libc has.
bool can_serve_libc(LibcFault& fault);

}  // namespace headpond::client
