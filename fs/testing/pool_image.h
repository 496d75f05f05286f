// A pool file that can be put back, quickly, as it was before something changed it.
#pragma once

#include <map>
#include <string>

#include "fs/os.h"

namespace headpond::fs::testing {

class PoolImage {
 public:
  // Makes a blank file of that size, which should be on tmpfs.
  PoolImage(const std::string& path, uint64_t bytes);
  PoolImage(const PoolImage&) = delete;
  ~PoolImage();

  // Changes what restore() puts back. The range must lie in one chunk.
  void write(uint64_t offset, std::string_view bytes);

  // Returns the file's bytes, which may then be changed.
  char* restore();

 private:
  os::File file_;
  uint64_t bytes_;
  char* mapping_;
  std::map<uint64_t, std::string> chunks_;  // By offset. The others are holes.
};

}  // namespace headpond::fs::testing
