#include "fs/check.h"

#include <sys/stat.h>

#include "fs/salvage.h"
#include "fs/survey.h"

namespace headpond::fs {
namespace {

void examine(PoolFile& pool, CheckReport& report) {
  if (report.refusal = pool.map(false); !report.refusal.empty()) return;
  const uint64_t malformed = pool.apply_intents();
  const Survey survey(pool.base(), false);
  summarize(pool.base(), survey, malformed, report);
  report.stopped_cleanly = pool.superblock().in_use.get() == 0;
}

}  // namespace

void summarize(const char* pool, const Survey& survey, uint64_t malformed_intents, CheckReport& report) {
  report.problems = survey.problems();
  report.problem_count = survey.problem_count() + malformed_intents;
  if (malformed_intents != 0)
    report.problems.push_back(std::to_string(malformed_intents) + " intent records are malformed");
  report.size_bytes = reinterpret_cast<const Superblock*>(pool)->pool_bytes;
  report.used_bytes = survey.used_bytes();
  report.directories = std::ranges::count_if(survey.inodes(), [&](InodeId id) {
    return S_ISDIR(reinterpret_cast<const Inode*>(pool)[raw(id)].mode.get());
  });
  report.files = survey.inodes().size() - report.directories;
}

CheckReport check(const std::string& pool_path, bool repair) {
  CheckReport report;
  PoolFile pool(pool_path);
  if (report.refusal = pool.open(repair ? PoolFile::Use::kChange : PoolFile::Use::kRead);
      !report.refusal.empty()) {
    return report;
  }
  examine(pool, report);
  if (!repair || report.problem_count == 0) return report;

  const std::string failure = salvage(pool);
  CheckReport after;
  examine(pool, after);
  after.repaired = failure.empty() && after.refusal.empty() && after.problem_count == 0;
  after.problems = std::move(report.problems);
  after.problem_count = report.problem_count;
  if (!failure.empty()) after.problems.push_back(failure);
  return after;
}

}  // namespace headpond::fs
