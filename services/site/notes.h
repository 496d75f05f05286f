// What the job's own processes write down in its slot, and their way to its daemon. Never for root.
#pragma once

#include "services/command/control.h"
#include "services/command/settings.h"
#include "services/site/request.h"
#include "services/site/slot.h"

namespace headpond::services {

namespace note {
inline constexpr const char* kRefusal = "refusal";      // Why stage-in failed.
inline constexpr const char* kPlan = "plan";            // What to stage out. Written once stage-in is done.
inline constexpr const char* kTargets = "targets";      // Where any of the job's nodes stage out to.
inline constexpr const char* kBegun = "begun";          // The stage-outs that the job itself left unfinished.
inline constexpr const char* kOwed = "owed";            // What is left to stage out, after a drain.
inline constexpr const char* kFailure = "failure";      // Why any is left.
inline constexpr const char* kTold = "told";            // The user has heard that the buffer is kept.
inline constexpr const char* kUntouched = "untouched";  // The job wrote nothing here.
inline constexpr const char* kScript = "script";        // The batch script ran on this node.
inline constexpr const char* kLost = "lost";  // The buffer is a new one, and has yet to be recovered.
}  // namespace note

class Notes {
 public:
  explicit Notes(const Slot& slot) : directory_(slot.notes_path()) {}

  Descriptor lock() const { return lock_file(directory_ + "/lock"); }

  std::optional<std::string> read(const char* name) const;
  void write(const char* name, std::string_view text = "") const;
  void remove(const char* name) const;
  std::optional<std::vector<Route>> read_routes(const char* name) const;
  void write_routes(const char* name, const std::vector<Route>& routes) const;

 private:
  std::string directory_;
};

JobRequest request_of(const Slot& slot);
std::string working_directory_of(const Slot& slot);

// What `--job` is for its buffers.
std::string job_id_of(const Slot& slot);

// The job's buffer, whose home is in the slot's runtime directory.
std::string spill_path_of(const Slot& slot);  // Empty without --bb-spill. The user named it: never for root.
Home home_of(const Slot& slot);

// The settings for a daemon on the slot's pool: on its own, or as one of the job's group if there is one.
Settings settings_for(const Slot& slot, bool in_group);

// Starts one in this process's runtime directory. With no mount path, without FUSE.
void start_daemon(const Slot& slot, const std::string& name, const std::string& mount, Settings settings);

// Revives the daemon if need be, and asks again if it dies.
Reply insist(Control& control, const Request& request);

}  // namespace headpond::services
