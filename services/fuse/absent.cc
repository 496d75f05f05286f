// Takes the place of this directory in a build without libfuse.
#include "services/base/failure.h"
#include "services/fuse/mount.h"

namespace headpond::services {

class Crew {};
struct FileSystem {};

std::string why_no_fuse() {
  return "this Headpond was built without libfuse; build it with -DHEADPOND_FUSE=ON";
}

FuseMount::FuseMount(fs::Volume& /*volume*/, fs::Holder /*holder*/, std::string path,
                     const std::string& /*source*/, bool /*read_only*/)
    : path_(std::move(path)), session_(nullptr, nullptr) {
  throw Failure(why_no_fuse());
}

FuseMount::~FuseMount() = default;

void FuseMount::wait_for_closes() {}

}  // namespace headpond::services
