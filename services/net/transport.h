// Calls between the daemons of one job, by address. Features use it through a Group, which knows the names.
#pragma once

#include <memory>

#include "services/net/call.h"

namespace headpond::services {

struct TransportOptions {
  std::string transport;  // "grpc", or "margo:" and a Mercury protocol, such as "margo:ofi+tcp".
  std::string name;
  std::string secret;
  std::string host;                             // A numeric address of this machine, to listen at.
  std::vector<uint16_t> ports{0};               // The first that is free is taken. 0 is any.
  std::function<void(const Peer&)> heard_from;  // Before each handler.
  std::function<void(const std::string&)> log;
};

// Any thread may use it. It does not survive fork, and a process has at most one on Margo.
class Transport {
 public:
  virtual ~Transport() = default;  // Ends the calls that are under way, and waits for handlers.

  virtual const Peer& self() const = 0;
  // The address that a daemon has if it listens there. Empty if this transport has no ports.
  virtual std::string address_of(const std::string& host, uint16_t port) const = 0;

  // Throws a CallFailure. A daemon runs the handler at most once. With no name, any of the job's will do.
  virtual std::string call(const Peer& peer, Method method, std::string_view body,
                           const CallOptions& options) = 0;

  virtual void serve(Method method, Handler handler) = 0;
  virtual void withdraw(Method method) = 0;  // Waits for its handlers.

  virtual std::string derive_key(std::string_view purpose) const = 0;
  virtual uint64_t refusals() const = 0;  // Of requests that came here.
};

// Loads the back end's module, and listens.
std::unique_ptr<Transport> open_transport(const TransportOptions& options);

// Removes what a daemon at that address leaves on this machine if it ends without closing its Transport.
void remove_traces_of(const std::string& address);

// "margo" and "grpc", as far as their modules are installed, the better one first. Loads nothing.
std::vector<std::string> installed_transports();

}  // namespace headpond::services
