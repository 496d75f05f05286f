// The volume, served through the kernel for programs that the preload cannot reach.
#pragma once

#include <memory>
#include <string>

#include "fs/volume.h"
#include "services/base/descriptor.h"

struct fuse_session;

namespace headpond::services {

class Crew;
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

  // Returns once this process's mount, if it has one, has heard of the files that were closed through it. As
  // a rule: it waits for about a second at most. It makes no call through the mount.
  static void wait_for_closes();

 private:
  void serve(Crew& crew, unsigned worker, bool lasts);

  const std::string path_;
  std::unique_ptr<FileSystem> system_;
  std::unique_ptr<fuse_session, void (*)(fuse_session*)> session_;
  dev_t device_ = 0;
  Descriptor stop_;
  std::unique_ptr<Crew> crew_;
};

}  // namespace headpond::services
