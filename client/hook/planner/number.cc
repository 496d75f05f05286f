#include "client/hook/planner/number.h"

#include <algorithm>
#include <set>

#include "client/hook/plan.h"

namespace headpond::hook {
namespace {

ZydisRegister whole(ZydisRegister part) {
  return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, part);
}

}  // namespace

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

}  // namespace headpond::hook
