// How bytes get into the pool, and how they are made to last there.
#pragma once

#include <cstring>
#include <source_location>

#include "fs/types.h"

namespace headpond::fs {

// libpmem's functions, or a test's recorder.
struct Persistence {
  void (*flush)(const void* address, size_t bytes);
  void (*fence)();
  void* (*copy)(void* to, const void* from, size_t bytes);  // These two also flush.
  void* (*fill)(void* to, int value, size_t bytes);
};

// Loads libpmem, which brings too many libraries to load into every process.
Status load_libpmem(Persistence& result);

#ifdef HEADPOND_STORE_HOOK
// Only in the tests' build, which shows that each fence is needed by ignoring it.
inline thread_local std::source_location last_fence;
#endif

class Volume;

// Every change to core state passes through here: to be flushed, if there is a Persistence, and to be marked,
// if there is a journal.
class Media {
 public:
  void use(const Persistence& persistence) {
    persistence_ = persistence;
    watches_ = flushes() || journaled();
  }
  void journal_to(const Volume& volume) {
    journal_ = &volume;
    watches_ = true;
  }
  bool flushes() const { return persistence_.flush != nullptr; }
  bool journaled() const { return journal_ != nullptr; }
  bool watches() const { return watches_; }

  void flush(const void* address, size_t bytes) const {
    if (watches_) [[unlikely]] {
      flush_watched(address, bytes);
    }
  }
  template <typename T>
  void flush(const T& object) const {
    flush(&object, sizeof(T));
  }

  // All that this thread has flushed is durable before any later store.
  void fence([[maybe_unused]] std::source_location site = std::source_location::current()) const {
    if (flushes()) [[unlikely]] {
#ifdef HEADPOND_STORE_HOOK
      last_fence = site;
#endif
      persistence_.fence();
    }
  }

  // These two flush what they write. Other threads see it before any store that follows the next fence().
  void copy(char* to, const char* from, size_t bytes) const {
    if (watches_ && prepare(to, bytes)) [[unlikely]] {
      persistence_.copy(to, from, bytes);
    } else if (bytes < kBlockBytes) {
      std::memcpy(to, from, bytes);
    } else {
      stream(to, from, bytes);
    }
  }
  void zero(char* to, size_t bytes) const {
    if (watches_ && prepare(to, bytes)) [[unlikely]] {
      persistence_.fill(to, 0, bytes);
    } else {
      std::memset(to, 0, bytes);
    }
  }

  // Before bytes of the pool are written by other means than those two. Returns flushes().
  bool prepare(const char* to, size_t bytes) const;

 private:
  void flush_watched(const void* address, size_t bytes) const;

  // Copies around the cache, which saves reading the old bytes first.
  static void stream(char* to, const char* from, size_t bytes);

  bool watches_ = false;
  const Volume* journal_ = nullptr;
  Persistence persistence_{};
};

}  // namespace headpond::fs
