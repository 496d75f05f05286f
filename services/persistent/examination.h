// What the store has the verifier do to one buffer. Only the store uses it.
#pragma once

#include "services/persistent/folder.h"
#include "services/persistent/store.h"

namespace headpond::services {

// For the verifier to take `step` in this directory, with the writer's accounts if there is a `writer`.
std::vector<std::string> verifier_arguments(const std::string& directory, const char* step,
                                            const std::optional<Occupant>& writer = std::nullopt);

std::string describe_damage(const std::string& directory, const Damage& damage);

// Gives processes that are ending a moment to let go. Returns whether they have.
bool wait_while(const std::function<bool()>& is_busy);

// Keeps `entry` and the folder's record alike.
class Examination {
 public:
  Examination(const Folder& folder, Custodian& custodian, Entry& entry)
      : folder_(folder), custodian_(custodian), entry_(entry) {}

  void format();
  void commit();

  // From any state with a writer, who must have left, to kVerified. Returns the news of a rollback.
  std::string hand_over();

 private:
  // Nothing if the step succeeded, or else the problems found. Throws if it could not be done.
  std::optional<std::string> run(const char* step, const std::vector<std::string>& more = {},
                                 const std::optional<Occupant>& writer = std::nullopt);
  std::optional<std::string> verify(const char* step) { return run(step, {}, entry_.writer); }
  void enter(EntryState state);
  std::string saved_name() const;
  void save();
  void roll_back();

  const Folder& folder_;
  Custodian& custodian_;
  Entry& entry_;
};

}  // namespace headpond::services
