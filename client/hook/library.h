// A loaded library whose system calls are to be hooked.
#pragma once

#include <elf.h>

#include <cstdint>
#include <span>

#include "client/hook/plan.h"

namespace headpond::hook {

struct Library {
  const char* path;
  uintptr_t base;
  std::span<const Elf64_Phdr> segments;
  std::span<const Site> sites;  // From its plan.
};

}  // namespace headpond::hook
