// A place in a caller's list of buffers.
#pragma once

#include <sys/uio.h>

#include "fs/types.h"

namespace headpond::fs {

class BufferCursor {
 public:
  explicit BufferCursor(std::span<const iovec> buffers) : next_(buffers.data()) {
    for (const iovec& buffer : buffers) total_ += buffer.iov_len;
  }

  uint64_t total() const { return total_; }

  // Passes over `bytes`, calling use(address, bytes passed so far, length) for each piece.
  template <typename Use>
  void advance(uint64_t bytes, Use use) {
    for (uint64_t done = 0; done < bytes;) {
      while (left_ == 0) {
        at_ = static_cast<char*>(next_->iov_base);
        left_ = next_->iov_len;
        ++next_;
      }
      const uint64_t length = std::min(left_, bytes - done);
      use(at_, done, length);
      at_ += length;
      left_ -= length;
      done += length;
    }
  }

 private:
  const iovec* next_;
  char* at_ = nullptr;
  uint64_t left_ = 0;
  uint64_t total_ = 0;
};

}  // namespace headpond::fs
