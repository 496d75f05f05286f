// Where the library starts. It is linked to run before every other constructor, libc's own included, so that
// theirs can use the buffer.
#include <gnu/lib-names.h>
#include <link.h>
#include <unistd.h>

#include "client/connection.h"
#include "client/exec.h"
#include "client/gate.h"
#include "client/growth.h"
#include "client/portable/libc_check.h"
#include "client/rules.h"
#include "client/settings.h"
#include "client/signals.h"
#include "client/text.h"

namespace headpond::client {
namespace {

// Loading libpmem would otherwise run libc's constructors without the program's arguments and environment,
// and the loader would not run them again. They only note such things down, so running twice does no harm.
void construct_libc(int count, char** arguments, char** environment) {
  using Constructor = void (*)(int, char**, char**);
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    if (last_component(object->l_name) != LIBC_SO) continue;
    uintptr_t first = 0, bytes = 0;
    for (const Elf64_Dyn* entry = object->l_ld; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_INIT_ARRAY) first = object->l_addr + entry->d_un.d_ptr;
      if (entry->d_tag == DT_INIT_ARRAYSZ) bytes = entry->d_un.d_val;
    }
    for (const Constructor run :
         std::span(reinterpret_cast<Constructor*>(first), bytes / sizeof(Constructor)))
      run(count, arguments, environment);
  }
}

// liburing makes its system calls itself, so we would not see it set a ring up.
bool has_liburing() {
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    if (last_component(object->l_name).starts_with("liburing")) return true;
  }
  return false;
}

long take_over(const Request& /*request*/) {
  inherit();
  return 0;
}

[[gnu::constructor]] void start(int count, char** arguments, char** environment) {
  if (LibcFault fault; !can_serve_libc(fault)) {
    if (environ != nullptr) environment = environ;  // musl gives a constructor no arguments.
    if (read_settings(environment)) complain_of_no_hook(fault.data(), environment);
    return;
  }
  if (!read_settings(environment)) return;
  const int saved_errno = errno;
  const bool is_first = environ == nullptr;
  if (is_first) construct_libc(count, arguments, environment);
  process.volume.load_libraries(settings.state_path);

  const long mask = raw_syscall(SYS_umask, 0);
  raw_syscall(SYS_umask, mask);
  process.context.umask.store(mask, std::memory_order_relaxed);
  process.uses_ring.store(settings.mounted && has_liburing(), std::memory_order_relaxed);
  decide_on_watching_growth();
  fork_mark.intact = true;
  if (settings.wants_gate) claim_key(is_first);

  const Text<fs::kMaxPathBytes> plan_cache(directory_part(settings.state_path));
  if (const char* failure = hook::install(dispatch, hooked_calls(), plan_cache.c_str())) {
    complain_of_no_hook(failure, environment);
    if (key.number != 0) raw_syscall(SYS_pkey_free, std::exchange(key, {}).number);
  } else {
    static constexpr Rule kTakeOver{take_over};
    start_signals(!is_first);
    serve({}, kTakeOver);
    process.hooked = true;
  }
  errno = saved_errno;
}

}  // namespace
}  // namespace headpond::client
