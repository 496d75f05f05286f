#include "client/hook/patch.h"

#include <cpuid.h>
#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <bit>
#include <bitset>
#include <cstring>
#include <ctime>

#include "client/hook/blocked_signals.h"
#include "client/hook/raw_syscall.h"
#include "client/hook/reason.h"
#include "client/hook/stub_layout.h"

extern "C" {
[[gnu::visibility("hidden")]] extern uint8_t headpond_hook_stubs[];
[[gnu::visibility("hidden")]] void headpond_hook_trampoline();
[[gnu::visibility("hidden")]] void headpond_hook_wide_trampoline();
headpond::hook::Dispatcher headpond_hook_dispatcher;
// glibc has it from 2.32.
[[gnu::weak, gnu::visibility("default")]] extern char __libc_single_threaded;
}

namespace headpond::hook {
namespace {

// The trampolines build the Call, and stubs test the Verdict.
static_assert(offsetof(Call, args) == 8 && offsetof(Call, result) == 56 && sizeof(Call) == 64);
static_assert(static_cast<int>(Verdict::kPass) == 0 && sizeof(Verdict) == 1);
static_assert(sizeof(Site::code) <= HEADPOND_STUB_TAIL);

constexpr uintptr_t kPageBytes = 4096;
constexpr size_t kStubAreaBytes = HEADPOND_STUB_COUNT * HEADPOND_STUB_BYTES;
constexpr uint8_t kCall = 0xe8;
constexpr uint8_t kJump = 0xe9;
constexpr uint8_t kShortJump = 0xeb;

using Jump = std::array<uint8_t, kJumpBytes>;

uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

Jump encode(uint8_t opcode, const uint8_t* from, const void* to) {
  const auto distance = static_cast<int32_t>(address_of(to) - address_of(from) - kJumpBytes);
  Jump jump{opcode};
  std::memcpy(&jump[1], &distance, sizeof distance);
  return jump;
}

// One site of a loaded library, and its stub.
struct Patch {
  const Library& library;
  const Site& site;
  uint8_t* stub;

  uint8_t* at(uint32_t address) const { return reinterpret_cast<uint8_t*>(library.base + address); }
  uint8_t* start() const { return at(site.start()); }
  uint8_t* stub_entry() const { return stub + HEADPOND_STUB_TAIL - site.code_bytes; }
  uint8_t* resume() const { return at(site.end - site.recheck_bytes); }
  uint8_t* long_jump_place() const { return site.relay != 0 ? at(site.relay) : start(); }
  Jump long_jump() const { return encode(kJump, long_jump_place(), stub_entry()); }
};

bool is_code(const Elf64_Phdr& segment) { return segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0; }

bool in_code(const Patch& patch, uint32_t address, size_t size) {
  return std::ranges::any_of(patch.library.segments, [&](const Elf64_Phdr& segment) {
    return is_code(segment) && address >= segment.p_vaddr &&
           address + size <= segment.p_vaddr + segment.p_memsz;
  });
}

bool holds(const Patch& patch, uint32_t address, const uint8_t* bytes, size_t size) {
  return in_code(patch, address, size) && std::memcmp(patch.at(address), bytes, size) == 0;
}

// To keep their caches of registered memory right, UCX and Open MPI overwrite the start of
// libc's memory functions with a jump, and UCX does so before our constructor runs. Such a site no longer
// runs. The call comes to us all the same, because they make it with syscall().
bool taken_by_memory_hook(const Patch& patch) {
  static constexpr int16_t kMemoryCalls[] = {SYS_mmap, SYS_munmap, SYS_mremap, SYS_madvise,
                                             SYS_brk,  SYS_shmat,  SYS_shmdt};
  constexpr uint8_t kBreakpoint = 0xcc;
  const Site& site = patch.site;
  if (std::ranges::count(kMemoryCalls, site.number) == 0 || site.has(Site::kDetour)) return false;
  if (!site.patchable() || !in_code(patch, site.start(), site.moved_bytes)) return false;
  return !std::equal(patch.start(), patch.at(site.end), site.original.begin(),
                     [](uint8_t now, uint8_t original) { return now == original || now == kBreakpoint; });
}

// The sites that must be patched.
class Selection {
 public:
  Selection(std::span<const Library> libraries, std::span<const uint16_t> numbers) : libraries_(libraries) {
    for (const uint16_t number : numbers) wanted_[number % wanted_.size()] = true;
    wanted_[SYS_rt_sigreturn] = false;  // Unwinders know the signal return code by its bytes.
    for_each([this](const Patch& patch) {
      if (index_of(patch.stub) < left_out_.size())
        left_out_[index_of(patch.stub)] = taken_by_memory_hook(patch);
    });
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    uint8_t* stub = headpond_hook_stubs;
    for (const Library& library : libraries_) {
      for (const Site& site : library.sites) {
        if (site.number != kAnyNumber && !wanted_[site.number % wanted_.size()]) continue;
        if (index_of(stub) >= left_out_.size() || !left_out_[index_of(stub)])
          visit(Patch{library, site, stub});
        stub += HEADPOND_STUB_BYTES;
      }
    }
  }

 private:
  static size_t index_of(const uint8_t* stub) { return (stub - headpond_hook_stubs) / HEADPOND_STUB_BYTES; }

  std::span<const Library> libraries_;
  std::bitset<1024> wanted_;                   // Linux's numbers are all smaller.
  std::bitset<HEADPOND_STUB_COUNT> left_out_;  // By stub.
};

// Returns what stands in the way of the patch, or null.
const char* obstacle(const Patch& patch) {
  static constexpr uint8_t kSyscall[] = {0x0f, 0x05};
  // Leaves room for the size of the library, into which moved instructions point.
  constexpr intptr_t kReach = INT32_MAX - (256 << 20);
  const Site& site = patch.site;
  if (!site.patchable()) return "there is no room for a jump";
  if (patch.stub >= headpond_hook_stubs + kStubAreaBytes) return "there are too many sites";
  if (std::abs(static_cast<intptr_t>(address_of(patch.stub) - address_of(patch.start()))) > kReach) {
    return "it is loaded too far from Headpond's library";
  }
  if (!holds(patch, site.start(), site.original.data(), site.moved_bytes) ||
      (!site.has(Site::kDetour) && !holds(patch, site.end, kSyscall, sizeof kSyscall)) ||
      (site.relay != 0 && !holds(patch, site.relay, site.relay_original.data(), kJumpBytes))) {
    return "its code has been changed, perhaps by a breakpoint or another hook";
  }
  return nullptr;
}

bool has_xsave() {
  static int known = -1;  // In a virtual machine CPUID takes many microseconds.
  unsigned eax, ebx, ecx, edx;
  if (known < 0) known = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_OSXSAVE) != 0;
  return known != 0;
}

void write_stub(const Patch& patch) {
  const Site& site = patch.site;
  const uint8_t* end = patch.at(site.end);
  uint8_t* next = patch.stub_entry();
  const auto append = [&next](std::span<const uint8_t> bytes) { next = std::ranges::copy(bytes, next).out; };

  append({site.code.data(), site.code_bytes});
  for (uint32_t rest = site.displacements; rest != 0; rest &= rest - 1) {
    uint8_t* field = patch.stub_entry() + std::countr_zero(rest);
    uint32_t displacement;
    std::memcpy(&displacement, field, sizeof displacement);
    displacement += address_of(end) - address_of(next);
    std::memcpy(field, &displacement, sizeof displacement);
  }

  // An unwinder looks up the byte before a return address.
  const uint8_t* caller =
      site.has(Site::kNoUnwindInfo) || site.has(Site::kDetour) ? end : end + kSyscallBytes;
  std::memcpy(patch.stub + HEADPOND_STUB_CALLER, &caller, sizeof caller);
  if (site.has(Site::kDetour)) return append(encode(kJump, next, end));

  static constexpr uint8_t kSkipRedZone[] = {0x48, 0x8d, 0x64, 0x24, 256 - HEADPOND_RED_ZONE};
  static constexpr uint8_t kSkipJumpIfPass[] = {0xe3, kJumpBytes};
  const bool wide = site.has(Site::kWideVectors) && has_xsave();
  const auto trampoline = wide ? headpond_hook_wide_trampoline : headpond_hook_trampoline;
  append(kSkipRedZone);
  append(encode(kCall, next, reinterpret_cast<void*>(trampoline)));
  append(kSkipJumpIfPass);
  append(encode(kJump, next, end + kSyscallBytes));
  append(encode(kJump, next, patch.resume()));
}

// The code stays executable throughout, since other threads may be running it.
long protect_code(std::span<const Library> libraries, int more) {
  long result = 0;
  for (const Library& library : libraries) {
    for (const Elf64_Phdr& segment : library.segments) {
      if (!is_code(segment)) continue;
      const uintptr_t start = (library.base + segment.p_vaddr) & -kPageBytes;
      const uintptr_t end = library.base + segment.p_vaddr + segment.p_memsz;
      const int write = (segment.p_flags & PF_W) != 0 ? PROT_WRITE : more;
      result = std::min(result, raw_syscall(SYS_mprotect, start, end - start, PROT_READ | PROT_EXEC | write));
    }
  }
  return result;
}

bool other_threads_exist() {
  if (&__libc_single_threaded != nullptr) return __libc_single_threaded == 0;
  struct stat tasks {};  // It has two links, and one for each thread.
  return raw_syscall(SYS_stat, &"/proc/self/task", &tasks) != 0 || tasks.st_nlink > 3;
}

// Makes every thread of the process fetch its instructions anew.
void synchronize_cores() {
  raw_syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0);
  raw_syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0);
}

// One store, so that another thread sees both bytes or neither.
void write_head(uint8_t* at, uint8_t first, uint8_t second) {
  asm volatile("movw %1, (%0)" : : "r"(at), "r"(static_cast<uint16_t>(first | second << 8)) : "memory");
}

// Not memcpy, which is part of the code that is being changed.
void write_bytes(volatile uint8_t* to, const uint8_t* from, size_t size) {
  for (size_t index = 0; index < size; ++index) to[index] = from[index];
}

// A thread that is blocked in the kernel, or is about to be, is safe because its `syscall` stays. One that
// comes to a site meanwhile spins at its start, and one that is between the moved instructions is given
// time to leave them.
void write_jumps(const Selection& selection) {
  const BlockedSignals blocked;  // A handler on this thread would spin for ever.
  const bool threaded = other_threads_exist();
  if (threaded) {
    selection.for_each(
        [](const Patch& patch) { write_head(patch.start(), kShortJump, 256 - kShortJumpBytes); });
    synchronize_cores();
    const timespec pause{.tv_nsec = 2'000'000};
    raw_syscall(SYS_nanosleep, &pause, nullptr);
  }
  selection.for_each([](const Patch& patch) {
    const size_t head = patch.site.relay != 0 ? 0 : kShortJumpBytes;
    write_bytes(patch.long_jump_place() + head, patch.long_jump().data() + head, kJumpBytes - head);
    write_bytes(patch.resume(), patch.site.recheck.data(), patch.site.recheck_bytes);
  });
  if (threaded) synchronize_cores();
  selection.for_each([](const Patch& patch) {
    if (patch.site.relay != 0) {
      write_head(patch.start(), kShortJump, patch.site.relay - patch.site.start() - kShortJumpBytes);
    } else {
      write_head(patch.start(), kJump, patch.long_jump()[1]);
    }
  });
}

const char* write_stubs(const Selection& selection) {
  const char* failure = nullptr;
  selection.for_each([&failure](const Patch& patch) {
    if (failure != nullptr) return;
    if (const char* why = obstacle(patch)) {
      failure =
          reason("cannot patch the system call at %#x in %s: %s", patch.site.end, patch.library.path, why);
    } else {
      write_stub(patch);
    }
  });
  return failure;
}

}  // namespace

const char* patch(std::span<const Library> libraries, std::span<const uint16_t> numbers,
                  Dispatcher dispatcher) {
  if (headpond_hook_dispatcher != nullptr) return "the hook is already installed";
  const Selection selection(libraries, numbers);
  if (const char* failure = write_stubs(selection)) return failure;

  long result = protect_code(libraries, PROT_WRITE);
  if (result == 0) {
    result = raw_syscall(SYS_mprotect, headpond_hook_stubs, kStubAreaBytes, PROT_READ | PROT_EXEC);
  }
  if (result == 0) {
    headpond_hook_dispatcher = dispatcher;
    write_jumps(selection);
  }
  protect_code(libraries, 0);
  if (result == 0) return nullptr;
  return reason(
      "cannot change libc's code: %s; a security policy may forbid code that is written at run time",
      error_text(result));
}

}  // namespace headpond::hook
