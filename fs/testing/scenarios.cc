#include "fs/testing/scenarios.h"

#include <linux/falloc.h>

#include "fs/file_lock.h"
#include "fs/holder.h"
#include "fs/mapping.h"
#include "fs/version.h"
#include "fs/whole_file.h"
#include "fs/xattr.h"

namespace headpond::fs::testing {
namespace {

const std::string long_name(200, 'n');
constexpr unsigned kLongNamesInSlab = kBlockBytes / bytes_of(Class::kEntry512);
constexpr int kPunch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

std::string in_slab(unsigned index) { return "wide/" + long_name + std::to_string(index); }

// A call on an open file. The file stays open, as if its process were killed later.
template <typename Work>
Call on(const char* path, Work work, int flags = O_RDWR) {
  return [=, path = std::string(path)](User& user) {
    if (const Result<Description> file = user.open(path, flags)) work(user, *file);
  };
}

template <typename Work>
Call on_node(const char* path, Work work) {
  return [=](User& user) {
    if (const Result<Node> node = user.find(path)) work(user.session, user.who, *node);
  };
}

Call writing(const char* path, int64_t offset, size_t length, int flags = O_RDWR) {
  const std::string bytes = pattern(length, 9);
  return on(
      path, [=](User& user, Description file) { (void)user.write(file, bytes, offset); }, flags);
}

Call putting(const char* name, size_t length) {
  return [name, bytes = pattern(length, 8)](User& user) {
    Path path(user.session.volume().root(), name);
    put_file(user.session, user.who, path, 0644, bytes);
  };
}

Call resizing(const char* path, int64_t size) {
  return on(path, [size](User& user, Description file) { truncate(user.session, file, size); });
}

Call allocating(const char* path, int mode, int64_t offset, int64_t length) {
  return on(path, [=](User& user, Description file) { allocate(user.session, file, mode, offset, length); });
}

Call renaming(const std::string& from, const std::string& to, unsigned flags = 0) {
  return [=](User& user) { user.rename(from, to, flags); };
}

void lock_in_pieces(User& user, Description file) {
  set_lock(user.session, file, {LockKind::kFlock, F_WRLCK});
  set_lock(user.session, file, {LockKind::kProcess, F_WRLCK, 0, 99, user.holder});
  set_lock(user.session, file, {LockKind::kProcess, F_RDLCK, 10, 19, user.holder});
  move_record_locks(user.session, file, user.holder, user.holder);
  release_record_locks(user.session, file, user.holder);
  user.close(file);
}

void wait_for_a_lock(User& user, Description file) {
  const FileLock wanted{LockKind::kProcess, F_WRLCK, 0, 99, user.holder, 2};
  set_lock(user.session, file, {LockKind::kOpenFile, F_WRLCK, 200, 299});
  set_lock(user.session, file, {LockKind::kProcess, F_WRLCK, 0, 99, user.holder, 1});
  LockWait wait;
  set_lock(user.session, file, wanted, &wait);
  (void)test_lock(user.session, file, wanted);
  stop_waiting(user.session, wanted);
}

// As a parent does for its child.
void share(User& user, Description file) {
  const Result<Holder> child = create_holder(user.session, user.token());
  retain(user.session, file, *child);
  retain(user.session, file, user.holder);
  user.close(file);
  user.close(file);
  release(user.session, file, *child);
}

// The calls that change no file, but take a lock or move an offset.
void look_at(User& user, Description file) {
  const Node node = node_of(user.session, file);
  char bytes[kMaxPathBytes];
  const iovec buffer{bytes, 100};
  set_flags(user.session, file, O_NOATIME);
  (void)read(user.session, file, {&buffer, 1}, kSharedOffset);
  (void)seek(user.session, file, 0, SEEK_HOLE);
  (void)get_xattr(user.session, user.who, node, "user.old", bytes);
  (void)list_xattrs(user.session, user.who, node, bytes);
  (void)path_of(user.session, file, bytes);
  (void)version_of(user.session, node);
  (void)has_writer(user.session, node);
}

void map_past_the_end(User& user, Description file) {
  pin(user.session, file, user.holder);
  map_range(user.session, file, 0, 3 * kBlockBytes, [](const MappedRun&) { return 0; });
  unpin(user.session, file, user.holder);
}

// Only a large file's blocks are gathered.
void map_in_pieces(User& user, Description file) {
  allocate(user.session, file, FALLOC_FL_KEEP_SIZE, 2 * kChunkBytes, 2 * kChunkBytes);
  map_past_the_end(user, file);
}

void shrink_under_a_mapping(User& user, Description file) {
  pin(user.session, file, user.holder);
  truncate(user.session, file, 5000);
  unpin(user.session, file, user.holder);
}

void store(User& user, Description file, char byte) {
  pin(user.session, file, user.holder);
  map_range(user.session, file, 0, kBlockBytes, [&](const MappedRun& run) {
    std::memset(user.session.volume().pool_base() + run.pool_offset, byte, 200);
    return 0;
  });
}

void store_and_sync(User& user, Description file) {
  store(user, file, 's');
  sync(user.session, file);
}

void store_and_sync_range(User& user, Description file) {
  store(user, file, 'r');
  sync_mapped(user.session, file, 0, kBlockBytes);
}

bool is_mixture(const std::string& before, const std::string& after, const std::string& seen) {
  if (seen.size() != before.size() && seen.size() != after.size()) return false;
  for (size_t index = 0; index < seen.size(); ++index) {
    const char old = index < before.size() ? before[index] : '\0';
    if (seen[index] != old && (index >= after.size() || seen[index] != after[index])) return false;
  }
  return true;
}

std::vector<Scenario> on_names() {
  return {
      {"Create", on(
                     "a/new", [](User& user, Description file) { user.close(file); }, O_RDWR | O_CREAT)},
      {"CreateWithLongName", [path = "a/" + std::string(90, 'x')](User& user) { (void)user.open(path); }},
      {"CreateInFullBucket", [](User& user) { (void)user.open("full/new"); }},
      {"MakeDirectory", [](User& user) { user.make_directory("a/new"); }},
      {"MakeDevice",
       [](User& user) {
         Path path(user.session.volume().root(), "a/new");
         (void)make_node(user.session, user.who, path, S_IFCHR | 0600, 0x103);
       }},
      {"Symlink", [target = std::string(3000, 't')](User& user) { user.symlink(target, "a/new"); }},
      {"Link", [](User& user) { user.link("a/tiny", "b/new"); }},
      {"LinkTemporary", on(
                            "b",
                            [](User& user, Description file) {
                              Path path(user.session.volume().root(), "a/new");
                              link(user.session, user.who, node_of(user.session, file), path);
                            },
                            O_TMPFILE | O_RDWR)},
      {"UnlinkTiny", [](User& user) { user.unlink("a/tiny"); }},
      {"UnlinkLarge", [](User& user) { user.unlink("a/large"); }},
      {"UnlinkOneOfTwo", [](User& user) { user.unlink("a/twin"); }},
      {"UnlinkLastOfSlab", [path = in_slab(kLongNamesInSlab)](User& user) { user.unlink(path); }},
      {"UnlinkOpen", on("a/large",
                        [](User& user, Description file) {
                          user.unlink("a/large");
                          user.close(file);
                        })},
      {"RemoveDirectory", [](User& user) { user.remove_directory("b/empty"); }},
      {"RemoveOnceFullDirectory", [](User& user) { user.remove_directory("emptied"); }},
      {"Rename", renaming("a/tiny", "a/a-rather-longer-name-than-before")},
      {"PutTiny", putting("a/new", 100)},
      {"PutBlocksOverAFile", putting("a/large", 9000)},
      {"RenameAcross", renaming("a/tiny", "full/new", RENAME_NOREPLACE)},
      {"RenameLongName", renaming("b/" + long_name, "a/new")},
      {"RenameOver", renaming("a/tiny", "a/large")},
      {"RenameDirectoryOver", renaming("a/sub", "b/empty")},
      {"Exchange", renaming("a/sub", "b/twin", RENAME_EXCHANGE)},
  };
}

std::vector<Scenario> on_attributes() {
  using Who = const Credentials&;
  return {
      {"SetOwner",
       on_node("a/tiny", [](Session& self, Who who, Node node) { set_owner(self, who, node, 12, 34); })},
      {"KeepOwner",
       on_node("a/tiny", [](Session& self, Who who, Node node) { set_owner(self, who, node, -1, -1); })},
      {"CloseDirectory",
       on_node("a", [](Session& self, Who who, Node node) { set_mode(self, who, node, 0700); })},
      {"SetTimes", on_node("a/tiny",
                           [](Session& self, Who who, Node node) {
                             set_times(self, who, node, {5, 6}, {7, 8});
                           })},
      {"SetXattr",
       on_node("a/large", [](Session& self, Who who,
                             Node node) { set_xattr(self, who, node, "user.new", long_name, 0); })},
      {"RemoveXattr", on_node("a/large", [](Session& self, Who who,
                                            Node node) { remove_xattr(self, who, node, "user.old"); })},
      {"ShrinkByName",
       on_node("a/large", [](Session& self, Who who, Node node) { truncate(self, who, node, 40'000); })},
      {"ShrinkToNothing", on(
                              "a/large", [](User&, Description) {}, O_RDWR | O_TRUNC)},
      {"ShrinkUnderMapping", on("a/large", shrink_under_a_mapping)},
      {"Grow", resizing("a/large", 100'000)},
      {"Allocate", allocating("a/tiny", 0, 0, 40'000)},
      {"AllocateAgain", allocating("a/large", FALLOC_FL_KEEP_SIZE, 0, 4096)},
      {"Lock", on("a/tiny", lock_in_pieces)},
      {"WaitForLock", on("a/tiny", wait_for_a_lock)},
      {"Share", on("a/tiny", share)},
      {"Look", on("a/large", look_at)},
      {"Map", on("a/tiny", map_past_the_end)},
      {"MapInPieces", on("b/pieces", map_in_pieces)},
  };
}

std::vector<Scenario> on_bytes() {
  return {
      {"StoreAndSync", on("a/large", store_and_sync), false},
      {"StoreAndSyncRange", on("a/large", store_and_sync_range), false},
      {"WriteFirst", writing("a/sub/empty", 0, 50), false},
      {"AppendInline", writing("a/tiny", kSharedOffset, 200, O_WRONLY | O_APPEND), false},
      {"AppendOutOfInline", writing("a/tiny", 100, 5000), false},
      {"Overwrite", writing("a/large", kSharedOffset, 5000), false},
      {"OverwriteLittle", writing("a/large", 30'000, 150), false},
      {"WriteIntoHole", writing("b/sparse", 5000, 200), false},
      {"WriteIntoUnwritten", writing("b/sparse", 33'000, 3000), false},
      {"WritePastEnd", writing("a/large", 300'000, 5000), false},
      {"Punch", allocating("a/large", kPunch, 4000, 9000), false},
      {"PunchWithinBlock", allocating("a/large", kPunch, 100, 200), false},
  };
}

}  // namespace

void populate(User& user) {
  // Storage that is used again must not show what it held.
  user.put("stale", pattern(300'000, 5));
  user.unlink("stale");
  for (const char* directory : {"a", "a/sub", "b", "b/empty", "full", "emptied", "wide"})
    user.make_directory(directory);
  user.put("a/tiny", pattern(100));
  user.put("a/large", pattern(80'000, 2));
  user.put("a/sub/empty", "");
  user.put("b/" + long_name, pattern(5000, 3));
  user.put("b/twin", "twin");
  user.link("b/twin", "a/twin");
  user.symlink("../a/tiny", "b/link");
  set_xattr(user.session, user.who, *user.find("a/large"), "user.old", "value", 0);
  for (unsigned index = 0; index < Bucket::kItems; ++index) user.put("full/" + std::to_string(index), "");
  for (unsigned index = 0; index <= Bucket::kItems; ++index)
    user.link("b/twin", "emptied/" + std::to_string(index));
  user.empty_out("emptied");

  const Description sparse = *user.open("b/sparse");
  allocate(user.session, sparse, 0, 32768, 32768);
  user.close(sparse);
  const Description pieces = *user.open("b/pieces");
  for (unsigned block = kFanOut; block > 0; --block)
    (void)user.write(pieces, "piece", (block - 1) * kBlockBytes);
  user.close(pieces);

  // The last of these is alone in its slab, and the slab before has room.
  for (unsigned index = 1; index <= kLongNamesInSlab; ++index) user.link("b/twin", in_slab(index));
  for (unsigned index = 1; index < kLongNamesInSlab; ++index) user.unlink(in_slab(index));
}

const std::vector<Scenario>& scenarios() {
  static const std::vector<Scenario> all = [] {
    std::vector<Scenario> joined;
    for (const auto& group : {on_names(), on_attributes(), on_bytes()})
      joined.insert(joined.end(), group.begin(), group.end());
    return joined;
  }();
  return all;
}

const Scenario& scenario(const std::string& name) {
  return scenarios().at(std::ranges::find(scenarios(), name, &Scenario::name) - scenarios().begin());
}

void store_through_mapping(User& user, const std::string& path) {
  store(user, *user.open(path, O_RDWR), 'm');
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
