// A writer spoils the metadata of a persistent buffer: by design, and word by word through the whole format.
#include <dirent.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <random>
#include <set>

#include "fs/testing/damage.h"
#include "fs/testing/settings.h"
#include "fs/testing/tenancy.h"

namespace headpond::fs::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

// So that a rollback has something to undo, and the allocator a reason to use freed blocks again.
void work(Tenancy& test) {
  test.writer().unlink("b/" + std::string(200, 'n'));
  test.writer().put("new", pattern(50'000, 6));
  test.writer().put("new-too", "tiny");
}

struct Attack {
  const char* name;
  const char* finding;
  void (*make)(Tenancy&);
};

void PrintTo(const Attack& attack, std::ostream* out) {
  *out << attack.name;
}  // NOLINT(readability-identifier-naming)

Shared<Extent>& first_child(Tenancy& test, const char* path) {
  return test.volume().at<TreeNode>(test.inode(path).data.get().offset()).children[0];
}

// The first six are all that the TRIO paper describes of its eleven.
constexpr Attack kAttacks[] = {
    {"ExtentInDram", "out of range",
     [](Tenancy& t) {
       first_child(t, "b/pieces").set({Extent::kLocal, 0, Offset{kMinPoolBytes + kChunkBytes}});
     }},
    {"RemovedFullDirectory", "lost its name", [](Tenancy& t) { t.entry("a").inode.set(InodeId::kNone); }},
    {"SlashInName", "impossible name", [](Tenancy& t) { t.entry("a/large").text[1] = '/'; }},
    {"LoopInTree", "used twice",
     [](Tenancy& t) { first_child(t, "b/pieces").set(t.inode("b/pieces").data.get()); }},
    {"RepeatedName", "repeats a name", [](Tenancy& t) { t.entry("full/1").text[0] = '2'; }},
    {"DirectoryInsideItself", "inside itself", [](Tenancy& t) { t.entry("a").parent.set(t.id("a/sub")); }},
    {"AnothersBlocks", "used twice",
     [](Tenancy& t) { t.inode("new").data.set(t.inode("theirs").data.get()); }},
    {"ExtentOverTheSuperblock", "used twice",
     [](Tenancy& t) {
       first_child(t, "b/pieces").set({Extent::kLocal, 0, Offset::kNone});
     }},
    {"NameForNoInode", "names no file", [](Tenancy& t) { t.entry("new").inode.set(InodeId{1U << 30}); }},
    {"TakenOwnership", "changed its owner", [](Tenancy& t) { t.inode("theirs").uid.set(kWriter); }},
    {"OpenedAnothersFile", "another user", [](Tenancy& t) { t.inode("theirs").mode.set(S_IFREG | 0666); }},
    {"FileOfRoots", "new, and belongs to another user", [](Tenancy& t) { t.inode("new").uid.set(0); }},
    {"NewInForeignGroup", "not in", [](Tenancy& t) { t.inode("new").gid.set(0); }},
    {"MovedToForeignGroup", "not in", [](Tenancy& t) { t.inode("a/tiny").gid.set(kOtherTeam); }},
    {"SetGroupOfOtherTeam", "set-group-id",
     [](Tenancy& t) {
       t.inode("new").gid.set(kOtherTeam);
       t.inode("new").mode.set(S_IFREG | 02755);
     }},
    {"Device", "device",
     [](Tenancy& t) {
       t.writer().put("disk", "");
       t.entry("disk").type = DT_BLK;
       t.inode("disk").mode.set(S_IFBLK | 0666);
     }},
    {"RootMadeAnew", "has been given",
     [](Tenancy& t) {
       t.inode("").generation.set(t.inode("new").generation.get());
       t.inode("").gid.set(kOtherTeam);
     }},
    {"FutureGeneration", "epoch", [](Tenancy& t) { t.inode("new").generation.set(UINT64_MAX); }},
    {"NewerFormat", "superblock", [](Tenancy& t) { t.volume().superblock().added_features.set(256); }},
    {"PendingIntent", "changed its owner",
     [](Tenancy& t) {
       Intent& intent = t.volume().at<Intent>(kIntentsOffset, 100);
       intent.stores[0] = {raw(t.volume().offset_of(&t.inode("theirs").uid)) | 1, kWriter};
       intent.count.set(1);
     }},
};

class Attacks : public ::testing::TestWithParam<Attack> {};

TEST_P(Attacks, AreNamedAndRolledBack) {
  Tenancy test;
  work(test);
  GetParam().make(test);
  test.close();
  const std::string checkpoint = read_file(test.paths.checkpoint);
  EXPECT_THAT(test.hand_over().problems, Contains(HasSubstr(GetParam().finding)));
  EXPECT_TRUE(read_file(test.paths.checkpoint) == checkpoint);
  ASSERT_EQ(roll_back(test.paths), "");
  EXPECT_EQ(test.tree_for_readers(), test.checkpointed);
}

INSTANTIATE_TEST_SUITE_P(Handcrafted, Attacks, ::testing::ValuesIn(kAttacks),
                         [](const auto& info) { return info.param.name; });

struct Sample {
  std::string structure;
  uint64_t offset, bytes;
};

// Whole structures, by their size, so that a field that is added to one is spoilt too.
std::vector<Sample> samples_in(Tenancy& test) {
  Volume& volume = test.volume();
  std::vector<Sample> samples{{"Superblock", 0, sizeof(Superblock)}};
  const auto add = [&](const char* structure, const auto& object, uint64_t more = 0) {
    samples.push_back({structure, raw(volume.offset_of(&object)), sizeof(object) + more});
  };
  for (const char* path : {"", "theirs", "a/tiny", "a/sub", "b/link", "long-link", "new"})
    add("Inode", test.inode(path));
  for (const std::string& path : {std::string("a/sub"), std::string("theirs"), std::string(100, 'm')})
    add("Entry", test.entry(path));
  add("TreeNode", volume.at<TreeNode>(test.inode("b/pieces").data.get().offset()));
  for (const char* path : {"a/large", "a/tiny"})
    add("XattrHeader", volume.at<XattrHeader>(test.inode(path).xattrs.get().offset()), 24);
  for (const char* path : {"b/link", "long-link"})
    add("a link's target", volume.at<uint64_t>(test.inode(path).data.get().offset()));
  const uint32_t first_slab = raw(offset_of(test.id(""))) / kBlockBytes;
  for (const uint32_t block : {0U, first_slab & ~3U}) add("classes", volume.block_class(block), 15);

  // As a killed writer leaves one.
  Intent& intent = volume.at<Intent>(kIntentsOffset, 100);
  for (Store& store : intent.stores) store = {raw(volume.offset_of(&test.inode("new").accessed)), 1};
  intent.count.set(2);
  add("Intent", intent);
  add("Store", intent.stores[0]);
  return samples;
}

TEST(Corruption, SamplesCoverEveryStructureOfTheFormat) {
  Tenancy test;
  work(test);
  std::set<std::string> sampled;
  for (const Sample& sample : samples_in(test)) sampled.insert(sample.structure);
  std::istringstream format(read_file(std::filesystem::path(__FILE__).parent_path() / "format.h"));
  unsigned structures = 0;
  for (std::string line; std::getline(format, line);) {
    if (!line.starts_with("struct ")) continue;
    ++structures;
    EXPECT_THAT(sampled, Contains(line.substr(7, line.find(' ', 7) - 7)));
  }
  EXPECT_GE(structures, 7U);
}

// Worked out from what readers see, apart from the verifier's own rules.
std::string trespass_in(Tenancy& test) {
  User root(test.volume());
  const std::function<std::string(const std::string&)> visit = [&](const std::string& path) -> std::string {
    const struct stat status = root.stat(path);
    const bool is_known = (status.st_gid == kTeam &&
                           (status.st_mode == (S_IFREG | 0640) || status.st_mode == (S_IFREG | 06775))) ||
                          (status.st_gid == kOtherTeam && status.st_mode == (S_IFDIR | 02777));
    const bool is_own = status.st_gid >= kOwnGroup && status.st_gid <= kOtherTeam &&
                        !S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode);
    if (!(status.st_uid == kColleague && is_known) && !(status.st_uid == kWriter && is_own))
      return "the rights of " + path;
    if (!S_ISDIR(status.st_mode)) return "";
    for (const std::string& name : root.list(path)) {
      if (std::string found = visit(std::string(path).append("/").append(name)); !found.empty()) return found;
    }
    return "";
  };
  return visit("");
}

TEST(Corruption, OfAnyWordIsRolledBackOrLeavesAValidVolume) {
  Tenancy test;
  work(test);
  const std::vector<Sample> samples = samples_in(test);
  test.close();
  const std::string written = read_file(test.paths.pool);
  const std::string checkpoint = read_file(test.paths.checkpoint);
  PoolImage image(test.paths.pool, kMinPoolBytes);
  for (uint64_t chunk = 0; chunk < written.size(); chunk += kChunkBytes) {
    const std::string_view bytes = std::string_view(written).substr(chunk, kChunkBytes);
    if (bytes.find_first_not_of('\0') != bytes.npos) image.write(chunk, bytes);
  }

  std::mt19937 random(1);
  unsigned caught = 0, harmless = 0;
  const auto spoil = [&](uint64_t offset, unsigned kind) {
    auto& word = *reinterpret_cast<uint32_t*>(image.restore() + offset);
    const std::array<uint64_t, 5> values{random(), word ^ 1U << random() % 32, word + 1,
                                         word ^ 1U << random() % 16, word == 0 ? UINT32_MAX : 0};
    word = values[kind % values.size()];
    SCOPED_TRACE("made " + std::to_string(word));
    write_file(test.paths.checkpoint, checkpoint);
    const CheckReport report = test.hand_over();
    ASSERT_EQ(report.refusal, "");
    if (report.problem_count != 0) {
      ++caught;
      ASSERT_EQ(roll_back(test.paths), "");
      ASSERT_EQ(test.tree_for_readers(), test.checkpointed);
      return;
    }
    ++harmless;
    test.open(Access::kReadOnly);
    ASSERT_EQ(trespass_in(test), "");
    test.open(Access::kPlain);
    ASSERT_EQ(faults_in_use(test.volume()), "");
    test.close();
  };
  for (unsigned round = 0; round < rounds(1, 25); ++round) {
    for (const Sample& sample : samples) {
      for (uint64_t within = 0; within < sample.bytes && !HasFailure(); within += sizeof(uint32_t)) {
        SCOPED_TRACE(sample.structure + " at " + std::to_string(sample.offset) + ", byte " +
                     std::to_string(within));
        spoil(sample.offset + within, round + caught + harmless);
      }
    }
  }
  std::printf("%u corruptions were rolled back, and %u left a valid volume\n", caught, harmless);
  EXPECT_GE(caught, 145U);
}

}  // namespace
}  // namespace headpond::fs::testing
