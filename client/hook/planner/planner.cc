#include "client/hook/planner/planner.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "client/hook/planner/listing.h"

namespace headpond::hook {
namespace {

using Kind = Instruction::Kind;

bool movable(const Instruction& instruction) {
  return instruction.kind == Kind::kPlain || instruction.kind == Kind::kNop ||
         instruction.kind == Kind::kBranch;
}

ZydisRegister whole(ZydisRegister part) {
  return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, part);
}

bool writes(const Decoded& decoded, ZydisRegister wanted) {
  // The kernel's result is not among the instruction's operands.
  if (decoded.instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL && wanted == ZYDIS_REGISTER_RAX) return true;
  return std::any_of(decoded.operands, decoded.operands + decoded.instruction.operand_count,
                     [wanted](const ZydisDecodedOperand& operand) {
                       return operand.type == ZYDIS_OPERAND_TYPE_REGISTER &&
                              (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0 &&
                              whole(operand.reg.value) == wanted;
                     });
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

// Follows %rax back along every path, and returns the constant that they all start from.
int16_t find_number(const Listing& listing, const Instruction& syscall) {
  using Question = std::pair<const Instruction*, ZydisRegister>;  // What does it hold before this runs?
  std::vector<Question> open = {{&syscall, ZYDIS_REGISTER_RAX}};
  std::set<Question> asked;
  std::set<uint64_t> constants;
  while (!open.empty()) {
    const auto [instruction, holder] = open.back();
    open.pop_back();
    if (!asked.emplace(instruction, holder).second) continue;
    const auto predecessors = listing.predecessors(*instruction);
    if (!predecessors) return kAnyNumber;
    for (const Instruction* previous : *predecessors) {
      const Decoded decoded = listing.decode(*previous);
      const ZydisMnemonic mnemonic = decoded.instruction.mnemonic;
      const ZydisDecodedOperand& to = decoded.operands[0];
      const ZydisDecodedOperand& from = decoded.operands[1];
      const bool from_register = from.type == ZYDIS_OPERAND_TYPE_REGISTER;
      if (!writes(decoded, holder)) {
        open.emplace_back(previous, holder);
      } else if (to.size >= 32 && mnemonic == ZYDIS_MNEMONIC_MOV && from_register) {
        open.emplace_back(previous, whole(from.reg.value));
      } else if (to.size >= 32 && mnemonic == ZYDIS_MNEMONIC_MOV &&
                 from.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
        constants.insert(from.imm.value.u);
      } else if (to.size >= 32 && mnemonic == ZYDIS_MNEMONIC_XOR && from_register &&
                 from.reg.value == to.reg.value) {
        constants.insert(0);
      } else {
        return kAnyNumber;
      }
    }
  }
  return constants.size() == 1 && *constants.begin() <= INT16_MAX ? *constants.begin() : kAnyNumber;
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
    if (instruction.displacement_offset != 0)
      displacements.push_back({offset, code.size(), instruction.reference});
  }
  const size_t moved_bytes = site.syscall - moved.front().address;
  if (moved_bytes > site.original.size() || code.size() > site.code.size()) return false;

  for (const auto& [offset, instruction_end, reference] : displacements) {
    const uint32_t value = reference - (site.syscall - code.size() + instruction_end);
    std::memcpy(&code[offset], &value, sizeof value);
    site.displacements |= 1U << offset;
  }
  site.moved_bytes = moved_bytes;
  site.code_bytes = code.size();
  std::copy_n(&image.memory[site.start()], moved_bytes, site.original.begin());
  std::ranges::copy(code, site.code.begin());
  return true;
}

// Places for a long jump, in padding that nothing runs.
std::set<uint32_t> find_relays(const Listing& listing) {
  std::set<uint32_t> relays;
  uint32_t unused = 0;  // Where the rest of the current run of dead padding starts, or 0.
  for (const Instruction& instruction : listing.instructions()) {
    if (instruction.kind != Kind::kNop || listing.has_target(instruction.address, instruction.end())) {
      unused = instruction.kind == Kind::kEnd ? instruction.end() : 0;
      continue;
    }
    for (; unused != 0 && unused + kJumpBytes <= instruction.end(); unused += kJumpBytes)
      relays.insert(unused);
  }
  return relays;
}

void move_through_relay(const Image& image, std::span<const Instruction> moved, std::set<uint32_t>& relays,
                        Site& site) {
  if (moved.empty()) return;
  const int64_t origin = moved.front().address + kShortJumpBytes;
  const auto relay = relays.lower_bound(std::max<int64_t>(origin + INT8_MIN, 0));
  if (relay == relays.end() || *relay > origin + INT8_MAX || !move_instructions(image, moved, site)) return;
  site.relay = *relay;
  std::copy_n(&image.memory[site.relay], kJumpBytes, site.relay_original.begin());
  relays.erase(relay);
}

}  // namespace

std::vector<Site> plan_image(const Image& image) {
  const Listing listing(image);
  std::set<uint32_t> relays = find_relays(listing);
  std::vector<Site> sites;
  for (size_t index = 0; index < listing.instructions().size(); ++index) {
    const Instruction& syscall = listing.instructions()[index];
    if (syscall.kind != Kind::kSyscall) continue;
    const auto before = lead_up(listing, index);
    Site site{.syscall = syscall.address, .number = find_number(listing, syscall)};
    if (listing.has_wide_vectors(syscall.function)) site.flags |= Site::kWideVectors;
    if (syscall.address >= image.functions[syscall.function].end) site.flags |= Site::kNoUnwindInfo;
    if (syscall.length == kSyscallBytes && !move_instructions(image, take_last(before, kJumpBytes), site)) {
      move_through_relay(image, take_last(before, kShortJumpBytes), relays, site);
    }
    sites.push_back(site);
  }
  return sites;
}

}  // namespace headpond::hook
