#include "client/hook/planner/listing.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <set>
#include <stdexcept>

namespace headpond::hook {
namespace {

using Kind = Instruction::Kind;

Kind kind_of(const ZydisDecodedInstruction& decoded) {
  switch (decoded.mnemonic) {
    case ZYDIS_MNEMONIC_SYSCALL: return Kind::kSyscall;
    case ZYDIS_MNEMONIC_NOP: return Kind::kNop;
    case ZYDIS_MNEMONIC_CALL: return Kind::kCall;
    case ZYDIS_MNEMONIC_JMP:
    case ZYDIS_MNEMONIC_RET:
    case ZYDIS_MNEMONIC_HLT:
    case ZYDIS_MNEMONIC_UD2: return Kind::kEnd;
    default: break;
  }
  if (decoded.raw.imm[0].is_relative) {
    const int row = decoded.opcode & 0xf0;
    return row == (decoded.opcode_map == ZYDIS_OPCODE_MAP_0F ? 0x80 : 0x70) ? Kind::kBranch : Kind::kFixed;
  }
  return decoded.meta.category == ZYDIS_CATEGORY_INTERRUPT ? Kind::kFixed : Kind::kPlain;
}

Instruction summarize(const ZydisDecodedInstruction& decoded, uint32_t address, uint32_t function) {
  Instruction result{
      .address = address, .function = function, .length = decoded.length, .kind = kind_of(decoded)};
  if (decoded.raw.imm[0].is_relative) {
    result.reference = result.end() + decoded.raw.imm[0].value.s;
    result.displacement_offset = decoded.raw.imm[0].offset;
  } else if ((decoded.attributes & ZYDIS_ATTRIB_IS_RELATIVE) != 0 && decoded.raw.disp.size == 32) {
    result.reference = result.end() + decoded.raw.disp.value;
    result.displacement_offset = decoded.raw.disp.offset;
    result.takes_address = decoded.mnemonic == ZYDIS_MNEMONIC_LEA;
  }
  return result;
}

bool uses_wide_vectors(const ZydisDecodedInstruction& decoded) {
  return decoded.avx.vector_length > 128 || decoded.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX ||
         decoded.meta.category == ZYDIS_CATEGORY_KMASK;
}

}  // namespace

Listing::Listing(const Image& image)
    : image_(image),
      entries_(image.memory.size() + 1),
      wide_(image.functions.size()),
      exported_(image.functions.size()) {
  ZydisDecoderInit(&decoder_, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  for (uint32_t function = 0; function < image.functions.size(); ++function) decode_function(function);
  mark_direct_targets();
  mark_stored_addresses();
  mark_jump_tables();
  spread_wide_vectors();
}

Decoded Listing::decode(const Instruction& instruction) const {
  Decoded result{};
  ZydisDecoderDecodeFull(&decoder_, &image_.memory[instruction.address], instruction.length,
                         &result.instruction, result.operands);
  return result;
}

bool Listing::has_target(uint32_t start, uint32_t end) const {
  return jumps_.lower_bound(start) != jumps_.lower_bound(end) ||
         std::find(entries_.begin() + start, entries_.begin() + end, true) != entries_.begin() + end;
}

std::optional<std::vector<const Instruction*>> Listing::predecessors(const Instruction& instruction) const {
  if (entries_[instruction.address] || has_target(instruction.address + 1, instruction.end())) return {};
  std::vector<const Instruction*> found;
  for (auto [jump, last] = jumps_.equal_range(instruction.address); jump != last; ++jump) {
    found.push_back(jump->second);
  }
  const Instruction* previous = &instruction - 1;  // The very first instruction is an entry.
  if (previous->kind != Kind::kEnd) found.push_back(previous);
  return found;
}

const Instruction* Listing::instruction_at(uint64_t address) const {
  const auto found = std::ranges::lower_bound(instructions_, address, {}, &Instruction::address);
  return found != instructions_.end() && found->address == address ? &*found : nullptr;
}

// Goes on to the start of the next function, since clone's `syscall` lies between two.
void Listing::decode_function(uint32_t function) {
  const auto [start, end] = image_.functions[function];
  const uint32_t limit = function + 1 < image_.functions.size() ? image_.functions[function + 1].start : end;
  const size_t first = instructions_.size();
  uint32_t address = start;
  ZydisDecodedInstruction decoded;
  while (address < limit && ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(
                                &decoder_, nullptr, &image_.memory[address], limit - address, &decoded))) {
    instructions_.push_back(summarize(decoded, address, function));
    if (uses_wide_vectors(decoded)) wide_[function] = true;
    address += decoded.length;
  }
  // What was not decoded may hold a site or, if it is part of the function, jump into one.
  const uint32_t suspect = address < end && first < instructions_.size() ? start : address;
  if (address < limit && memmem(&image_.memory[suspect], limit - suspect, "\x0f\x05", 2) != nullptr) {
    char message[96];
    std::snprintf(message, sizeof message, "the instruction at %#x, near a system call, is unknown", address);
    throw std::runtime_error(message);
  }
}

void Listing::mark_direct_targets() {
  for (const Function& function : image_.functions) entries_[function.start] = true;
  for (const Instruction& instruction : instructions_) {
    if (instruction.reference == 0 || instruction.reference >= entries_.size()) continue;
    if (instruction.kind == Kind::kBranch || instruction.kind == Kind::kEnd) {
      jumps_.emplace(instruction.reference, &instruction);
    } else {
      entries_[instruction.reference] = true;
    }
  }
  // Code that follows a jump or a call, and that nothing jumps to, may be where an exception lands.
  bool after_transfer = false;
  for (const Instruction& instruction : instructions_) {
    if (instruction.kind == Kind::kNop) continue;
    if (after_transfer && !jumps_.contains(instruction.address)) entries_[instruction.address] = true;
    after_transfer = instruction.kind == Kind::kEnd || instruction.kind == Kind::kCall;
    if (instruction.kind == Kind::kCall) entries_[instruction.end()] = true;
  }
}

// Symbols, relocations and tables of pointers all hold an address as an aligned word.
void Listing::mark_stored_addresses() {
  for (size_t at = 0; at + 8 <= image_.memory.size(); at += 8) {
    if (at + 8 > code().start && at < code().end) continue;
    uint64_t word;
    std::memcpy(&word, &image_.memory[at], sizeof word);
    const Instruction* target = word >= code().start && word < code().end ? instruction_at(word) : nullptr;
    if (target == nullptr) continue;
    entries_[word] = true;
    if (image_.functions[target->function].start == word) exported_[target->function] = true;
  }
}

// A table holds 32-bit offsets: from itself for a `switch`, and from a label for a computed `goto`.
// Any data whose address is taken is tried as one, up to the next such data.
void Listing::mark_jump_tables() {
  std::set<uint32_t> data = {static_cast<uint32_t>(image_.memory.size())};
  std::multimap<uint32_t, uint32_t> labels;  // By function.
  std::vector<const Instruction*> table_users;
  for (const Instruction& instruction : instructions_) {
    if (!instruction.takes_address || instruction.reference >= image_.memory.size()) continue;
    const Function& function = image_.functions[instruction.function];
    if (instruction.reference > function.start && instruction.reference < function.end) {
      labels.emplace(instruction.function, instruction.reference);
    } else if (instruction.reference < code().start || instruction.reference >= code().end) {
      data.insert(instruction.reference);
      table_users.push_back(&instruction);
    }
  }
  for (const Instruction* user : table_users) {
    const uint32_t table = user->reference;
    const uint32_t table_end = *data.upper_bound(table);
    mark_table(table, table_end, table, code());
    for (auto [label, last] = labels.equal_range(user->function); label != last; ++label) {
      mark_table(table, table_end, label->second, image_.functions[user->function]);
    }
  }
}

void Listing::mark_table(uint32_t table, uint32_t table_end, uint32_t base, Function within) {
  for (uint32_t at = table; at + 4 <= table_end; at += 4) {
    int32_t offset;
    std::memcpy(&offset, &image_.memory[at], sizeof offset);
    const int64_t target = int64_t{base} + offset;
    // A case that cannot happen may point just past its function.
    if (target < within.start || target > within.end) return;
    if (instruction_at(target) != nullptr) entries_[target] = true;
  }
}

// The ABI lets no vector register live across a call, but a compiler that sees a private callee leave one
// alone may keep it there. A function's cold part, which is jumped to, shares its registers too.
void Listing::spread_wide_vectors() {
  for (bool changed = true; changed;) {
    changed = false;
    for (const Instruction& instruction : instructions_) {
      if (!wide_[instruction.function] || instruction.takes_address) continue;
      const Instruction* target =
          instruction.reference != 0 ? instruction_at(instruction.reference) : nullptr;
      if (target == nullptr || wide_[target->function] || exported_[target->function]) continue;
      wide_[target->function] = changed = true;
    }
  }
}

}  // namespace headpond::hook
