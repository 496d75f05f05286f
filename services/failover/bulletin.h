// What this node knows of losses and takeovers, and how that spreads: whoever causes news tells everybody,
// and every other call of fail-over carries it too.
#pragma once

#include <condition_variable>
#include <map>
#include <thread>

#include "services/failover/failover.pb.h"
#include "services/failover/parts.h"
#include "services/group/group.h"
#include "services/replication/types.h"

namespace headpond::services {

namespace failover {

inline constexpr Method kExchange = kFailoverMethods;
inline constexpr Method kDeclare = kFailoverMethods + 1;   // `nodes` are lost, but `volume` is not.
inline constexpr Method kFence = kFailoverMethods + 2;     // Replies with a `copy`, if there is one.
inline constexpr Method kTakeOver = kFailoverMethods + 3;  // Start the stand-in for `volume`.
inline constexpr Method kReadWill =
    kFailoverMethods + 4;                                 // To a stand-in. Replies with `will` and `changes`.
inline constexpr Method kDismiss = kFailoverMethods + 5;  // To its host, once its files are elsewhere.
inline constexpr Method kRetire =
    kFailoverMethods + 6;  // In place of that, to a stand-in with a shared tree.

inline constexpr std::chrono::seconds kShortCall{1};
inline constexpr std::chrono::seconds kLongCall{120};

const Takeover* find_takeover(const News& news, uint64_t volume);
Losses losses_in(const News& news);
bool is_lost(const News& news, const std::string& node);
// Keeps the later of each pair. Returns whether `news` has changed.
bool merge(News& news, const News& more);

}  // namespace failover

// Any thread may use it.
class Bulletin {
 public:
  // Each piece of news is stored and passed on to replication. It may fence this buffer, through `fence`.
  Bulletin(const BufferParts& parts, std::function<void()> fence);
  ~Bulletin();

  failover::News news() const;
  void note(const failover::News& more);
  void note(const failover::Takeover& takeover);
  void note_lost(const std::string& node);
  void note_returned();

  // Both return at once, and go on trying for a minute.
  void tell(const std::vector<std::string>& nodes);
  void tell_everybody();

  // Throws a CallFailure.
  failover::Message call(const std::string& node, Method method, failover::Message request,
                         std::chrono::seconds patience);
  // Nothing if the node does not answer.
  std::optional<failover::Message> try_call(const std::string& node, Method method = failover::kExchange,
                                            failover::Message request = {});

  using Answer = std::function<void(const failover::Message& request, failover::Message& reply)>;
  [[nodiscard]] Service serve(Method method, Answer answer);

 private:
  bool absorb(const failover::News& more);
  void apply();
  void keep_telling(const std::stop_token& stop);

  const BufferParts& parts_;
  const std::function<void()> fence_;
  const uint64_t volume_;
  const uint64_t epoch_;
  const bool is_stand_in_;

  mutable std::mutex mutex_;
  failover::News news_;

  std::mutex untold_mutex_;
  std::condition_variable_any untold_changed_;
  std::map<std::string, Deadline> untold_;  // With the time to give up.
  std::atomic<bool> ending_ = false;
  std::jthread teller_;
  Service exchange_;
};

}  // namespace headpond::services
