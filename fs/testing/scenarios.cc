#include "fs/testing/scenarios.h"

#include <linux/falloc.h>

#include "fs/file_lock.h"
#include "fs/mapping.h"
#include "fs/xattr.h"

namespace headpond::fs::testing {
namespace {

const std::string long_name(200, 'n');

// A call on an open file. The file stays open, as if its process were killed later.
template <typename Call>
std::function<void(User&)> on(const char* path, Call call) {
  return [path, call](User& user) {
    if (const Result<Description> file = user.open(path, O_RDWR)) call(user, *file);
  };
}

std::function<void(User&)> writing(const char* path, int64_t offset, size_t length) {
  return on(path, [offset, bytes = pattern(length, 9)](User& user, Description file) {
    (void)user.write(file, bytes, offset);
  });
}

std::function<void(User&)> resizing(const char* path, int64_t size) {
  return on(path, [size](User& user, Description file) { truncate(user.session, file, size); });
}

std::function<void(User&)> renaming(const std::string& from, const std::string& to, unsigned flags = 0) {
  return [=](User& user) { user.rename(from, to, flags); };
}

void lock_in_pieces(User& user, Description file) {
  set_lock(user.session, file, {LockKind::kFlock, F_WRLCK});
  set_lock(user.session, file, {LockKind::kProcess, F_WRLCK, 0, 99, user.holder});
  set_lock(user.session, file, {LockKind::kProcess, F_RDLCK, 10, 19, user.holder});
  user.close(file);
}

void map_past_the_end(User& user, Description file) {
  pin(user.session, file, user.holder);
  map_range(user.session, file, 0, 3 * kBlockBytes, [](const MappedRun&) { return 0; });
  unpin(user.session, file, user.holder);
}

void store_and_sync(User& user, Description file) {
  pin(user.session, file, user.holder);
  map_range(user.session, file, 0, kBlockBytes, [&](const MappedRun& run) {
    std::memset(user.session.volume().pool_base() + run.pool_offset, 's', 200);
    return 0;
  });
  sync(user.session, file);
}

bool is_mixture(const std::string& before, const std::string& after, const std::string& seen) {
  if (seen.size() != before.size() && seen.size() != after.size()) return false;
  for (size_t index = 0; index < seen.size(); ++index) {
    const char old = index < before.size() ? before[index] : '\0';
    if (seen[index] != old && (index >= after.size() || seen[index] != after[index])) return false;
  }
  return true;
}

}  // namespace

void populate(User& user) {
  // Storage that is used again must not show what it held.
  user.put("stale", pattern(300'000, 5));
  user.unlink("stale");
  for (const char* directory : {"a", "a/sub", "b", "b/empty", "full"}) user.make_directory(directory);
  user.put("a/tiny", pattern(100));
  user.put("a/large", pattern(80'000, 2));
  user.put("a/sub/empty", "");
  user.put("b/" + long_name, pattern(5000, 3));
  user.put("b/twin", "twin");
  user.link("b/twin", "a/twin");
  user.symlink("../a/tiny", "b/link");
  set_xattr(user.session, user.who, *user.find("a/large"), "user.old", "value", 0);
  for (unsigned index = 0; index < Bucket::kItems; ++index) user.put("full/" + std::to_string(index), "");
  const Description sparse = *user.open("b/sparse");
  allocate(user.session, sparse, 0, 32768, 32768);
  user.close(sparse);
}

const std::vector<Scenario>& scenarios() {
  static const std::vector<Scenario> all = {
      {"Create",
       [](User& user) {
         if (const Result<Description> file = user.open("a/new")) user.close(*file);
       }},
      {"CreateWithLongName", [path = "a/" + std::string(90, 'x')](User& user) { (void)user.open(path); }},
      {"CreateInFullBucket", [](User& user) { (void)user.open("full/new"); }},
      {"MakeDirectory", [](User& user) { user.make_directory("a/new"); }},
      {"Symlink", [target = std::string(3000, 't')](User& user) { user.symlink(target, "a/new"); }},
      {"Link", [](User& user) { user.link("a/tiny", "b/new"); }},
      {"LinkTemporary",
       [](User& user) {
         Path path(user.session.volume().root(), "a/new");
         link(user.session, user.who, node_of(user.session, *user.open("b", O_TMPFILE | O_RDWR)), path);
       }},
      {"UnlinkTiny", [](User& user) { user.unlink("a/tiny"); }},
      {"UnlinkLarge", [](User& user) { user.unlink("a/large"); }},
      {"UnlinkOneOfTwo", [](User& user) { user.unlink("a/twin"); }},
      {"UnlinkOpen", on("a/large",
                        [](User& user, Description file) {
                          user.unlink("a/large");
                          user.close(file);
                        })},
      {"RemoveDirectory", [](User& user) { user.remove_directory("b/empty"); }},
      {"Rename", renaming("a/tiny", "a/a-rather-longer-name-than-before")},
      {"RenameAcross", renaming("a/tiny", "full/new")},
      {"RenameLongName", renaming("b/" + long_name, "a/new")},
      {"RenameOver", renaming("a/tiny", "a/large")},
      {"RenameDirectoryOver", renaming("a/sub", "b/empty")},
      {"Exchange", renaming("a/sub", "b/twin", RENAME_EXCHANGE)},
      {"SetOwner", [](User& user) { set_owner(user.session, user.who, *user.find("a/tiny"), 12, 34); }},
      {"SetXattr",
       [](User& user) {
         set_xattr(user.session, user.who, *user.find("a/large"), "user.new", long_name, 0);
       }},
      {"RemoveXattr",
       [](User& user) { remove_xattr(user.session, user.who, *user.find("a/large"), "user.old"); }},
      {"Shrink", resizing("a/large", 40'000)},
      {"ShrinkToNothing", resizing("a/large", 0)},
      {"Grow", resizing("a/large", 100'000)},
      {"Allocate",
       on("a/tiny", [](User& user, Description file) { allocate(user.session, file, 0, 0, 40'000); })},
      {"Lock", on("a/tiny", lock_in_pieces)},
      {"Map", on("a/tiny", map_past_the_end)},
      {"StoreAndSync", on("a/large", store_and_sync), false},
      {"WriteFirst", writing("a/sub/empty", 0, 50), false},
      {"AppendInline", writing("a/tiny", 100, 200), false},
      {"AppendOutOfInline", writing("a/tiny", 100, 5000), false},
      {"Overwrite", writing("a/large", 30'000, 5000), false},
      {"WriteIntoHole", writing("b/sparse", 5000, 200), false},
      {"WriteIntoUnwritten", writing("b/sparse", 33'000, 3000), false},
      {"WritePastEnd", writing("a/large", 300'000, 5000), false},
      {"Punch",
       on("a/large",
          [](User& user, Description file) {
            allocate(user.session, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 4000, 9000);
          }),
       false},
      {"PunchWithinBlock",
       on("a/large",
          [](User& user, Description file) {
            allocate(user.session, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 100, 200);
          }),
       false},
  };
  return all;
}

std::string judge(const Scenario& scenario, const Tree& before, const Tree& after, const Tree& seen) {
  if (seen == before || seen == after) return "";
  if (scenario.atomic || seen.size() != before.size()) return "the call is neither whole nor absent";
  for (const auto& [path, text] : seen) {
    if (!before.contains(path) || !is_mixture(before.at(path), after.at(path), text)) {
      return path + " has bytes that are neither old nor new";
    }
  }
  return "";
}

}  // namespace headpond::fs::testing
