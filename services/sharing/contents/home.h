// The home's side: it keeps the maps of the files that this node has made, and says who may append.
#pragma once

#include "services/sharing/contents/file_map.h"
#include "services/sharing/contents/files.h"

namespace headpond::services::contents {

// Any thread may use it.
class Home {
 public:
  Home(Context& context, Files& files);

  void begin(GlobalId id) { std::ignore = find(id); }
  std::string describe(GlobalId id);  // A wire::Map.
  void end(GlobalId id);

  wire::Map locate(const wire::Part& part);
  wire::Changed change(const wire::Change& change, Seat caller, Deadline deadline);
  wire::Token grant(const wire::Token& request, Seat caller, Deadline deadline);

 private:
  struct Homed {
    Homed(Context& context, GlobalId id) : map(context, id) {}

    std::timed_mutex appending;  // Held while the right to append changes hands, and taken first.
    std::mutex mutex;            // Guards the rest. Never held over a call.
    FileMap map;
    fs::Time written = 0;  // As the last publication left it.
  };

  std::shared_ptr<Homed> find(GlobalId id);  // Begun. Null if it is gone.
  std::shared_ptr<Homed> entry(GlobalId id);
  Status pass_token(Homed& homed, GlobalId id, Seat to, std::unique_lock<std::timed_mutex>& lock,
                    Deadline deadline);
  FileMap::Outcome apply(Homed& homed, Node node, const wire::Change& change, Seat caller);
  void tell_losers(const FileMap::Outcome& outcome, const wire::Changed& changed, GlobalId id,
                   Deadline deadline);

  Context& context_;
  Files& files_;
  std::mutex mutex_;
  std::map<GlobalId, std::shared_ptr<Homed>> homed_;
  std::atomic<unsigned> waiting_ = 0;  // For the right to append.
};

}  // namespace headpond::services::contents
