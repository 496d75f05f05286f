// The volume, served through the kernel for programs that the preload cannot reach.
#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "fs/volume.h"
#include "services/base/descriptor.h"

struct fuse_session;

namespace headpond::services {

struct FileSystem;

// Why this process certainly cannot mount with FUSE, or nothing.
std::string why_no_fuse();

class FuseMount {
 public:
  // Mounts on the directory `path`, or throws a Failure with the reason. `source` is what the mount table
  // shows.
  FuseMount(fs::Volume& volume, fs::Holder holder, std::string path, const std::string& source,
            bool read_only);
  ~FuseMount();  // Files that are still open give ENOTCONN afterwards.

  dev_t device() const { return device_; }

 private:
  void serve(unsigned worker);

  const std::string path_;
  std::unique_ptr<FileSystem> system_;
  std::unique_ptr<fuse_session, void (*)(fuse_session*)> session_;
  dev_t device_ = 0;
  Descriptor stop_;
  std::vector<std::jthread> workers_;
};

}  // namespace headpond::services
