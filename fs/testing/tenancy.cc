#include "fs/testing/tenancy.h"

#include <stdexcept>

#include "fs/testing/scenarios.h"
#include "fs/xattr.h"

namespace headpond::fs::testing {
namespace {

void expect_nothing(const std::string& problem) {
  if (!problem.empty()) throw std::runtime_error(problem);
}

}  // namespace

Tenancy::Tenancy() {
  expect_nothing(create_with_checkpoint(paths, {kMinPoolBytes, scratch / "state", kWriter, kTeam}));
  open(Access::kCheckpointed);
  populate(writer());
  writer().symlink(std::string(3000, 't'), "long-link");
  writer().put(std::string(100, 'm'), "");
  set_xattr(writer().session, writer().who, *writer().find("a/tiny"), "user.long", pattern(5000), 0);
  {
    User root(volume());
    const auto give = [&](const char* path, gid_t group, mode_t mode) {
      set_owner(root.session, root.who, *root.find(path), kColleague, group);
      set_mode(root.session, root.who, *root.find(path), mode);
    };
    root.put("theirs", pattern(9000, 4));
    give("theirs", kTeam, 0640);
    root.put("their-program", "program");
    give("their-program", kTeam, 06775);
    root.make_directory("drop");
    give("drop", kOtherTeam, 02777);
    checkpointed = root.tree();
  }
  close();
  const CheckReport report = fs::hand_over(paths, {});
  expect_nothing(report.problem_count == 0 ? report.refusal : report.problems[0]);
  open(Access::kCheckpointed);
}

void Tenancy::open(Access access) {
  crash();
  std::string error;
  pool = Pool::open({.pool_path = paths.pool, .state_path = scratch / "state", .access = access}, error);
  expect_nothing(error);
  user_.emplace(volume());
  user_->who = {kWriter, kOwnGroup, rights.groups};
}

void Tenancy::close() {
  user_.reset();
  std::string error;
  pool->close(error);
  pool.reset();
  expect_nothing(error);
}

Tree Tenancy::tree_for_readers() {
  open(Access::kReadOnly);
  Tree tree = User(volume()).tree();
  close();
  return tree;
}

}  // namespace headpond::fs::testing
