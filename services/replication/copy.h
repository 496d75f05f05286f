// One volume's replica on this node, with what decides whose batches it takes.
#pragma once

#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <thread>

#include "fs/replica.h"
#include "services/replication/wire.h"

namespace headpond::services {

// Any thread may use it. It outlasts its replica, so that a fence does. All that it is given comes from a
// peer.
class Copy {
 public:
  using Forward = std::function<chain::Answer(ReadSpans bulk)>;

  // Takes up what an earlier daemon left at `record_path`.
  Copy(const ReplicationPlan& plan, std::string node, uint64_t volume, std::string record_path);

  chain::Answer greet(const chain::Greeting& greeting);
  // Returns the first failure here or further down.
  chain::Answer take(const chain::Part& part, Incoming& incoming, const Forward& forward);

  std::optional<chain::Copy> describe() const;  // Nothing if there is no replica.
  void fence(uint64_t epoch);
  chain::Answer drop(uint64_t epoch);
  chain::Copy release();

 private:
  // These require mutex_.
  bool is_fenced(uint64_t epoch) const;
  chain::Answer admit(const chain::Part& part) const;
  chain::Answer make_replica(const chain::Greeting& greeting, bool warm);
  chain::Answer answer_for(fs::Status status);
  chain::Copy description() const;
  std::string pool_path(bool of_draft = false) const;
  void remove_files(bool of_draft) const;
  void save(const chain::Copy& record);

  // These require the gate too, alone.
  void remove_replica();
  void give_up_draft();

  chain::Answer begin(const chain::Part& part);
  chain::Answer fill(const chain::Part& part, Incoming& incoming, ReadSpans& bulk);
  chain::Answer commit(const chain::Part& part);

  const ReplicationPlan& plan_;
  const std::string node_;
  const uint64_t volume_;
  const std::string record_path_;

  // In this order. The gate is shared for as long as a part's places are written or read. Neither a fence nor
  // a description waits for it, so a pull from a dead primary holds neither up.
  std::mutex beginning_;
  std::shared_mutex gate_;
  mutable std::mutex mutex_;

  chain::Copy record_;
  std::unique_ptr<fs::Replica> replica_;
  std::unique_ptr<fs::Replica>
      kept_;  // While there is one it is what a takeover gets, and replica_ is a draft.
  std::optional<fs::BatchHead> committing_;
  std::jthread prefaulter_;
  uint64_t serial_ = 0;
  uint64_t floor_ = 0;
  std::optional<fs::Position> begun_;
  std::set<uint32_t> parts_;
  uint64_t received_bytes_ = 0;
  std::string error_;
};

}  // namespace headpond::services
