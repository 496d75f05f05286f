#include "fs/handover.h"

#include <sys/mman.h>

#include "fs/parallel.h"
#include "fs/pool.h"
#include "fs/pool_file.h"
#include "fs/rights.h"
#include "fs/survey.h"

namespace headpond::fs {
namespace {

// A writer opens the pool once. The bound keeps it from using up the epochs, which tell inodes' lives apart.
constexpr uint64_t kMaxEpochsBetweenCheckpoints = 1024;

bool is_true_to(const Superblock& before, const Superblock& now) {
  const auto same = [&](size_t first, size_t end) {
    return std::memcmp(reinterpret_cast<const char*>(&before) + first,
                       reinterpret_cast<const char*>(&now) + first, end - first) == 0;
  };
  return same(0, offsetof(Superblock, epoch)) &&
         same(offsetof(Superblock, added_features), sizeof(Superblock)) &&
         now.epoch.get() - before.epoch.get() <= kMaxEpochsBetweenCheckpoints;
}

// What does no harm to this holder of the volume, but could to a later one.
const char* hidden_fault_of(const Inode& inode, const Superblock& superblock) {
  if (inode.generation.get() >> 32 > superblock.epoch.get()) return " was born in an epoch that has not come";
  return inode.global_number.get() == 0 && inode.global_life.get() == 0 && inode.elsewhere.get() == 0 &&
                 inode.keeping.get() == Inode::kByName
             ? nullptr
             : " uses its spare words";
}

void check_against(const Checkpoint& before, const Metadata& now, const Writer& writer, Survey& survey) {
  const Rights rights(before, writer);
  in_parallel(survey.inodes().size(), 4096, [&](size_t first, size_t end) {
    for (const InodeId id : std::span(survey.inodes()).subspan(first, end - first)) {
      for (const char* fault :
           {hidden_fault_of(now.inode(id), now.superblock()), rights.fault_of(id, now.inode(id))}) {
        if (fault != nullptr) survey.report(about(id) + fault);
      }
    }
  });
}

std::string write_back(const PoolFile& pool) {
  return pool.medium() != Medium::kFile || fsync(pool.descriptor()) == 0
             ? ""
             : cannot("write back the pool", pool.path(), errno);
}

// With no checkpoint `before`, the pool has just been formatted.
CheckReport verify_and_store(PoolFile& pool, const std::string& checkpoint_path, const Checkpoint* before,
                             const Writer& writer) {
  const auto problem = [](const char* text) { return CheckReport{.problems = {text}, .problem_count = 1}; };
  if (before != nullptr && pool.file_bytes() < before->superblock().pool_bytes)
    return problem("the pool has been cut short");
  CheckReport report;
  report.refusal =
      before != nullptr ? pool.map_bytes(before->superblock().pool_bytes, false) : pool.map(false);
  if (!report.refusal.empty()) return report;
  const Superblock& shape = before != nullptr ? before->superblock() : pool.superblock();
  Metadata now(pool.base(), shape);
  if (now.base() == nullptr)
    return {cannot("find room for the metadata of", pool.path(), ENOMEM) + ". Raise: ulimit -v"};
  if (!is_true_to(shape, now.superblock())) return problem("the superblock has been changed");
  report.stopped_cleanly = is_at_rest(now.base());

  const uint64_t malformed = now.settle();
  Survey survey(now.base(), false);
  if (before != nullptr) check_against(*before, now, writer, survey);
  summarize(now.base(), survey, malformed, report);
  if (report.problem_count != 0) return report;
  now.forget_inodes_but(survey.inodes());
  report.refusal = write_back(pool);  // The bytes that a checkpoint names are durable before it is.
  if (report.refusal.empty()) report.refusal = Checkpoint::store(checkpoint_path, now);
  return report;
}

CheckReport verify(PoolFile& pool, PoolFile::Use use, const HandOverPaths& paths, const Writer& writer) {
  Checkpoint before;
  std::string refusal = before.load(paths.checkpoint);
  if (refusal.empty()) refusal = pool.open(use);
  return refusal.empty() ? verify_and_store(pool, paths.checkpoint, &before, writer) : CheckReport{refusal};
}

std::string restore(PoolFile& pool, const Checkpoint& checkpoint) {
  const uint64_t bytes = checkpoint.superblock().pool_bytes;
  pool.keep();
  std::string problem = pool.file_bytes() < bytes ? pool.reserve(bytes) : "";
  if (problem.empty()) problem = pool.map_bytes(bytes, true);
  if (!problem.empty()) return problem;
  checkpoint.restore(pool.base());
  return write_back(pool);
}

// Reading a hole of a file on tmpfs through a mapping would give it memory.
uint64_t next_data(const PoolFile& pool, uint64_t offset) {
  const off_t found =
      pool.medium() == Medium::kDevDax ? -1 : lseek(pool.descriptor(), static_cast<off_t>(offset), SEEK_DATA);
  return found >= 0                                           ? round_down(found, kBlockBytes)
         : pool.medium() != Medium::kDevDax && errno == ENXIO ? pool.file_bytes()
                                                              : offset;
}

}  // namespace

std::string create_with_checkpoint(const HandOverPaths& paths, const NewVolume& volume) {
  std::string problem;
  {
    const std::unique_ptr<Pool> pool =
        Pool::open({paths.pool, volume.state_path, volume.size_bytes}, problem);
    if (pool == nullptr) return problem;
    ::unlink(volume.state_path.c_str());
    if (!pool->reopened()) {
      Inode& root = pool->volume().inode(pool->volume().superblock().root);
      root.uid.set(volume.owner);
      root.gid.set(volume.group);
      root.mode.set(S_IFDIR | (volume.mode & 07777));
      pool->volume().media().flush(root);  // Closing makes it durable.
    }
    if (!pool->close(problem)) return problem;
    if (pool->reopened()) return "the pool " + paths.pool + " already holds a volume. Name an empty one";
  }
  PoolFile pool(paths.pool);
  problem = pool.open(PoolFile::Use::kRead);
  return problem.empty() ? verify_and_store(pool, paths.checkpoint, nullptr, {}).refusal : problem;
}

CheckReport hand_over(const HandOverPaths& paths, const Writer& writer) {
  PoolFile pool(paths.pool);
  CheckReport report = verify(pool, PoolFile::Use::kChange, paths, writer);
  if (!report.refusal.empty() || report.problem_count != 0) return report;
  // A writer must not keep space for itself behind the volume.
  if (pool.medium() != Medium::kDevDax &&
      ftruncate(pool.descriptor(), static_cast<off_t>(report.size_bytes)) != 0)
    report.refusal = cannot("trim the pool", pool.path(), errno);
  if (!report.refusal.empty() || report.stopped_cleanly) return report;
  // Readers cannot finish what a killed writer began. The checkpoint has it finished.
  Checkpoint passed;
  report.refusal = passed.load(paths.checkpoint);
  if (report.refusal.empty()) report.refusal = restore(pool, passed);
  return report;
}

CheckReport commit(const HandOverPaths& paths, const Writer& writer) {
  PoolFile pool(paths.pool);
  return verify(pool, PoolFile::Use::kReadBesideWriters, paths, writer);
}

std::string save_pool(const std::string& pool_path, int to) {
  PoolFile pool(pool_path);
  std::string problem = pool.open(PoolFile::Use::kRead);
  const uint64_t bytes = round_down(std::min(pool.file_bytes(), kMaxPoolBytes), kBlockBytes);
  if (problem.empty() && bytes != 0) problem = pool.map_bytes(bytes, false);
  if (!problem.empty()) return problem;
  Status error = ftruncate(to, static_cast<off_t>(bytes)) == 0 ? 0 : errno;
  for (uint64_t first = next_data(pool, 0); error == 0 && first < bytes;) {
    uint64_t end = first;
    while (end < std::min(bytes, first + kChunkBytes) && !is_zero_block(pool.base() + end))
      end += kBlockBytes;
    error = os::write_all(to, {pool.base() + first, end - first}, first);
    first = end != first ? end : next_data(pool, first + kBlockBytes);
  }
  if (error == 0 && fsync(to) != 0) error = errno;
  return error == 0 ? "" : cannot("save a copy of", pool_path, error);
}

std::string roll_back(const HandOverPaths& paths) {
  Checkpoint checkpoint;
  PoolFile pool(paths.pool);
  std::string problem = checkpoint.load(paths.checkpoint);
  if (problem.empty()) problem = pool.open(PoolFile::Use::kChange);
  return problem.empty() ? restore(pool, checkpoint) : problem;
}

}  // namespace headpond::fs
