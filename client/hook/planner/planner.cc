#include "client/hook/planner/planner.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "client/hook/planner/listing.h"
#include "client/hook/planner/number.h"

namespace headpond::hook {
namespace {

using Kind = Instruction::Kind;

// The addresses that a short jump can go to.
struct Reach {
  uint32_t first, last;
};

bool movable(const Instruction& instruction) {
  return instruction.kind == Kind::kPlain || instruction.kind == Kind::kNop ||
         instruction.kind == Kind::kBranch;
}

// The instructions that always run just before instruction `index`, and could run elsewhere.
std::span<const Instruction> lead_up(const Listing& listing, size_t index) {
  const auto all = listing.instructions();
  size_t first = index;
  while (first > 0 && movable(all[first - 1]) && all[first - 1].end() == all[first].address &&
         !listing.has_target(all[first - 1].address + 1, all[first].address + 1)) {
    --first;
  }
  return all.subspan(first, index - first);
}

// The shortest end of `before` that is `bytes` long or more. Empty if there is none.
std::span<const Instruction> take_last(std::span<const Instruction> before, size_t bytes) {
  for (size_t count = 1; count <= before.size(); ++count) {
    if (before.back().end() - before.last(count).front().address >= bytes) return before.last(count);
  }
  return {};
}

// Fills in what moves, unless it does not fit in a Site. Short branches become long ones.
bool move_instructions(const Image& image, std::span<const Instruction> moved, Site& site) {
  if (moved.empty()) return false;
  struct Displacement {
    size_t offset, instruction_end;
    uint32_t reference;
  };
  std::vector<uint8_t> code;
  std::vector<Displacement> displacements;
  for (const Instruction& instruction : moved) {
    const uint8_t* bytes = &image.memory[instruction.address];
    size_t offset = code.size() + instruction.displacement_offset;
    if (instruction.kind == Kind::kBranch) {
      const uint8_t opcode = 0x80 | (bytes[instruction.displacement_offset - 1] & 0x0f);
      offset = code.size() + 2;
      code.insert(code.end(), {0x0f, opcode, 0, 0, 0, 0});
    } else {
      code.insert(code.end(), bytes, bytes + instruction.length);
    }
    if (instruction.displacement_offset != 0) {
      displacements.push_back({offset, code.size(), instruction.reference});
    }
  }
  const size_t moved_bytes = site.end - moved.front().address;
  if (moved_bytes > site.original.size() || code.size() > site.code.size()) return false;

  for (const auto& [offset, instruction_end, reference] : displacements) {
    const uint32_t value = reference - (site.end - code.size() + instruction_end);
    std::memcpy(&code[offset], &value, sizeof value);
    site.displacements |= 1U << offset;
  }
  site.moved_bytes = moved_bytes;
  site.code_bytes = code.size();
  std::copy_n(&image.memory[site.start()], moved_bytes, site.original.begin());
  std::ranges::copy(code, site.code.begin());
  return true;
}

// From 2.41 glibc tests whether the thread is cancelled, and its signal handler cancels a thread that it
// finds between that test and the `syscall`. A signal that finds the thread in our code would be lost, and
// the thread could block for ever. So the test runs again, in place, on the way back from the stub.
bool add_cancellation_recheck(const Listing& listing, std::span<const Instruction> before, Site& site) {
  const auto bytes = [&](const Instruction& instruction) {
    return &listing.image().memory[instruction.address];
  };
  for (; before.size() > 3; before = before.subspan(1)) {
    const Instruction& branch = before[1];
    // testb $mask, (%rdi); jne cancel; mov %rdi, %r11
    if (before[0].length != 3 || std::memcmp(bytes(before[0]), "\xf6\x07", 2) != 0) continue;
    if (listing.decode(branch).instruction.mnemonic != ZYDIS_MNEMONIC_JNZ) continue;
    if (before[2].length != 3 || std::memcmp(bytes(before[2]), "\x49\x89\xfb", 3) != 0) continue;
    const auto rest = before.subspan(3);
    const auto spoils = [&](const Instruction& next) {
      const Decoded decoded = listing.decode(next);
      return writes(decoded, ZYDIS_REGISTER_R11) || writes(decoded, ZYDIS_REGISTER_RSP);
    };
    if (std::ranges::any_of(rest, spoils)) return false;
    if (!move_instructions(listing.image(), take_last(rest, kJumpBytes + site.recheck.size()), site))
      return false;
    site.recheck = {0x41, 0xf6, 0x03, bytes(before[0])[2], 0x0f, 0x85};  // testb $mask, (%r11); jne cancel
    const uint32_t distance = branch.reference - site.end;
    std::memcpy(&site.recheck[6], &distance, sizeof distance);
    site.recheck_bytes = site.recheck.size();
    return true;
  }
  return false;
}

class Planner {
 public:
  explicit Planner(const Image& image) : listing_(image), taken_(image.memory.size()) {}

  std::vector<Site> plan() && {
    std::vector<size_t> cramped;
    for (size_t index = 0; index < listing_.instructions().size(); ++index) {
      if (listing_.instructions()[index].kind != Kind::kSyscall) continue;
      Site site = describe(index);
      const auto before = room_before(index);
      if (add_cancellation_recheck(listing_, before, site) ||
          move_instructions(listing_.image(), take_last(before, kJumpBytes), site)) {
        add(site);
      } else {
        cramped.push_back(index);
        // No detour may take these first.
        if (const auto moved = take_last(before, kShortJumpBytes); !moved.empty())
          take(moved.front().address, site.end);
      }
    }
    find_padding();
    for (const size_t index : cramped) plan_with_relay(index);
    std::ranges::sort(sites_, {}, &Site::end);
    return std::move(sites_);
  }

 private:
  Site describe(size_t index) const {
    const Instruction& syscall = listing_.instructions()[index];
    Site site{.end = syscall.address, .number = find_number(listing_, syscall)};
    if (listing_.has_wide_vectors(syscall.function)) site.flags |= Site::kWideVectors;
    if (syscall.address >= listing_.image().functions[syscall.function].end)
      site.flags |= Site::kNoUnwindInfo;
    return site;
  }

  // A `syscall` with a prefix is not the two bytes that a stub expects.
  std::span<const Instruction> room_before(size_t index) const {
    if (listing_.instructions()[index].length != kSyscallBytes) return {};
    return lead_up(listing_, index);
  }

  void take(uint32_t start, uint32_t end) { std::fill(taken_.begin() + start, taken_.begin() + end, true); }

  bool is_free(uint32_t start, uint32_t end) const {
    return std::find(taken_.begin() + start, taken_.begin() + end, true) == taken_.begin() + end;
  }

  void add(const Site& site) {
    take(site.start(), site.end);
    sites_.push_back(site);
  }

  void find_padding() {
    uint32_t unused = 0;  // Where the rest of the current run of dead padding starts, or 0.
    for (const Instruction& instruction : listing_.instructions()) {
      if (instruction.kind != Kind::kNop || listing_.has_target(instruction.address, instruction.end())) {
        unused = instruction.kind == Kind::kEnd ? instruction.end() : 0;
        continue;
      }
      for (; unused != 0 && unused + kJumpBytes <= instruction.end(); unused += kJumpBytes) {
        padding_.insert(unused);
        take(unused, unused + kJumpBytes);
      }
    }
  }

  void plan_with_relay(size_t index) {
    const Site unpatchable = describe(index);
    Site site = unpatchable;
    if (move_instructions(listing_.image(), take_last(room_before(index), kShortJumpBytes), site)) {
      const int64_t origin = site.start() + kShortJumpBytes;
      const Reach reach{static_cast<uint32_t>(std::max<int64_t>(origin + INT8_MIN, 0)),
                        static_cast<uint32_t>(origin + INT8_MAX)};
      site.relay = take_padding(reach);
      if (site.relay == 0) site.relay = add_detour(reach, site.number);
      std::copy_n(&listing_.image().memory[site.relay], kJumpBytes, site.relay_original.begin());
    }
    add(site.relay != 0 ? site : unpatchable);
  }

  uint32_t take_padding(Reach reach) {
    const auto found = padding_.lower_bound(reach.first);
    return found != padding_.end() && *found <= reach.last ? padding_.extract(found).value() : 0;
  }

  // Moves other instructions away, enough for two jumps: their own, and the relay, whose address is returned.
  uint32_t add_detour(Reach reach, int16_t number) {
    const auto all = listing_.instructions();
    for (size_t index = std::ranges::lower_bound(all, reach.first, {}, &Instruction::address) - all.begin();
         index < all.size() && all[index].address <= reach.last; ++index) {
      const auto moved = take_last(lead_up(listing_, index), 2 * kJumpBytes);
      // Those that move the stack would mislead an unwinder, which sees the whole detour as one place.
      const auto moves_stack = [this](const Instruction& one) {
        return writes(listing_.decode(one), ZYDIS_REGISTER_RSP);
      };
      Site detour{.end = all[index].address, .number = number, .flags = Site::kDetour};
      if (std::ranges::any_of(moved, moves_stack) || !move_instructions(listing_.image(), moved, detour))
        continue;
      if (detour.start() + kJumpBytes < reach.first || !is_free(detour.start(), detour.end)) continue;
      add(detour);
      return detour.start() + kJumpBytes;
    }
    return 0;
  }

  const Listing listing_;
  std::vector<bool> taken_;     // By address: a patch writes here, or may.
  std::set<uint32_t> padding_;  // Places for a relay that nothing runs.
  std::vector<Site> sites_;
};

}  // namespace

std::vector<Site> plan_image(const Image& image) { return Planner(image).plan(); }

}  // namespace headpond::hook
