// From a buffer's settings to its cold tier. See docs/spill.md.
#pragma once

#include <cstdint>
#include <string>

namespace headpond::services {

struct SpillPlan {
  std::string directory;   // Absolute once planned. Empty without --spill.
  std::string file;        // The name in it of a new spill file. A named pool that has one keeps that.
  bool temporary = false;  // The file goes with the buffer, as the pool does.

  bool is_wanted() const { return !directory.empty(); }
};

struct SpillStatus {
  std::string file;            // Absolute. Empty if the buffer has no cold tier.
  uint64_t spilled_bytes = 0;  // Now in the file.
  uint64_t room_bytes = 0;     // Free in its directory.
  uint64_t bytes_out = 0;      // Moved to it and from it, since the pool was opened.
  uint64_t bytes_in = 0;
};

struct SpillContext {
  bool pool_is_named = false;  // It outlasts the buffer.
  bool has_replicas = false;
  bool is_persistent = false;
};

// `directory` is as the user gave it; an empty one gives an empty plan. Throws if it cannot go with the rest.
// Touches nothing: the daemon makes the directory if it is missing.
SpillPlan plan_spill(const std::string& directory, const SpillContext& context);

// Removes a temporary spill file, if there is one. For whoever removes a buffer, or fails to start it.
void remove_spill(const SpillPlan& plan);

}  // namespace headpond::services
