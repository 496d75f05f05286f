// For the unit tests.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "services/base/failure.h"

namespace headpond::services {

class ScratchDirectory {
 public:
  explicit ScratchDirectory(const std::filesystem::path& parent = std::filesystem::temp_directory_path())
      : path_(parent / "headpond-unit-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) fail_with_errno("cannot make " + path_);
  }
  ~ScratchDirectory() {
    std::error_code error;
    std::filesystem::remove_all(path_, error);
  }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  void write(const std::string& name, const std::string& contents) const {
    std::filesystem::create_directories(std::filesystem::path(*this / name).parent_path());
    std::ofstream(*this / name) << contents;
  }

 private:
  std::string path_;
};

// The message of the Failure that `call` throws, or nothing.
template <typename Call>
std::string failure_of(const Call& call) {
  try {
    call();
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "";
}

}  // namespace headpond::services
