#include "client/hook/plan_source.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <climits>
#include <cstdio>

#include "client/hook/raw_syscall.h"
#include "client/hook/reason.h"
#include "client/hook/run_planner.h"

extern "C" {
[[gnu::visibility("hidden")]] extern const std::byte headpond_hook_plan[];
[[gnu::visibility("hidden")]] extern const std::byte headpond_hook_plan_end[];
}

namespace headpond::hook {
namespace {

constexpr off_t kMaxPlanBytes = 1 << 20;

// A plan holds code that will run, so only one that no other user could have written is believed.
bool trusted(int descriptor) {
  struct stat status {};
  return raw_syscall(SYS_fstat, descriptor, &status) == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0 &&
         (status.st_uid == 0 || status.st_uid == raw_syscall(SYS_geteuid));
}

// Many processes may do this at once. A failure only costs the next one a run of the planner.
void store(const char* path, std::span<const std::byte> plan) {
  char temporary[PATH_MAX + 32];
  std::snprintf(temporary, sizeof temporary, "%s.%ld", path, raw_syscall(SYS_gettid));
  const long file = raw_syscall(SYS_open, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  if (file < 0) return;
  const bool whole = raw_syscall(SYS_write, file, plan.data(), plan.size()) == std::ssize(plan);
  raw_syscall(SYS_close, file);
  if (!whole || raw_syscall(SYS_rename, temporary, path) != 0) raw_syscall(SYS_unlink, temporary);
}

}  // namespace

const char* PlanSource::load(Library& library, const char* cache_directory) {
  const uint64_t identity = library_identity(library.base, library.segments);
  library.sites = plan_sites({headpond_hook_plan, headpond_hook_plan_end}, identity);
  if (!library.sites.empty()) return nullptr;

  char path[PATH_MAX];
  const bool caching = cache_directory != nullptr && cache_directory[0] != '\0' &&
                       std::snprintf(path, sizeof path, "%s/hook-%u-%016lx.plan", cache_directory,
                                     kPlanVersion, identity) < PATH_MAX;
  if (const long cached = caching ? raw_syscall(SYS_open, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
      cached >= 0) {
    if (trusted(cached)) library.sites = read(cached, identity);
    raw_syscall(SYS_close, cached);
    if (!library.sites.empty()) return nullptr;
  }

  const long output = raw_syscall(SYS_memfd_create, &"headpond-plan", MFD_CLOEXEC);
  if (output < 0)
    return reason("cannot make a file for the plan of %s: %s", library.path, error_text(output));
  const char* failure = run_planner(library.path, output);
  if (failure == nullptr) library.sites = read(output, identity);
  raw_syscall(SYS_close, output);
  if (failure != nullptr) return failure;
  if (library.sites.empty()) {
    return reason(
        "the plan for %s does not fit: the file was replaced after it was loaded, or the planner "
        "is from another release of Headpond",
        library.path);
  }
  if (caching) store(path, memory_);
  return nullptr;
}

// A cached plan is only ever replaced by rename, so the mapping stays as it was checked.
std::span<const Site> PlanSource::read(int descriptor, uint64_t identity) {
  release();
  struct stat status {};
  if (raw_syscall(SYS_fstat, descriptor, &status) != 0 || status.st_size > kMaxPlanBytes) return {};
  const long address =
      raw_syscall(SYS_mmap, nullptr, status.st_size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, descriptor, 0);
  if (failed(address)) return {};
  memory_ = {reinterpret_cast<const std::byte*>(address), static_cast<size_t>(status.st_size)};
  return plan_sites(memory_, identity);
}

void PlanSource::release() {
  if (!memory_.empty()) raw_syscall(SYS_munmap, memory_.data(), memory_.size());
  memory_ = {};
}

}  // namespace headpond::hook
