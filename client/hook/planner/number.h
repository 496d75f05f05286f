// Works out which system call a site makes.
#pragma once

#include "client/hook/planner/listing.h"

namespace headpond::hook {

// Follows %rax back along every path. Returns the constant that they all start from, or kAnyNumber.
int16_t find_number(const Listing& listing, const Instruction& syscall);

// Whether the instruction changes any part of the 64-bit register.
bool writes(const Decoded& decoded, ZydisRegister wanted);

}  // namespace headpond::hook
