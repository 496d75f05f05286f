#include "fs/testing/pool_image.h"

#include <sys/mman.h>

#include <cstring>
#include <stdexcept>

#include "fs/format.h"

namespace headpond::fs::testing {

PoolImage::PoolImage(const std::string& path, uint64_t bytes)
    : file_(path.c_str(), O_RDWR | O_CREAT | O_TRUNC, 0600),
      bytes_(bytes),
      mapping_(static_cast<char*>(
          mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.descriptor(), 0))) {
  if (mapping_ == MAP_FAILED) throw std::runtime_error("cannot map " + path);
}

PoolImage::~PoolImage() { munmap(mapping_, bytes_); }

void PoolImage::write(uint64_t offset, std::string_view bytes) {
  std::string& chunk = chunks_[round_down(offset, kChunkBytes)];
  chunk.resize(kChunkBytes);
  bytes.copy(&chunk[offset % kChunkBytes], bytes.size());
}

char* PoolImage::restore() {
  if (ftruncate(file_.descriptor(), static_cast<off_t>(bytes_)) != 0) throw std::runtime_error("ftruncate");
  for (uint64_t offset = 0; offset < bytes_; offset += kChunkBytes) {
    if (const auto chunk = chunks_.find(offset); chunk != chunks_.end()) {
      std::memcpy(mapping_ + offset, chunk->second.data(), kChunkBytes);
    } else if (fallocate(file_.descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                         static_cast<off_t>(offset), kChunkBytes) != 0) {
      throw std::runtime_error("fallocate");
    }
  }
  return mapping_;
}

}  // namespace headpond::fs::testing
