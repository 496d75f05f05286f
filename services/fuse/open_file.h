// A file or directory that is open through the mount: the kernel's open file, and our description behind it.
#pragma once

#include <mutex>
#include <unordered_set>

#include "fs/file.h"
#include "fs/session.h"

namespace headpond::services {

// The kernel keeps an offset of its own for the file, and sends read() as it sends pread(). Preloaded
// processes use the description's. This class keeps the two in step: what a program reads or writes in
// sequence goes to the shared offset and advances it, even if somebody else has moved it meanwhile.
// Any thread may use it.
class OpenFile {
 public:
  // Keeps the description from being replaced.
  class Use {
   public:
    explicit Use(OpenFile& file) : lock_(file.mutex_), description_(file.description_) {}
    fs::Description operator*() const { return description_; }

   private:
    std::lock_guard<std::mutex> lock_;
    fs::Description description_;
  };

  // Takes over one of `holder`'s references.
  OpenFile(fs::Description description, fs::Holder holder, int flags)
      : holder_(holder), description_(description), kernel_flags_(flags) {}
  void close(fs::Session& session);

  Use use() { return Use(*this); }

  // `offset` and `flags` are the kernel's. `thread` is the caller.
  fs::Result<size_t> read(fs::Session& session, iovec buffer, uint64_t offset, pid_t thread);
  fs::Result<size_t> write(fs::Session& session, iovec buffer, uint64_t offset, pid_t thread, int flags);
  fs::Result<uint64_t> seek(fs::Session& session, int64_t offset, int whence);

  // The preload's two requests: see fs/bridge.h.
  fs::Description share();
  fs::Status replace(fs::Session& session, fs::Description description);

  // The kernel does not tell open-file record locks from a process's, except by never flushing their owner.
  void note_lock_owner(uint64_t owner);
  // At each close. It fails only if what was written cannot be published.
  fs::Status flush(fs::Session& session, uint64_t owner);

 private:
  enum class Access { kSequential, kPositional, kUnknown };

  Access access_of(pid_t thread, bool writing, size_t bytes);
  template <typename Move>
  fs::Result<size_t> transfer(fs::Session& session, uint64_t offset, Access access, bool writing,
                              const Move& move);

  const fs::Holder holder_;
  std::mutex mutex_;
  fs::Description description_;
  int kernel_flags_;
  uint64_t kernel_offset_ = 0;  // As far as we can know.
  bool shared_ = false;         // The description's offset may move without the kernel's.
  bool strayed_ = false;        // It has been used at offsets of which we could not tell the origin.
  bool asynchronous_ = false;   // A caller was not waiting for its request, so the next may not be either.
  std::unordered_set<uint64_t> lock_owners_;
};

}  // namespace headpond::services
