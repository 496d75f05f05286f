#include "client/hook/hook.h"

#include <gnu/lib-names.h>
#include <gnu/libc-version.h>
#include <link.h>

#include <cerrno>
#include <cstring>

#include "client/hook/library.h"
#include "client/hook/patch.h"
#include "client/hook/plan_source.h"

namespace headpond::hook {
namespace {

constexpr size_t kMaxLibraries = 3;

struct Libraries {
  std::array<Library, kMaxLibraries> all{};
  size_t count = 0;
  bool has_libc = false;
};

// Goes by the name that the library gives itself, since its file may be called anything.
const char* soname(const dl_phdr_info& object) {
  for (const Elf64_Phdr& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (segment.p_type != PT_DYNAMIC) continue;
    uintptr_t strings = 0, name = 0;
    for (auto* entry = reinterpret_cast<const Elf64_Dyn*>(object.dlpi_addr + segment.p_vaddr);
         entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
      if (entry->d_tag == DT_SONAME) name = entry->d_un.d_val;
    }
    // The loader relocates the entry only if the segment is writable.
    if (strings < object.dlpi_addr) strings += object.dlpi_addr;
    if (name != 0) return reinterpret_cast<const char*>(strings + name);
  }
  return "";
}

int note_library(dl_phdr_info* object, size_t /*size*/, void* argument) {
  auto& found = *static_cast<Libraries*>(argument);
  if (object->dlpi_name[0] == '\0' || std::strncmp(object->dlpi_name, "linux-vdso", 10) == 0) return 0;
  const char* name = soname(*object);
  const bool is_libc = std::strcmp(name, LIBC_SO) == 0;
  // Before 2.34 these two make system calls of their own: libpthread has its own read, write and open.
  const bool split = strverscmp(gnu_get_libc_version(), "2.34") < 0;
  if (is_libc || (split && (std::strcmp(name, LIBPTHREAD_SO) == 0 || std::strcmp(name, LIBRT_SO) == 0))) {
    found.all[found.count++] = {
        object->dlpi_name, object->dlpi_addr, {object->dlpi_phdr, object->dlpi_phnum}};
    found.has_libc |= is_libc;
  }
  return (found.has_libc && !split) || found.count == kMaxLibraries;
}

const char* plan_and_patch(Dispatcher dispatcher, std::span<const uint16_t> numbers,
                           const char* cache_directory) {
  Libraries found;
  dl_iterate_phdr(note_library, &found);
  if (!found.has_libc) return "the program does not use glibc as a shared library";
  std::array<PlanSource, kMaxLibraries> plans;
  for (size_t index = 0; index < found.count; ++index) {
    if (const char* failure = plans[index].load(found.all[index], cache_directory)) return failure;
  }
  return patch({found.all.data(), found.count}, numbers, dispatcher);
}

}  // namespace

const char* install(Dispatcher dispatcher, std::span<const uint16_t> numbers, const char* cache_directory) {
  const int saved_errno = errno;
  const char* failure = plan_and_patch(dispatcher, numbers, cache_directory);
  errno = saved_errno;
  return failure;
}

}  // namespace headpond::hook
