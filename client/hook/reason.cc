#include "client/hook/reason.h"

#include <cerrno>
#include <cstdarg>
#include <cstdio>

namespace headpond::hook {

const char* reason(const char* format, ...) {
  static char text[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  return text;
}

const char* error_text(long result) {
  switch (-result) {
    case EACCES:
    case EPERM: return "permission denied";
    case EAGAIN: return "too many processes";
    case EMFILE:
    case ENFILE: return "too many open files";
    case ENOENT: return "no such file";
    case ENOMEM: return "out of memory";
    default: break;
  }
  static char text[32];
  std::snprintf(text, sizeof text, "errno %ld", -result);
  return text;
}

}  // namespace headpond::hook
