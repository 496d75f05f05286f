// What the test preload offers to a program that links it. HOOK_TEST_CACHE names the cache directory.
#pragma once

#include "client/hook/hook.h"

#pragma GCC visibility push(default)

// Gets every hooked call. While it is null, they all pass.
extern headpond::hook::Dispatcher hook_test_dispatcher;
// What install() returned in the constructor, which does not call it if HOOK_TEST_DEFER is set.
extern const char* hook_test_failure;

const char* hook_test_install(std::span<const uint16_t> numbers);
const char* hook_test_install_all();

#pragma GCC visibility pop
