// Steps that map files. Shared mappings stay while other steps write, truncate and unlink their files.
#include <sys/mman.h>

#include <algorithm>

#include "tests/differential/run.h"

namespace headpond::differential {
namespace {

constexpr size_t kMostMappings = 3;
// A mapping's own descriptor lies above those that steps choose.
constexpr int kMappingDescriptor = 60;

// Reads the part of a mapping that lies within its file, and perhaps changes some of it.
void use(Run& run, const Run::Mapping& mapping, bool may_write) {
  struct stat status {};
  fstat(mapping.fd, &status);
  const size_t valid =
      std::clamp<off_t>(status.st_size - mapping.offset, 0, static_cast<off_t>(mapping.length));
  run.write_down("\nload from the mapping of " + std::to_string(mapping.fd) + ":");
  run.note(digest({mapping.address, valid}));
  if (!may_write || valid == 0) return;
  const size_t start = run.below(valid);
  const std::string data = run.bytes(std::min(run.length(), valid - start));
  run.write_down("\nstore " + std::to_string(data.size()) + " bytes at " + std::to_string(start));
  std::ranges::copy(data, mapping.address + start);
  if (run.chance(30)) EITHER(msync, mapping.address, mapping.length, MS_SYNC);
}

void unmap(Run& run, const Run::Mapping& mapping) {
  EITHER(munmap, mapping.address, mapping.length);
  Run::settle_time(mapping.fd);
  close(mapping.fd);
  run.self().origins.at(mapping.fd) = Origin::kClosed;
}

void map(Run& run) {
  const int fd = run.descriptor(Want::kFile);
  const int protection = PROT_READ | run.maybe(75, PROT_WRITE);
  const int sharing = run.self().preloaded && run.chance(75) ? MAP_SHARED : MAP_PRIVATE;
  Run::Mapping mapping{.length = run.length(), .offset = run.one_of({0, 0, 0, 1, 2}) * sysconf(_SC_PAGESIZE)};
  if (run.chance(2)) ++mapping.offset;
  const auto map_file = [&](size_t length, int, int, int, off_t offset) {
    mapping.address = static_cast<char*>(mmap(nullptr, length, protection, sharing, fd, offset));
    return mapping.address == MAP_FAILED ? -1 : 0;
  };
  if (run.call("SYS_mmap", map_file, mapping.length, protection, sharing, fd, mapping.offset) != 0) return;
  mapping.fd = static_cast<int>(CALL(fcntl, fd, F_DUPFD_CLOEXEC, kMappingDescriptor));
  run.self().origins.at(mapping.fd) = run.origin(fd);
  const bool writable = (protection & PROT_WRITE) != 0;
  use(run, mapping, writable);
  Run::settle_time(fd);
  // Whether a private mapping sees later changes is unspecified.
  if (sharing == MAP_PRIVATE || !writable || run.chance(40)) return unmap(run, mapping);
  if (run.mappings.size() == kMostMappings) {
    unmap(run, run.mappings.front());
    run.mappings.erase(run.mappings.begin());
  }
  run.mappings.push_back(mapping);
}

void resize(Run& run, Run::Mapping& mapping) {
  const auto remap = [&](size_t, size_t length) {
    void* address = mremap(mapping.address, mapping.length, length, MREMAP_MAYMOVE);
    if (address == MAP_FAILED) return -1;
    mapping.address = static_cast<char*>(address);
    mapping.length = length;
    return 0;
  };
  run.call("SYS_mremap", remap, size_t{mapping.length}, run.length());
}

void change(Run& run, Run::Mapping& mapping) {
  switch (run.below(4)) {
    case 0:
      EITHER(mprotect, mapping.address, 1 + run.below(mapping.length), PROT_READ);
      use(run, mapping, false);
      SYS(pkey_mprotect, mapping.address, mapping.length, PROT_READ | PROT_WRITE, -1);
      mprotect(mapping.address, mapping.length, PROT_READ | PROT_WRITE);  // Where there are no keys.
      SYS(pkey_free, 15);
      break;
    case 1:
      EITHER(madvise, mapping.address, mapping.length,
             run.one_of({MADV_DONTNEED, MADV_WILLNEED, MADV_NORMAL}));
      break;
    case 2: {
      const long page = sysconf(_SC_PAGESIZE);
      // Where it would be served, it gets an empty range.
      return REFUSED(EINVAL, remap_file_pages, mapping.address, run.board.in_buffer ? page : 0, 0L, 0L, 0L);
    }
    default: resize(run, mapping);
  }
}

void use_again(Run& run) {
  if (run.mappings.empty()) return;
  Run::Mapping& mapping = run.mappings[run.below(run.mappings.size())];
  if (run.chance(40)) change(run, mapping);
  use(run, mapping, run.chance(60));
  Run::settle_time(mapping.fd);
}

}  // namespace

void unmap_all(Run& run) {
  for (const Run::Mapping& mapping : std::exchange(run.mappings, {})) unmap(run, mapping);
}

std::vector<Step> mapping_steps() { return {{"mmap", 3, map}, {"old-mapping", 4, use_again}}; }

}  // namespace headpond::differential
