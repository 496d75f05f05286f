// All the instructions of a library, and every address at which control may enter them.
#pragma once

#include <Zydis/Zydis.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "client/hook/planner/image.h"

namespace headpond::hook {

struct Instruction {
  enum class Kind : uint8_t {
    kPlain,   // Runs the same elsewhere, once its displacement is adjusted.
    kNop,     // Padding, if nothing reaches it.
    kBranch,  // A conditional jump that has a 32-bit form.
    kSyscall,
    kCall,
    kEnd,    // Control never falls through.
    kFixed,  // Anything else that cannot move.
  };

  uint32_t address;
  uint32_t function;   // An index into Image::functions.
  uint32_t reference;  // What it jumps to, or addresses relative to %rip. Otherwise 0.
  uint8_t length;
  uint8_t displacement_offset;  // Where the offset to `reference` starts in it. Otherwise 0.
  Kind kind;
  bool takes_address;  // It is a `lea` of `reference`.

  uint32_t end() const { return address + length; }
};

struct Decoded {
  ZydisDecodedInstruction instruction;
  ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

class Listing {
 public:
  // `image` must outlive the listing. Throws std::runtime_error if a system call may hide in bytes that
  // cannot be decoded.
  explicit Listing(const Image& image);

  const Image& image() const { return image_; }
  std::span<const Instruction> instructions() const { return instructions_; }
  Decoded decode(const Instruction& instruction) const;

  // Whether control may reach an address in [start, end) other than by falling through. Errs towards yes.
  bool has_target(uint32_t start, uint32_t end) const;
  // The instructions that can run just before this one, unless it can be reached in ways that we cannot
  // follow.
  std::optional<std::vector<const Instruction*>> predecessors(const Instruction& instruction) const;
  // Whether more of the vector state than xmm0-15 may be live in the function.
  bool has_wide_vectors(uint32_t function) const { return wide_[function]; }

 private:
  void decode_function(uint32_t function);
  void mark_direct_targets();
  void mark_stored_addresses();
  void mark_jump_tables();
  void mark_table(uint32_t table, uint32_t table_end, uint32_t base, Function within);
  void spread_wide_vectors();
  Function code() const { return {image_.functions.front().start, image_.functions.back().end}; }
  const Instruction* instruction_at(uint64_t address) const;

  const Image& image_;
  ZydisDecoder decoder_;
  std::vector<Instruction> instructions_;              // In order of address.
  std::multimap<uint32_t, const Instruction*> jumps_;  // Direct ones, by their target.
  std::vector<bool>
      entries_;  // By address: reached by a call, through a pointer or a table, or by an exception.
  std::vector<bool> wide_;      // By function.
  std::vector<bool> exported_;  // By function: its address is in the symbol table or in data.
};

}  // namespace headpond::hook
