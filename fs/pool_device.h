// Recognizes a devdax device, without opening it.
#pragma once

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

namespace headpond::fs {

struct DaxDevice {
  uint64_t bytes = 0;
  uint64_t alignment_bytes = 0;  // That every mapping must have. 0 if the kernel does not say.
};

inline std::string sysfs_directory(dev_t device) {
  return "/sys/dev/char/" + std::to_string(major(device)) + ":" + std::to_string(minor(device));
}

inline std::optional<DaxDevice> examine_dax_device(const struct stat& status) {
  const std::string directory = sysfs_directory(status.st_rdev);
  std::error_code error;
  if (!S_ISCHR(status.st_mode) ||
      std::filesystem::read_symlink(directory + "/subsystem", error).filename() != "dax") {
    return std::nullopt;
  }
  DaxDevice device;
  std::ifstream(directory + "/size") >> device.bytes;
  std::ifstream(directory + "/align") >> device.alignment_bytes;
  return device;
}

}  // namespace headpond::fs
