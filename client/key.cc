#include "client/key.h"

#include <cpuid.h>
#include <link.h>

#include "client/calls.h"
#include "client/connection.h"
#include "client/gate.h"
#include "client/settings.h"
#include "client/text.h"

namespace headpond::client {
namespace {

bool machine_has_keys() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_OSPKE) != 0;
}

bool is_our_key(int number) { return key.number != 0 && number == key.number; }

// An instruction's place, in the form that addr2line takes.
struct Place {
  uintptr_t address;
  std::string_view object = "";  // Empty for code that was made at run time.
};

// Not dladdr, whose lock is held for as long as a library's constructors run.
Place place_of(uintptr_t instruction) {
  const auto visit = [](dl_phdr_info* object, size_t /*size*/, void* data) {
    Place& place = *static_cast<Place*>(data);
    const uintptr_t within = place.address - object->dlpi_addr;
    for (const Elf64_Phdr& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || within - segment.p_vaddr >= segment.p_memsz) continue;
      place = {within,
               last_component(*object->dlpi_name != '\0' ? object->dlpi_name : program_invocation_name)};
      return 1;
    }
    return 0;
  };
  Place place{instruction};
  dl_iterate_phdr(visit, &place);
  return place;
}

long tell_of_stray_access(const Request& request) {
  const auto address = request.argument<uintptr_t>(0);
  const bool in_pool =
      address - reinterpret_cast<uintptr_t>(process.volume.pool_base()) < process.volume.size_bytes();
  const Place place = place_of(request.argument<uintptr_t>(1));
  connect();  // For a standard error that is a buffer file.
  complain({"the gate stopped a stray ", request.argument<bool>(2) ? "store to 0x" : "load from 0x",
            Text<24>().add(address, 16).view(), ", in the ", in_pool ? "pool" : "state", " of the buffer at ",
            settings.mount(), "\n          The buffer is unharmed. Process ",
            Text<24>().add(raw_syscall(SYS_getpid)).view(), " ends here: look for a bad pointer at ",
            place.object, place.object.empty() ? "0x" : "+0x", Text<24>().add(place.address, 16).view(),
            "."});
  return 0;
}

}  // namespace

void claim_key(bool at_start) {
  const long number = raw_syscall(SYS_pkey_alloc, 0, PKEY_DISABLE_ACCESS);
  if (number > 0) {
    const unsigned shift = 2 * number;
    key = {static_cast<int>(number), unsigned{PKEY_DISABLE_ACCESS | PKEY_DISABLE_WRITE} << shift,
           unsigned{PKEY_DISABLE_ACCESS} << shift};
  } else if (number == -ENOSPC && !at_start && machine_has_keys()) {
    complain(
        {"this program has taken every protection key, so it runs without the gate\n"
         "          Load Headpond first, with LD_PRELOAD. HEADPOND_NO_GATE=1 silences this note."});
  }
}

bool met_closed_gate(int signal, const siginfo_t& info) {
  return signal == SIGSEGV && info.si_code == SEGV_PKUERR && shared_range.overlaps(info.si_addr, 1);
}

void report_stray_access(const siginfo_t& info, const ucontext_t& context) {
  static constexpr Rule kRule{tell_of_stray_access};
  constexpr greg_t kWriteFault = 2;
  const greg_t* registers = context.uc_mcontext.gregs;
  serve({-1, {reinterpret_cast<long>(info.si_addr), registers[REG_RIP], registers[REG_ERR] & kWriteFault}},
        kRule);
}

// To the program, our key is one that nobody has allocated.
long calls::free_key(const Request& request) {
  return is_our_key(request.argument<int>(0)) ? -EINVAL : kPassOn;
}

long calls::protect_with_key(const Request& request) {
  return is_our_key(request.argument<int>(3)) ? -EINVAL : protect(request);
}

}  // namespace headpond::client
