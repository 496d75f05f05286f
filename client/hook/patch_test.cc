// Plans and patches testing/sites.S, and runs it. A process can be patched once, so each test forks.
#include <gtest/gtest.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <functional>
#include <numeric>
#include <thread>

#include "client/hook/planner/planner.h"
#include "client/hook/testing/patcher.h"

struct Machine {
  std::array<long, 15> registers;  // rax, rbx, rbp, rdx, rsi, r8, r9, r10, r12 to r15, rdi; two are unused.
  long flags;
  std::array<long, 16> red_zone;
  std::array<long, 64> vectors;
};

extern "C" {
void round_trip_xmm(Machine*);
void round_trip_ymm(Machine*);
long site_with_rip_operand(long);
long site_with_branch(long);
long site_with_padding(long);
long site_with_detour(long);
long site_with_cancellation(long);
long site_without_room(long);
long single_step(long (*)(long), long);
}

namespace headpond::hook {
namespace {

constexpr long kServed = 4242;
constexpr long kArithmeticFlags = 0x8d5;

Call last_call;
Verdict verdict = Verdict::kDone;
int cancel_flag;

// Spoils every register that a function may.
Verdict spoil(Call& call) {
  last_call = call;
  call = {-1, {-1, -1, -1, -1, -1, -1}, kServed};
  if (__builtin_cpu_supports("avx")) asm volatile("vzeroall");
  asm volatile(
      ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n pcmpeqb %%xmm\\n, %%xmm\\n\n .endr\n"
      ".irp r, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n or $-1, %%\\r\n .endr" ::
          : "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "cc");
  return verdict;
}

const char* patch_sites(Dispatcher dispatcher = spoil, const std::vector<uint16_t>& numbers = {SYS_getppid}) {
  Library library{};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* out) {
        *static_cast<Library*>(out) = {
            object->dlpi_name, object->dlpi_addr, {object->dlpi_phdr, object->dlpi_phnum}};
        return static_cast<int>(std::strstr(object->dlpi_name, "hook_test_sites") != nullptr);
      },
      &library);
  const std::vector<Site> sites = plan_image(load_image(library.path));
  library.sites = sites;
  return patch_from_library(library, numbers, dispatcher);
}

void in_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    body();
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

void expect_machine_kept(void (*round_trip)(Machine*)) {
  ASSERT_STREQ(patch_sites(), nullptr);
  for (const Verdict each : {Verdict::kPass, Verdict::kDone}) {
    for (const long flags : {0L, kArithmeticFlags, 0x800L, 0xd5L}) {
      verdict = each;
      Machine before{.flags = flags};
      std::iota(before.registers.begin(), before.registers.end(), 0x1000'0000'0000);
      std::iota(before.red_zone.begin(), before.red_zone.end(), 0x2000'0000'0000);
      std::iota(before.vectors.begin(), before.vectors.end(), 0x3000'0000'0000);
      Machine after = before;
      round_trip(&after);
      const auto& given = before.registers;
      EXPECT_EQ(last_call.number, SYS_getppid);
      EXPECT_EQ(last_call.args, (std::array{given[12], given[4], given[3], given[7], given[5], given[6]}));
      before.registers[0] = each == Verdict::kDone ? kServed : getppid();
      EXPECT_EQ(after.registers, before.registers);
      EXPECT_EQ(after.flags & kArithmeticFlags, flags);
      EXPECT_EQ(after.red_zone, before.red_zone);
      EXPECT_EQ(after.vectors, before.vectors);
    }
  }
}

TEST(Patch, KeepsRegistersFlagsAndRedZone) {
  in_child([] { expect_machine_kept(round_trip_xmm); });
}

TEST(Patch, KeepsAvxRegistersWhereTheLibraryUsesThem) {
  if (!__builtin_cpu_supports("avx")) GTEST_SKIP() << "this CPU has no AVX";
  in_child([] { expect_machine_kept(round_trip_ymm); });
}

TEST(Patch, MovedInstructionsDoWhatTheyDid) {
  in_child([] {
    ASSERT_STREQ(patch_sites(), nullptr);
    EXPECT_EQ(site_with_rip_operand(0), kServed);
    EXPECT_EQ(last_call.args[0], 0x1234);
    EXPECT_EQ(site_with_branch(0), -7);
    EXPECT_EQ(site_with_branch(1), kServed);
    EXPECT_EQ(site_with_padding(900), kServed);
    EXPECT_EQ(last_call.number, 900);
    EXPECT_EQ(site_with_detour(901), kServed);
    EXPECT_EQ(last_call.number, 901);
    EXPECT_EQ(last_call.args[0], 1);
    EXPECT_EQ(last_call.args[1], 2);
  });
}

TEST(Patch, CancellationThatComesDuringTheDispatcherIsNoticed) {
  in_child([] {
    static int set_to;
    const auto cancel = [](Call& call) {
      cancel_flag = set_to;
      return spoil(call);
    };
    ASSERT_STREQ(patch_sites(cancel), nullptr);
    verdict = Verdict::kPass;
    EXPECT_EQ(site_with_cancellation(reinterpret_cast<long>(&cancel_flag)), getppid());
    set_to = 8;
    EXPECT_EQ(site_with_cancellation(reinterpret_cast<long>(&cancel_flag)), -7);
  });
}

TEST(Patch, UnwindingWorksFromEveryInstruction) {
  in_child([] {
    static int steps, unwound;
    ASSERT_STREQ(patch_sites(), nullptr);
    std::signal(SIGTRAP, [](int) {
      ++steps;
      _Unwind_Backtrace(  // NOLINT(bugprone-signal-handler): the signal is synchronous.
          [](_Unwind_Context* context, void*) {
            if (_Unwind_GetRegionStart(context) != reinterpret_cast<uintptr_t>(in_child))
              return _URC_NO_REASON;
            ++unwound;
            return _URC_NORMAL_STOP;
          },
          nullptr);
    });
    for (const Verdict each : {Verdict::kPass, Verdict::kDone}) {
      verdict = each;
      single_step(site_with_branch, 1);
      single_step(site_with_detour, SYS_getppid);
      single_step(site_with_cancellation, reinterpret_cast<long>(&cancel_flag));
    }
    EXPECT_GT(steps, 6 * 60);
    EXPECT_EQ(unwound, steps);
  });
}

TEST(Patch, ThreadsMayRunTheCodeMeanwhile) {
  in_child([] {
    const long parent = getppid();
    std::atomic<bool> running = false;
    std::jthread caller([&](const std::stop_token& stop) {
      for (long result = parent; result == parent && !stop.stop_requested(); running = true) {
        result = site_with_rip_operand(0);
        EXPECT_TRUE(result == parent || result == kServed);
      }
    });
    while (!running) std::this_thread::yield();
    ASSERT_STREQ(patch_sites(), nullptr);
    caller.join();
  });
}

TEST(Patch, OneUnpatchableSiteLeavesAllAlone) {
  in_child([] {
    const char* failure = patch_sites(spoil, {SYS_getppid, SYS_gettid});
    ASSERT_NE(failure, nullptr);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "no room for a jump", failure);
    EXPECT_EQ(site_with_rip_operand(0), getppid());
    EXPECT_EQ(site_without_room(0), gettid());
  });
}

TEST(Patch, ChangedCodeLeavesAllAlone) {
  in_child([] {
    auto* operand = reinterpret_cast<uint8_t*>(site_with_padding) + 1;
    void* page = operand - reinterpret_cast<uintptr_t>(operand) % 4096;
    ASSERT_EQ(mprotect(page, 4096, PROT_READ | PROT_WRITE | PROT_EXEC), 0);
    *operand ^= 8;
    const char* failure = patch_sites();
    ASSERT_NE(failure, nullptr);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "has been changed", failure);
    EXPECT_EQ(site_with_rip_operand(0), getppid());
  });
}

TEST(Patch, SitesOfOtherNumbersStayAsTheyAre) {
  in_child([] {
    ASSERT_STREQ(patch_sites(spoil, {SYS_read}), nullptr);
    EXPECT_EQ(site_with_rip_operand(0), getppid());
    EXPECT_EQ(site_with_padding(SYS_read), kServed);
    EXPECT_STREQ(patch_sites(), "the hook is already installed");
  });
}

}  // namespace
}  // namespace headpond::hook
