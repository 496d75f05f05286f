// A preload that hooks every call, and leaves the verdicts to the test program. See testing/probe.h.
#include <cstdlib>
#include <numeric>

#include "client/hook/hook.h"
#include "client/hook/testing/probe.h"

using headpond::hook::Call;
using headpond::hook::Verdict;

headpond::hook::Dispatcher hook_test_dispatcher;
const char* hook_test_failure;

const char* hook_test_install(std::span<const uint16_t> numbers) {
  const auto dispatch = [](Call& call) {
    return hook_test_dispatcher != nullptr ? hook_test_dispatcher(call) : Verdict::kPass;
  };
  return headpond::hook::install(dispatch, numbers, std::getenv("HOOK_TEST_CACHE"));
}

const char* hook_test_install_all() {
  std::array<uint16_t, 512> numbers;
  std::iota(numbers.begin(), numbers.end(), 0);
  return hook_test_install(numbers);
}

[[gnu::constructor]] static void start() {
  if (std::getenv("HOOK_TEST_DEFER") == nullptr) hook_test_failure = hook_test_install_all();
}
