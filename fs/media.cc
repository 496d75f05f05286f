#include "fs/media.h"

#include <dlfcn.h>
#include <libpmem.h>

#include <cstdio>
#include <utility>

#include "fs/journal.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace headpond::fs {
namespace {

template <typename Function>
bool find(void* library, const char* name, Function*& result) {
  result = reinterpret_cast<Function*>(dlsym(library, name));
  return result != nullptr;
}

#ifdef __x86_64__
[[gnu::target("avx2")]] void stream_lines(char* to, const char* from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kLineBytes) {
    const auto* source = reinterpret_cast<const __m256i*>(from + done);
    auto* target = reinterpret_cast<__m256i*>(to + done);
    const __m256i low = _mm256_loadu_si256(source);
    const __m256i high = _mm256_loadu_si256(source + 1);
    _mm256_stream_si256(target, low);
    _mm256_stream_si256(target + 1, high);
  }
  _mm_sfence();
}
#endif

// A container that has no libpmem is lent the host's, with all that it needs, as numbered files beside the
// preload. Each loads once those that it needs have.
void* open_libpmem() {
  constexpr int kMaxLent = 32;
  for (int loaded = 0, before = -1; loaded > before;) {
    if (void* library = dlopen("libpmem.so.1", RTLD_NOW | RTLD_LOCAL)) return library;
    before = std::exchange(loaded, 0);
    for (int number = 0; number < kMaxLent; ++number) {
      char path[48];
      std::snprintf(path, sizeof path, "$ORIGIN/headpond/pmem/%d", number);
      loaded += dlopen(path, RTLD_NOW | RTLD_LOCAL) != nullptr ? 1 : 0;
    }
  }
  return nullptr;
}

}  // namespace

Status load_libpmem(Persistence& result) {
  static_assert(std::is_same_v<decltype(result.flush), decltype(&pmem_flush)> &&
                std::is_same_v<decltype(result.fence), decltype(&pmem_drain)> &&
                std::is_same_v<decltype(result.copy), decltype(&pmem_memcpy_nodrain)> &&
                std::is_same_v<decltype(result.fill), decltype(&pmem_memset_nodrain)>);
  const int saved = errno;
  void* library = open_libpmem();
  const bool found = library != nullptr && find(library, "pmem_flush", result.flush) &&
                     find(library, "pmem_drain", result.fence) &&
                     find(library, "pmem_memcpy_nodrain", result.copy) &&
                     find(library, "pmem_memset_nodrain", result.fill);
  errno = saved;
  return found ? 0 : ELIBACC;
}

// Marking first covers a writer that is killed half way.
bool Media::prepare(const char* to, size_t bytes) const {
  if (journaled()) {
    wait_for_thaw(*journal_, journal_->offset_of(to), bytes);
    mark_changed(*journal_, journal_->offset_of(to), bytes);
  }
  return flushes();
}

void Media::flush_watched(const void* address, size_t bytes) const {
  if (journaled()) mark_changed(*journal_, journal_->offset_of(address), bytes);
  if (flushes()) persistence_.flush(address, bytes);
}

void Media::stream(char* to, const char* from, size_t bytes) {
#ifdef HEADPOND_THREAD_SANITIZER
  std::memcpy(to, from, bytes);  // It cannot see streaming stores.
#endif
#ifdef __x86_64__
  __builtin_cpu_init();  // We may run before constructors.
  if (__builtin_cpu_supports("avx2")) {
    const size_t head = -reinterpret_cast<uintptr_t>(to) % kLineBytes;
    const size_t end = head + round_down(bytes - head, kLineBytes);
    if (head != 0) std::memcpy(to, from, head);
    if (end != bytes) std::memcpy(to + end, from + end, bytes - end);
    stream_lines(to + head, from + head, end - head);
    return;
  }
#endif
  std::memcpy(to, from, bytes);
}

}  // namespace headpond::fs
