#include "fs/sharing.h"

#include "fs/os.h"

namespace headpond::fs {

void notify(const Volume& volume, Node node) {
  SharingState& state = sharing_of(volume);
  const auto put = [&](Shared<Node>& place) {
    return place.get() == Node::kNone && place.replace(Node::kNone, node);
  };
  if (!std::ranges::any_of(state.notices, put)) state.overflowed.set(1);
  os::ring(state.doorbell, 1);
}

Status want_lease(Session& session, Lease lease, Node node, Need need, std::string_view name) {
  if (!Handle(session.volume(), node).alive()) return ENOENT;
  return want(session, {Topic::kNames, raw(lease), node, {raw(need)}}, name);
}

}  // namespace headpond::fs
