#include "services/grant/users.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace headpond::services {
namespace {

// Stops the process once only its second thread is left.
[[noreturn]] void outlive_first_thread() {
  std::thread([] {
    while (!entries_of("/proc/self/fd").empty()) usleep(1000);
    raise(SIGSTOP);
  }).detach();
  for (;;) syscall(SYS_exit, 0);
}

TEST(DeviceUsers, AProcessIsFoundAfterItsFirstThreadHasEnded) {
  constexpr unsigned kLocalMajor = 60;
  const dev_t device = makedev(kLocalMajor, getpid() % (1 << 20));
  const std::string node = testing::TempDir() + "headpond-node-" + std::to_string(getpid());
  if (mknod(node.c_str(), S_IFCHR | 0600, device) != 0) GTEST_SKIP() << "only root can make a node";
  const int held = open(node.c_str(), O_PATH | O_CLOEXEC);
  unlink(node.c_str());
  EXPECT_EQ(find_user(device), std::to_string(getpid()));

  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) outlive_first_thread();
  close(held);
  waitpid(child, nullptr, WUNTRACED);
  EXPECT_EQ(find_user(device), std::to_string(child));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  EXPECT_EQ(find_user(device), std::nullopt);
}

}  // namespace
}  // namespace headpond::services
