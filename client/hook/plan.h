// The patch plan of one library: what the planner writes, and install() carries out.
// A plan is a PlanHeader and then its Sites in order of address. Addresses are those of the ELF file.
#pragma once

#include <elf.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace headpond::hook {

inline constexpr uint64_t kPlanMagic = 0x6e616c70'646e6f70;  // "pondplan"
// Rises with any change to these structures, and with any fix to the planner's choices.
inline constexpr uint32_t kPlanVersion = 1;

inline constexpr size_t kSyscallBytes = 2;
inline constexpr size_t kJumpBytes = 5;
inline constexpr size_t kShortJumpBytes = 2;
inline constexpr int16_t kAnyNumber = -1;

struct PlanHeader {
  uint64_t magic;
  uint32_t version;
  uint32_t site_count;
  uint64_t identity;  // library_identity() of the library that was planned.
  uint64_t checksum;  // Of the sites.
};

// One `syscall` instruction, and the instructions before it that move to a stub to make room for a jump.
struct Site {
  enum Flag : uint8_t {
    kWideVectors = 1,   // AVX or AVX-512 registers may be live.
    kNoUnwindInfo = 2,  // The function's unwind information ends just before the `syscall`, as clone's does.
  };

  uint32_t syscall;
  // If there is room only for a short jump: dead bytes nearby that take the long one. Otherwise 0.
  uint32_t relay;
  // Bit N is set if a 32-bit displacement starts at code[N]. It is right for code that ends at `syscall`.
  uint32_t displacements;
  int16_t number;  // kAnyNumber if it is known only at run time.
  uint8_t flags;
  uint8_t moved_bytes;  // 0 if the site cannot be patched.
  uint8_t code_bytes;
  std::array<uint8_t, kJumpBytes> relay_original;
  std::array<uint8_t, 18> original;  // The instructions that move.
  std::array<uint8_t, 24> code;      // The same, as the stub runs them.

  bool patchable() const { return moved_bytes != 0; }
  uint32_t start() const { return syscall - moved_bytes; }
};

static_assert(sizeof(PlanHeader) == 32 && sizeof(Site) == 64);

// Tells one build of a library from another: by its build id or, if it has none, by its code.
// The segments must be readable at `base` plus their addresses.
uint64_t library_identity(uintptr_t base, std::span<const Elf64_Phdr> segments);

PlanHeader make_plan_header(uint64_t identity, std::span<const Site> sites);

// The sites in `plan`, which must be aligned to 8 bytes. Empty if the plan is damaged, of another version,
// or for another library.
std::span<const Site> plan_sites(std::span<const std::byte> plan, uint64_t identity);

}  // namespace headpond::hook
