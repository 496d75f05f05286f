// The daemons of one job: who they are, and calls to them by name. See docs/nodes.md.
#pragma once

#include <memory>
#include <optional>

#include "services/group/plan.h"
#include "services/net/call.h"

namespace headpond::services {

struct Member {
  std::string name;
  std::string domain;  // Empty if none was given.
};

class Transport;

// A method is served for as long as this lasts. Its end waits for the handlers that are running.
using Service = std::shared_ptr<void>;

// Any thread may use it. What fails throws a Failure, and a call throws a CallFailure.
class Group {
 public:
  // Listens and makes itself known, but waits for nobody. Keeps what must outlast the daemon in `home`.
  // Several on gRPC may share a process, as in a test.
  Group(const GroupPlan& plan, const std::string& home);
  ~Group();  // After every Service.

  const std::string& name() const;
  const std::string& address() const;
  GroupStatus status() const;
  // In hexadecimal. The same on every node, and it tells nothing of the secret.
  std::string derive_key(std::string_view purpose) const;

  // In the same order on every node. Empty until all are known, and from then on it never changes: lost
  // nodes stay in it, and a daemon that comes later under a new name can be called but is no member.
  const std::vector<Member>& members() const;
  std::optional<size_t> index_of(const std::string& node) const;

  // Returns once every member has been listening. The failure names some that have not.
  void wait_for_all(Deadline deadline, const std::function<bool()>& abandon = {});

  // Calls. `node` may be this one. If its daemon has been replaced, the call goes on to the new one, so
  // each may see it once. A node that is known to be down fails before the deadline.

  std::string call_bytes(const std::string& node, Method method, std::string_view body,
                         const CallOptions& options);
  template <typename Reply, typename Request>
  Reply call(const std::string& node, Method method, const Request& request, const CallOptions& options) {
    return parse_message<Reply>(call_bytes(node, method, request.SerializeAsString(), options));
  }

  [[nodiscard]] Service serve_bytes(Method method, Handler handler);
  // `handler` takes (const Request&, Incoming&), and returns a message.
  template <typename Request, typename Function>
  [[nodiscard]] Service serve(Method method, Function handler) {
    return serve_bytes(method, [handler = std::move(handler)](std::string_view body, Incoming& incoming) {
      return handler(parse_message<Request>(body), incoming).SerializeAsString();
    });
  }

  // Where a node was last known to be, or nothing. Whoever calls this daemon is learnt without asking.
  std::optional<Peer> find(const std::string& node) const;
  void learn(const Peer& peer);

  // A node's state: small values, which last as long as its daemon.
  void publish(const std::string& key, const std::string& value);
  std::optional<std::string> read(const std::string& node, const std::string& key, Deadline deadline);

  // Returns true once every member has come to the barrier of this name, has left, or is `excused`, which is
  // asked again and again, from several threads. False at the deadline, or on `abandon`. A name serves once.
  bool barrier(const std::string& name, Deadline deadline,
               const std::function<bool(const std::string& node)>& excused = {},
               const std::function<bool()>& abandon = {});

  // When the buffer ends. Nobody waits for this node any more, and the last one clears the directory away.
  void leave();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace headpond::services
