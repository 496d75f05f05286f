// A buffer's figures as text: the tables of `top`, and the summary at its end.
#pragma once

#include <array>
#include <string_view>

#include "services/buffer/protocol.h"

namespace headpond::services {

struct Reading;

// Control characters, and bytes that are not UTF-8, become \xNN.
std::string printable(std::string_view text);

// The kinds that are counted, by name.
std::array<std::pair<const char*, uint64_t>, 7> operations_of(const fs::Activity& activity);
uint64_t operation_count(const fs::Activity& activity);

struct Line {
  std::string text;
  bool is_heading = false;
};
std::vector<Line> tables_of(const std::vector<Reading>& readings);

// For the reply to a request to stop. Says nothing unless the buffer was started with --summary.
void tell_summary(const BufferStatus& status);

}  // namespace headpond::services
