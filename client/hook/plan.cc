#include "client/hook/plan.h"

#include <algorithm>
#include <bit>
#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace headpond::hook {
namespace {

std::span<const std::byte> find_build_id(std::span<const std::byte> notes, size_t alignment) {
  const auto align = [alignment](size_t size) { return (size + alignment - 1) & ~(alignment - 1); };
  while (notes.size() >= sizeof(Elf64_Nhdr)) {
    Elf64_Nhdr note;
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t content = align(sizeof note + note.n_namesz);
    if (content + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
        std::memcmp(&notes[sizeof note], ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0) {
      return notes.subspan(content, note.n_descsz);
    }
    notes = notes.subspan(std::min(notes.size(), align(content + note.n_descsz)));
  }
  return {};
}

bool well_formed(const Site& site) {
  if (!site.patchable()) return true;
  if (site.moved_bytes > site.original.size() || site.moved_bytes > site.end) return false;
  if (site.code_bytes > site.code.size() || site.recheck_bytes > site.recheck.size()) return false;
  if (site.displacements != 0 && std::bit_width(site.displacements) - 1 + 4 > site.code_bytes) return false;
  if (site.relay == 0) return site.moved_bytes >= kJumpBytes + site.recheck_bytes;
  const int64_t distance = int64_t{site.relay} - int64_t{site.start()} - int64_t{kShortJumpBytes};
  return site.moved_bytes >= kShortJumpBytes + site.recheck_bytes && distance >= INT8_MIN &&
         distance <= INT8_MAX;
}

}  // namespace

uint64_t library_identity(uintptr_t base, std::span<const Elf64_Phdr> segments) {
  const auto content = [base](const Elf64_Phdr& segment) {
    return std::span(reinterpret_cast<const std::byte*>(base + segment.p_vaddr), segment.p_filesz);
  };
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const auto id = find_build_id(content(segment), segment.p_align == 8 ? 8 : 4);
    if (!id.empty()) return XXH3_64bits(id.data(), id.size());
  }
  uint64_t hash = 0;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    hash = XXH64(content(segment).data(), segment.p_filesz, hash);
  }
  return hash;
}

PlanHeader make_plan_header(uint64_t identity, std::span<const Site> sites) {
  return {.magic = kPlanMagic,
          .version = kPlanVersion,
          .site_count = static_cast<uint32_t>(sites.size()),
          .identity = identity,
          .checksum = XXH3_64bits(sites.data(), sites.size_bytes())};
}

std::span<const Site> plan_sites(std::span<const std::byte> plan, uint64_t identity) {
  if (plan.size() <= sizeof(PlanHeader) || (plan.size() - sizeof(PlanHeader)) % sizeof(Site) != 0) return {};
  const std::span sites(reinterpret_cast<const Site*>(&plan[sizeof(PlanHeader)]),
                        (plan.size() - sizeof(PlanHeader)) / sizeof(Site));
  const PlanHeader expected = make_plan_header(identity, sites);
  if (std::memcmp(plan.data(), &expected, sizeof expected) != 0) return {};
  if (!std::all_of(sites.begin(), sites.end(), well_formed)) return {};
  return sites;
}

}  // namespace headpond::hook
