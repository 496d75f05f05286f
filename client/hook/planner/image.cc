#include "client/hook/planner/image.h"

#include <elf.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include "client/hook/plan.h"

namespace headpond::hook {
namespace {

constexpr uint64_t kMaxImageBytes = 256 << 20;

void require(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

void read_file(std::ifstream& file, uint64_t offset, void* to, size_t size) {
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(static_cast<char*>(to), static_cast<std::streamsize>(size));
  require(file.good(), "it is cut short, or is not an ELF file");
}

template <typename T>
T load(const Image& image, uint64_t address) {
  require(address < image.memory.size() && sizeof(T) <= image.memory.size() - address,
          "its unwind tables point outside it");
  T value;
  std::memcpy(&value, &image.memory[address], sizeof value);
  return value;
}

bool is_signal_frame(const Image& image, uint64_t fde) {
  const uint64_t cie = fde + 4 - load<uint32_t>(image, fde + 4);
  // The augmentation string follows the length, the id and the version.
  for (uint64_t at = cie + 9; load<char>(image, at) != '\0'; ++at) {
    if (load<char>(image, at) == 'S') return true;
  }
  return false;
}

void find_functions(Image& image, uint64_t header) {
  // Version 1, and the encodings that every linker uses: a 4-byte count, and pairs of 4-byte offsets.
  require(load<uint32_t>(image, header) == 0x3b031b01, "its .eh_frame_hdr has an unknown encoding");
  const auto count = load<uint32_t>(image, header + 8);
  for (uint64_t entry = header + 12; entry < header + 12 + 8 * uint64_t{count}; entry += 8) {
    uint64_t start = header + load<int32_t>(image, entry);
    const uint64_t fde = header + load<int32_t>(image, entry + 4);
    require(fde + 8 + load<int32_t>(image, fde + 8) == start, "its .eh_frame has an unknown encoding");
    const uint64_t end = start + load<uint32_t>(image, fde + 12);
    // The signal return code claims the byte before it, which is the middle of an instruction.
    if (is_signal_frame(image, fde)) ++start;
    if (start >= end) continue;
    require(end <= image.memory.size(), "its unwind tables point outside it");
    require(image.functions.empty() || image.functions.back().end <= start, "its functions overlap");
    image.functions.push_back({static_cast<uint32_t>(start), static_cast<uint32_t>(end)});
  }
}

}  // namespace

Image load_image(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(std::strerror(errno));
  Elf64_Ehdr header;
  read_file(file, 0, &header, sizeof header);
  require(std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64 &&
              header.e_machine == EM_X86_64 && header.e_type == ET_DYN,
          "it is not an x86-64 shared library");
  std::vector<Elf64_Phdr> segments(header.e_phnum);
  read_file(file, header.e_phoff, segments.data(), segments.size() * sizeof(Elf64_Phdr));

  Image image;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD && segment.p_type != PT_NOTE) continue;
    require(segment.p_vaddr < kMaxImageBytes && segment.p_filesz < kMaxImageBytes, "it is too large");
    image.memory.resize(std::max(image.memory.size(), segment.p_vaddr + segment.p_filesz));
    read_file(file, segment.p_offset, image.memory.data() + segment.p_vaddr, segment.p_filesz);
  }
  const auto table = std::ranges::find(segments, uint32_t{PT_GNU_EH_FRAME}, &Elf64_Phdr::p_type);
  require(table != segments.end(), "it has no .eh_frame_hdr");
  find_functions(image, table->p_vaddr);
  require(!image.functions.empty(), "its .eh_frame_hdr lists no function");
  image.identity = library_identity(reinterpret_cast<uintptr_t>(image.memory.data()), segments);
  return image;
}

}  // namespace headpond::hook
