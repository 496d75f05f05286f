// Where a group's daemons find each other: a directory that they share, or a host file.
#pragma once

#include "services/group/group.h"
#include "services/net/transport.h"

namespace headpond::services {

// Any thread may use it once announce() has returned, but only one may ask for the roster.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  // Sets the secret, the host and the ports, where it has a say in them.
  virtual void prepare(TransportOptions& options) = 0;
  virtual void announce(const Transport& transport) = 0;

  // Empty until it is known.
  virtual std::vector<Member> roster() = 0;
  // Whether there is a roster only once every member has listened.
  virtual bool sees_arrivals() const = 0;
  virtual std::string describe_wait() const = 0;

  // Where a node may be. An entry that has a time is its own word.
  virtual std::vector<Peer> locate(const std::string& node) const = 0;

  virtual bool has_left(const std::string& /*node*/) const { return false; }
  // Also clears away what the `lost` nodes left.
  virtual void leave(const std::vector<std::string>& /*lost*/) {}
};

std::unique_ptr<Rendezvous> meet_in_directory(const GroupPlan& plan);
std::unique_ptr<Rendezvous> meet_by_host_file(const GroupPlan& plan, const std::string& home);

}  // namespace headpond::services
