// The job's nodes by their ranks, which are their places among the group's members.
#pragma once

#include <atomic>

#include "services/group/group.h"
#include "services/spread/spread.pb.h"

namespace headpond::services {

inline constexpr Method kQueryMethod = kSpreadMethods;
inline constexpr Method kParcelMethod = kSpreadMethods + 1;
inline constexpr Method kErrandMethod = kSpreadMethods + 2;
inline constexpr Method kShareMethod = kSpreadMethods + 3;
inline constexpr Method kEnrolmentMethod = kSpreadMethods + 4;

// Any thread may use it. What fails throws a Failure.
class Links {
 public:
  // How long a node may take over one call, when it passes it on to nobody.
  static constexpr std::chrono::milliseconds kPatience{15'000};

  static constexpr std::chrono::milliseconds kPatienceWithGroup{30'000};

  explicit Links(Group& group) : group_(group) {}

  Group& group() const { return group_; }

  // Waits until the members are known. This node must be one. All that follows requires it.
  void require_members(std::chrono::milliseconds patience, const std::atomic<bool>& cancelled);

  // Waits for nodes that are yet to start, the first time. Afterwards they count as lost.
  void await_arrivals(const std::atomic<bool>& cancelled);

  uint32_t size() const { return group_.members().size(); }
  uint32_t rank() const { return rank_; }
  std::string label(uint32_t node) const;  // For messages.

  template <typename Reply, typename Request>
  Reply call(uint32_t node, Method method, const Request& request, const CallOptions& options) {
    return call<Reply>(group_.members().at(node).name, method, request, options);
  }
  // This one needs no members.
  template <typename Reply, typename Request>
  Reply call(const std::string& node, Method method, const Request& request, const CallOptions& options) {
    return parse_message<Reply>(call_bytes(node, method, request.SerializeAsString(), options));
  }

 private:
  static constexpr uint32_t kUnknown = UINT32_MAX;

  std::string call_bytes(const std::string& node, Method method, std::string_view body,
                         const CallOptions& options);

  Group& group_;
  std::atomic<bool> has_awaited_ = false;
  std::atomic<uint32_t> rank_ = kUnknown;
};

}  // namespace headpond::services
