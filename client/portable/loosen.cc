// usage: loosen LIBRARY
// Lets any dynamic loader load the preload. A container inherits LD_PRELOAD whatever its libc, and a symbol
// or a version that the loader cannot find would keep all its programs from starting. So every import becomes
// weak, recent ones lose their version, and the newest glibc needed is left where libc_check.cc finds it.
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bitset>
#include <cstdio>
#include <cstring>
#include <span>
#include <string_view>

#include "client/portable/libc_check.h"

namespace headpond::client {
namespace {

// Up to here a version may tell two functions of one name apart, as with memcpy. No container is older.
constexpr const char* kNewestKept = "GLIBC_2.17";
constexpr std::string_view kVersionPrefix = "GLIBC_";

using VersionSet = std::bitset<1U << 16>;

// One that our own build has just linked.
class Library {
 public:
  explicit Library(char* bytes) : bytes_(bytes) {}

  template <typename Entry>
  std::span<Entry> section(std::string_view name) const {
    const auto& header = *reinterpret_cast<Elf64_Ehdr*>(bytes_);
    const std::span all(reinterpret_cast<Elf64_Shdr*>(bytes_ + header.e_shoff), header.e_shnum);
    for (const Elf64_Shdr& one : all) {
      if (name == bytes_ + all[header.e_shstrndx].sh_offset + one.sh_name)
        return {reinterpret_cast<Entry*>(bytes_ + one.sh_offset), one.sh_size / sizeof(Entry)};
    }
    return {};
  }

  const char* text(size_t offset) const { return &section<char>(".dynstr")[offset]; }

 private:
  char* bytes_;
};

template <typename Entry>
Entry* follow(void* from, uint32_t distance) {
  return distance == 0 ? nullptr : reinterpret_cast<Entry*>(static_cast<char*>(from) + distance);
}

// Each recent version becomes a second demand for an old one. Returns their indexes, and raises `newest`.
VersionSet drop_recent_versions(const Library& library, const char*& newest) {
  VersionSet dropped;
  for (auto* file = library.section<Elf64_Verneed>(".gnu.version_r").data(); file != nullptr;
       file = follow<Elf64_Verneed>(file, file->vn_next)) {
    auto* const first = follow<Elf64_Vernaux>(file, file->vn_aux);
    Elf64_Vernaux* old = first;
    while (old != nullptr && strverscmp(library.text(old->vna_name), kNewestKept) > 0)
      old = follow<Elf64_Vernaux>(old, old->vna_next);
    for (auto* version = first; version != nullptr && old != nullptr;
         version = follow<Elf64_Vernaux>(version, version->vna_next)) {
      const char* name = library.text(version->vna_name);
      if (!std::string_view(name).starts_with("GLIBC_2.") || strverscmp(name, kNewestKept) <= 0) continue;
      if (strverscmp(name, newest) > 0) newest = name;
      dropped.set(version->vna_other);
      version->vna_name = old->vna_name;
      version->vna_hash = old->vna_hash;
    }
  }
  return dropped;
}

void weaken_imports(const Library& library, const VersionSet& dropped) {
  const auto symbols = library.section<Elf64_Sym>(".dynsym");
  const auto versions = library.section<Elf64_Versym>(".gnu.version");
  for (size_t index = 1; index < symbols.size(); ++index) {
    if (symbols[index].st_shndx != SHN_UNDEF) continue;
    symbols[index].st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbols[index].st_info));
    if (dropped[versions[index]]) versions[index] = VER_NDX_GLOBAL;
  }
}

// musl takes libc.so.6 for itself, but would look for glibc's loader. glibc has that loaded anyway.
void forget_loader(const Library& library) {
  Elf64_Dyn* libc = nullptr;
  Elf64_Dyn* loader = nullptr;
  for (Elf64_Dyn& entry : library.section<Elf64_Dyn>(".dynamic")) {
    if (entry.d_tag != DT_NEEDED) continue;
    const std::string_view name = library.text(entry.d_un.d_val);
    if (name.starts_with("libc.so")) libc = &entry;
    if (name.starts_with("ld-linux")) loader = &entry;
  }
  if (libc != nullptr && loader != nullptr) *loader = *libc;
}

bool loosen(const Library& library) {
  const std::span<char> note = library.section<char>(HEADPOND_GLIBC_SECTION);
  if (note.empty()) return false;
  const char* newest = kNewestKept;
  weaken_imports(library, drop_recent_versions(library, newest));
  forget_loader(library);
  std::snprintf(note.data(), note.size(), "%s", newest + kVersionPrefix.size());
  return true;
}

}  // namespace
}  // namespace headpond::client

int main(int argc, char** argv) {
  using namespace headpond::client;
  const int file = argc == 2 ? open(argv[1], O_RDWR) : -1;
  void* bytes = mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (bytes != MAP_FAILED && loosen(Library(static_cast<char*>(bytes)))) return 0;
  std::fputs("usage: loosen LIBRARY, which is a writable, newly linked libheadpond.so\n", stderr);
  return 1;
}
