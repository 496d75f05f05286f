// Calls by a node's name: where each node was last seen, and finding it again when it has moved.
#pragma once

#include <map>
#include <mutex>

#include "services/group/rendezvous.h"

namespace headpond::services {

enum GroupMethod : uint8_t { kGreet = kGroupMethods, kReadState, kBarrierNews };

// Any thread may use it. It asks only about the nodes that are called.
class AddressBook {
 public:
  explicit AddressBook(const Rendezvous& rendezvous) : rendezvous_(rendezvous) {}

  void learn(const Peer& peer);
  std::optional<Peer> find(const std::string& node);

  std::string call(Transport& transport, const std::string& node, Method method, std::string_view body,
                   const CallOptions& options);

 private:
  std::optional<Peer> known(const std::string& node) const;
  void consult(const std::string& node);
  Peer search(Transport& transport, const std::string& node, const CallOptions& options, const Peer& silent);
  std::string call_until_replaced(Transport& transport, const Peer& peer, Method method,
                                  std::string_view body, CallOptions options);

  const Rendezvous& rendezvous_;
  mutable std::mutex mutex_;
  std::map<std::string, Peer> peers_;
};

}  // namespace headpond::services
