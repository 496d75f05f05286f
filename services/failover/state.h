// Failover's insides, which its three source files share.
#pragma once

#include <set>

#include "services/failover/failover.h"
#include "services/failover/monitor.h"

namespace headpond::services {

struct Failover::State {
  explicit State(BufferParts given);

  // In failover.cc.
  void wake(bool arbiter_has_changed);
  void fence();
  void update_will();
  void keep_watch(const std::stop_token& stop);
  void introduce_stand_in();
  Reply declare(const std::vector<std::string>& nodes);
  bool is_superseded() const;
  std::string why_fenced() const;

  // In hopeless.cc, for a shared tree.
  std::vector<std::string> holders_of(const std::string& node) const;
  void give_up_seats_on(const std::string& node);
  void look_for_hopeless_seats(std::map<std::string, Deadline>& next_looks);

  // In recovery.cc.
  Reply recover(const std::string& node, const Caller& caller);
  failover::Takeover find_stand_in(const std::string& node);
  // Only if the stand-in has had just that many changes. Returns how many it has had.
  uint64_t dismiss(uint64_t volume, uint64_t changes);
  void retire();

  // In ending.cc.
  void end_volume();
  void stop_stand_ins(std::set<std::string>& tried, Reply& reply);
  std::vector<HeldReplica> awaited_replicas() const;
  bool holds_stranded_pool(Reply& reply) const;
  std::vector<std::string> linger(std::set<std::string>& tried, Reply& reply);

  const BufferParts parts;
  const Record first_record;

  mutable std::mutex mutex;  // For the next four.
  std::condition_variable_any woken;
  bool is_woken = false;
  bool has_changed = false;
  std::vector<std::string> silent;

  std::mutex will_mutex;
  std::string will;
  std::mutex recovering;
  std::atomic<bool> has_ended = false;
  std::atomic<bool> discarded = false;

  const std::unique_ptr<Arbiter> arbiter;
  Bulletin bulletin;
  Takeovers takeovers;
  Monitor monitor;
  std::vector<Service> services;
  std::jthread watcher;
};

}  // namespace headpond::services
