#include "client/portable/libc_check.h"

#include <algorithm>
#include <cstring>
#include <string_view>

extern "C" [[gnu::weak, gnu::visibility("default")]] const char* gnu_get_libc_version();

namespace headpond::client {
namespace {

constexpr size_t kVersionBytes = 8;

// The oldest glibc that has all our imports, as "2.34". Filled in after linking.
[[gnu::used, gnu::section(HEADPOND_GLIBC_SECTION)]] const volatile char kNeededGlibc[kVersionBytes] = "2";

bool refuse(LibcFault& fault, std::initializer_list<std::string_view> parts) {
  fault = {};
  size_t length = 0;
  for (const std::string_view part : parts) length += part.copy(&fault[length], fault.size() - 1 - length);
  return false;
}

}  // namespace

bool can_serve_libc(LibcFault& fault) {
  if (gnu_get_libc_version == nullptr) return refuse(fault, {"its libc is not glibc"});
  char needed[kVersionBytes];
  std::copy_n(kNeededGlibc, kVersionBytes, needed);
  const char* found = gnu_get_libc_version();
  return strverscmp(found, needed) >= 0 ||
         refuse(fault, {"it has glibc ", found, ", and this build of Headpond needs ", needed, " or later"});
}

}  // namespace headpond::client
