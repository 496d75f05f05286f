// The patch plan of one library: what the planner writes, and install() carries out.
// A plan is a PlanHeader and then its Sites in order of address. Addresses are those of the ELF file.
#pragma once

#include <elf.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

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

// The instructions before one `syscall`, which move to a stub to make room for a jump to it.
struct Site {
  enum Flag : uint8_t {
    kWideVectors = 1,   // AVX or AVX-512 registers may be live.
    kNoUnwindInfo = 2,  // The function's unwind information stops short of the `syscall`, as clone's does.
    kDetour = 4,  // There is no `syscall`: these instructions move to make room for another site's relay.
  };

  uint32_t end;  // Of the instructions that move, and so the address of the `syscall`.
  // If there is room only for a short jump: unused bytes nearby that take the long one. Otherwise 0.
  uint32_t relay;
  // Bit N is set if a 32-bit displacement starts at code[N]. It is right for code that ends at `end`.
  uint32_t displacements;
  int16_t number;  // kAnyNumber if it is known only at run time.
  uint8_t flags;
  uint8_t moved_bytes;  // 0 if the site cannot be patched.
  uint8_t code_bytes;
  uint8_t recheck_bytes;
  std::array<uint8_t, kJumpBytes> relay_original;
  std::array<uint8_t, 19> original;  // The instructions that move.
  std::array<uint8_t, 24> code;      // The same, as the stub runs them.
  // New code that ends at `end`, and runs after the stub: see add_cancellation_recheck in the planner.
  std::array<uint8_t, 10> recheck;

  bool patchable() const { return moved_bytes != 0; }
  bool has(Flag flag) const { return (flags & flag) != 0; }
  uint32_t start() const { return end - moved_bytes; }
};

static_assert(sizeof(PlanHeader) == 32 && sizeof(Site) == 76);
static_assert(std::has_unique_object_representations_v<Site>, "padding would spoil the checksum");

// Tells one build of a library from another: by its build id or, if it has none, by its code.
// The segments must be readable at `base` plus their addresses.
uint64_t library_identity(uintptr_t base, std::span<const Elf64_Phdr> segments);

PlanHeader make_plan_header(uint64_t identity, std::span<const Site> sites);

// The sites in `plan`, which must be aligned to 8 bytes. Empty if the plan is damaged, of another version,
// or for another library.
std::span<const Site> plan_sites(std::span<const std::byte> plan, uint64_t identity);

}  // namespace headpond::hook
