#include "fs/leasing.h"

#include <dirent.h>
#include <gtest/gtest.h>

#include "fs/testing/interrupt.h"

namespace headpond::fs::testing {
namespace {

constexpr GlobalId kForeign{uint64_t{2} << GlobalId::kSeatShift | 77, 5};
const std::string kTop(kSharedRootName);

// The first seat's volume, with every right to the root. No daemon answers, so no call here may ask.
class Leasing : public ::testing::Test {
 protected:
  Leasing() {
    test_.options.shared = true;
    reopen();
    user_->make_directory(kTop + "/d");
    user_->put(kTop + "/f", pattern(5000));
  }

  void reopen() {
    user_.reset();
    test_.reopen();
    user_.emplace(volume());
    root_ = *open_shared_tree(session());
    sharing_of(volume()).seat.set(Seat{1});
    set_rights(session(), root_, kLacksAllAttributes | kLacksAllNames, 0);
  }

  Volume& volume() { return test_.volume(); }
  Session& session() { return user_->session; }

  TestVolume test_;
  std::optional<User> user_;
  Node root_{};
};

TEST_F(Leasing, InodesWhoseNamesAreElsewhereOutlastARestart) {
  const GlobalId file = global_id(volume(), withdraw_entry(session(), root_, "f"));
  const GlobalId directory = global_id(volume(), withdraw_entry(session(), root_, "d"));
  ASSERT_TRUE(user_->list(kTop).empty());
  reopen();
  EXPECT_EQ(Handle(volume(), find_own(volume(), directory)).shadow->parent.get(), root_);
  ASSERT_EQ(put_entry(session(), root_, "moved", find_own(volume(), file)), 0);
  EXPECT_EQ(user_->get(kTop + "/moved"), pattern(5000));
  EXPECT_EQ(user_->stat(kTop + "/moved").st_ino, file.number);
  ASSERT_EQ(user_->unlink(kTop + "/moved"), 0);
  reopen();
  EXPECT_EQ(find_own(volume(), file), Node::kNone);
  EXPECT_EQ(test_.faults(), "");
}

TEST_F(Leasing, ACopyCountsTheLinksThatAreNotHere) {
  const Node copy = *make_copy(session(), kForeign, DT_REG);
  ASSERT_EQ(put_entry(session(), root_, "one", copy), 0);
  ASSERT_EQ(put_attributes(session(), copy, {.mode = S_IFREG | 0640, .links = 3}), 0);
  EXPECT_EQ(test_.faults(), "");
  EXPECT_EQ(discard(session(), copy, true), EBUSY);
  Handle(volume(), copy).inode->elsewhere.set(1);
  EXPECT_NE(test_.faults().find("miscounts its links"), std::string::npos);
  Handle(volume(), copy).inode->elsewhere.set(2);
  withdraw_entry(session(), root_, "one");
  EXPECT_EQ(discard(session(), copy, false), 0);
  EXPECT_EQ(test_.faults(), "");
}

TEST_F(Leasing, ADaemonThatDiesAtAnyStoreLeavesAWholeVolume) {
  const uint64_t used_bytes = volume().used_bytes();
  const LeasedAttributes link{.mode = S_IFLNK | 0777, .links = 1, .target = std::string(300, 't')};
  const auto borrow_and_give_back = [&](User& daemon) {
    const Node directory = *make_copy(daemon.session, {kForeign.number, 1}, DT_DIR);
    const Node copy = *make_copy(daemon.session, kForeign, DT_LNK);
    put_entry(daemon.session, root_, "theirs", directory);
    put_entry(daemon.session, directory, "link", copy);
    make_known(daemon.session, copy);
    put_attributes(daemon.session, copy, link);
    withdraw_entry(daemon.session, directory, "link");
    withdraw_entry(daemon.session, root_, "theirs");
    discard(daemon.session, copy, true);
    discard(daemon.session, directory, true);
  };
  uint64_t stores = 0;
  for (; thread_dies_after(volume(), stores, borrow_and_give_back); ++stores) {
    session().repair_dead();
    ASSERT_EQ(test_.faults(), "") << stores;
    const std::vector<Node> kept = list_kept(volume());
    for (const Node node : kept) withdraw_entry(session(), node, node == root_ ? "theirs" : "link");
    for (const Node node : kept)
      ASSERT_EQ(discard(session(), node, true), node == root_ ? EBUSY : 0) << stores;
    ASSERT_EQ(volume().used_bytes(), used_bytes) << stores;
  }
  EXPECT_GT(stores, 100U);
}

TEST_F(Leasing, TheTwoNamesOfARenameKeepTheirRights) {
  std::vector<std::string> names;
  for (int index = 0; index < 100'000; ++index) {
    names.push_back(std::to_string(index));
    NameTables(volume(), root_, names.back()).set_right(Right::kWrite);
    ASSERT_EQ(NameTables(volume(), root_, names[std::max(index - 1, 0)]).right(), Right::kWrite);
  }
  NameTables(volume(), root_, names.back()).set_right(Right::kNone);
  EXPECT_EQ(NameTables(volume(), root_, names.back()).right(), Right::kNone);
}

}  // namespace
}  // namespace headpond::fs::testing
