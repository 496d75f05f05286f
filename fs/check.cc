#include "fs/check.h"

#include <sys/stat.h>
#include <unistd.h>

#include "fs/salvage.h"
#include "fs/spill_file.h"
#include "fs/survey.h"

namespace headpond::fs {
namespace {

// What to do about a spill file that cannot be used but may well be whole. Empty if its data is lost.
std::string next_step(const std::string& path, const std::string& reason, Status unreadable) {
  if (reason.starts_with("has a newer format")) return "Check it with a newer Headpond.";
  if (unreadable == 0 || !path.starts_with('/')) return "";
  if (unreadable != ENOENT)
    return "Make it a regular file that you can read, and check again. If its data is gone for good, remove "
           "it first.";
  const std::string directory = path.substr(0, path.rfind('/') + 1);
  if (access(directory.c_str(), F_OK) == 0) return "";
  return "Mount " + directory +
         " and check again. If it is gone for good, make an empty directory there first.";
}

// Returns how far the pool needs a spill file that is lost, or 0.
uint64_t examine_spill_file(const char* pool, const Survey& survey, CheckReport& report) {
  const auto& record = *reinterpret_cast<const SpillRecord*>(pool + raw(kSpillRecordOffset));
  uint64_t end = 0;
  for (const Survey::ColdLeaf& leaf : survey.cold_leaves()) {
    const Place place = Place::of(leaf.link->get());
    if (place.first < record.lost_end.get()) continue;
    report.spilled_bytes += place.bytes();
    end = std::max(end, place.end);
  }
  std::string reason;
  Status unreadable = 0;
  const std::string path = record.last_path();
  if (end == 0 || SpillFile::open(path, pool, end, false, reason, &unreadable) != nullptr) return 0;
  const std::string step = next_step(path, reason, unreadable);
  if (!step.empty()) report.refusal = "the spill file " + path + " " + reason + "\n" + step;
  ++report.problem_count;
  report.problems.push_back(std::to_string(report.spilled_bytes) + " bytes are in the spill file " + path +
                            ", which " + reason + (step.empty() ? ". A repair gives them up" : ""));
  return step.empty() ? end : 0;
}

// The file is left as it is.
std::string give_up_spill_file(PoolFile& pool, uint64_t end) {
  if (std::string problem = pool.map(true); !problem.empty()) return problem;
  Shared<uint64_t>& lost_end =
      reinterpret_cast<SpillRecord*>(pool.base() + raw(kSpillRecordOffset))->lost_end;
  lost_end.set(end);
  persist_mend(&lost_end, sizeof(lost_end));
  return "";
}

// Returns what examine_spill_file does.
uint64_t examine(PoolFile& pool, CheckReport& report) {
  if (report.refusal = pool.map(false); !report.refusal.empty()) return 0;
  const uint64_t malformed = pool.apply_intents();
  const Survey survey(pool.base(), false);
  summarize(pool.base(), survey, malformed, report);
  report.stopped_cleanly = pool.superblock().in_use.get() == 0;
  return examine_spill_file(pool.base(), survey, report);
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
  const uint64_t lost_end = examine(pool, report);
  if (!repair || report.problem_count == 0 || !report.refusal.empty()) return report;

  std::string failure = lost_end != 0 ? give_up_spill_file(pool, lost_end) : "";
  if (failure.empty()) failure = salvage(pool);
  CheckReport after;
  examine(pool, after);
  after.repaired = failure.empty() && after.refusal.empty() && after.problem_count == 0;
  after.problems = std::move(report.problems);
  after.problem_count = report.problem_count;
  if (!failure.empty()) after.problems.push_back(failure);
  return after;
}

}  // namespace headpond::fs
