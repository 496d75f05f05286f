// A shared library as the planner sees it: its memory and its functions.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace headpond::hook {

struct Function {
  uint32_t start;
  uint32_t end;  // Where its unwind information ends. Hand-written code may go on.
};

struct Image {
  std::vector<uint8_t> memory;      // Indexed by address, and not relocated.
  std::vector<Function> functions;  // In order of address, within `memory`, and at least one.
  uint64_t identity = 0;
};

// Reads an x86-64 ELF file, and finds its functions in .eh_frame_hdr. Throws std::runtime_error.
Image load_image(const std::string& path);

}  // namespace headpond::hook
