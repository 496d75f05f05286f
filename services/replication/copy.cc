#include "services/replication/copy.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/capacity.h"
#include "services/group/files.h"

namespace headpond::services {
namespace {

bool is_done(const chain::Answer& answer) { return answer.verdict() == chain::DONE; }

const chain::Member* find_member(const chain::Greeting& greeting, const std::string& node) {
  for (const chain::Member& member : greeting.chain()) {
    if (member.node() == node) return &member;
  }
  return nullptr;
}

uint64_t stored_bytes(const std::string& path) {
  struct stat found {};
  return stat(path.c_str(), &found) == 0 ? uint64_t{512} * found.st_blocks : 0;
}

bool describes(const chain::Table& table, uint64_t bytes) {
  uint64_t sum = 0;
  for (const uint32_t length : table.lengths()) sum += length;
  return sum == bytes && table.offsets_size() == table.lengths_size();
}

// Whether the two differ in no more than what changes all the time.
bool says_the_same(const chain::Greeting& one, chain::Greeting other) {
  other.set_serial(one.serial());
  other.set_floor(one.floor());
  other.set_used_bytes(one.used_bytes());
  other.set_discard(one.discard());
  other.set_refill(one.refill());
  return one.SerializeAsString() == other.SerializeAsString();
}

}  // namespace

Copy::Copy(const ReplicationPlan& plan, std::string node, uint64_t volume, std::string record_path)
    : plan_(plan), node_(std::move(node)), volume_(volume), record_path_(std::move(record_path)) {
  const std::optional<std::string> stored = read_file(record_path_);
  if (!stored) return;
  record_ = parse_message<chain::Copy>(*stored);
  serial_ = record_.greeting().serial();
  floor_ = record_.greeting().floor();
  remove_files(true);
  if (record_.has_greeting() && !record_.ended()) replica_ = fs::Replica::open(pool_path(), 0, error_);
}

std::string Copy::pool_path(bool of_draft) const {
  return fmt::format("{}/{:016x}{}", record_.warm() ? plan_.warm_directory : plan_.directory, volume_,
                     record_.second_file() != of_draft ? "-2" : "");
}

void Copy::remove_files(bool of_draft) const {
  unlink(pool_path(of_draft).c_str());
  unlink(fs::Replica::ledger_path(pool_path(of_draft)).c_str());
}

void Copy::save(const chain::Copy& record) {
  write_private_file(record_path_, record.SerializeAsString());
  record_ = record;
}

bool Copy::is_fenced(uint64_t epoch) const {
  return epoch < std::max(record_.fence(), record_.greeting().epoch());
}

chain::Answer Copy::greet(const chain::Greeting& greeting) {
  std::unique_lock gate(gate_, std::defer_lock);
  if (greeting.discard() || greeting.refill()) gate.lock();
  const std::lock_guard lock(mutex_);
  if (is_fenced(greeting.epoch())) return answer_of(chain::FENCED);
  const chain::Member* self = find_member(greeting, node_);
  const bool same_epoch = record_.has_greeting() && greeting.epoch() == record_.greeting().epoch();
  if (self == nullptr || greeting.chain_size() > static_cast<int>(kMaxReplicas) ||
      (replica_ && greeting.pool_bytes() != replica_->pool_bytes())) {
    return answer_of(chain::REFUSED, "the greeting does not suit this replica");
  }
  if (same_epoch && record_.ended()) return answer_of(chain::LEFT);
  if (same_epoch && greeting.serial() < serial_) return answer_of(chain::STALE, "a later greeting has come");

  if (committing_) return answer_of(chain::STALE, "a batch is being committed");

  if (greeting.discard()) remove_replica();
  if (greeting.refill() && !kept_) {
    prefaulter_ = {};
    kept_ = std::move(replica_);
  }
  if (!replica_) {
    if (chain::Answer answer = make_replica(greeting, self->warm()); !is_done(answer)) return answer;
  } else if (!says_the_same(record_.greeting(), greeting)) {
    chain::Copy record = record_;
    *record.mutable_greeting() = greeting;
    save(record);
  }
  serial_ = greeting.serial();
  floor_ = same_epoch ? std::max(floor_, greeting.floor()) : greeting.floor();
  begun_.reset();

  chain::Answer answer;
  store(replica_->position(), *answer.mutable_position());
  answer.set_keeps(kept_ != nullptr);
  answer.set_current(replica_->is_volume() && record_.admitted() == self->admitted());
  return answer;
}

chain::Answer Copy::make_replica(const chain::Greeting& greeting, bool warm) {
  chain::Copy record = record_;
  *record.mutable_greeting() = greeting;
  if (!kept_) record.set_warm(warm && !plan_.warm_directory.empty());
  record.set_ended(false);
  try {
    save(record);
    const std::string directory = parent_path(pool_path());
    if (mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST)
      fail_with_errno("cannot make " + shell_quote(directory));
    // In memory, running out may cost the job its life, so what plainly does not fit is not begun.
    if (const Limit limit = pool_limit(directory); greeting.used_bytes() > limit.bytes) {
      throw Failure(fmt::format("the replica needs {}, and only {} is {}", format_size(greeting.used_bytes()),
                                format_size(limit.bytes), limit.what));
    }
    replica_ = fs::Replica::open(pool_path(kept_ != nullptr), greeting.pool_bytes(), error_);
  } catch (const Failure& failure) {
    error_ = failure.what();
  }
  if (!replica_) {
    give_up_draft();
    return answer_of(chain::FULL, error_);
  }
  // If it runs out of room, so will a batch, which says so.
  if (plan_.prefault)
    prefaulter_ = std::jthread([replica = replica_.get()] { std::ignore = replica->prefault(); });
  return {};
}

void Copy::give_up_draft() {
  prefaulter_ = {};
  begun_.reset();
  if (!kept_) return;
  replica_ = std::move(kept_);
  remove_files(true);
}

void Copy::remove_replica() {
  give_up_draft();
  if (std::exchange(replica_, nullptr)) remove_files(false);
}

chain::Answer Copy::answer_for(fs::Status status) {
  if (status == 0) return {};
  if (status == ESTALE) return answer_of(chain::STALE, "the batch does not follow on this replica");
  if (status != ENOSPC) return answer_of(chain::REFUSED, "a piece of the batch is malformed");
  error_ = "there is no room in " + shell_quote(parent_path(pool_path()));
  return answer_of(chain::FULL, error_);
}

// Whether the part belongs to the batch that is begun.
chain::Answer Copy::admit(const chain::Part& part) const {
  if (is_fenced(part.epoch())) return answer_of(chain::FENCED);
  if (replica_ && part.epoch() == record_.greeting().epoch() && begun_ == position_from(part.reached()))
    return {};
  return answer_of(chain::STALE, "the batch is over");
}

chain::Answer Copy::take(const chain::Part& part, Incoming& incoming, const Forward& forward) {
  if (!describes(part.enclosed(), part.data().size()) || !describes(part.bulk(), incoming.readable_bytes()) ||
      part.bulk().offsets_size() > static_cast<int>(part.commits() ? 0 : kMaxSpans)) {
    return answer_of(chain::REFUSED, "a part of the batch is malformed");
  }
  if (chain::Answer answer = begin(part); !is_done(answer)) return answer;
  {
    const std::shared_lock gate(gate_);
    ReadSpans bulk;
    if (chain::Answer answer = fill(part, incoming, bulk); !is_done(answer)) return answer;
    if (!part.commits()) return forward(std::move(bulk));
  }
  chain::Answer answer = commit(part);
  return is_done(answer) ? forward({}) : answer;
}

// Whichever part comes first begins its batch. Cuts only rise, so a late part never begins one.
chain::Answer Copy::begin(const chain::Part& part) {
  const std::lock_guard beginning(beginning_);
  const fs::Position reached = position_from(part.reached());
  const auto is_new = [&] {
    if (!replica_ || committing_ || is_fenced(part.epoch()) || part.epoch() != record_.greeting().epoch())
      return false;
    const fs::Position now = replica_->position();
    return reached.cut > floor_ && (now.lineage != reached.lineage || now.cut < reached.cut);
  };
  if (const std::lock_guard lock(mutex_); !is_new()) return admit(part);
  const std::lock_guard gate(gate_);
  const std::lock_guard lock(mutex_);
  if (!is_new()) return admit(part);
  floor_ = reached.cut;
  parts_.clear();
  const fs::Status status = replica_->begin({position_from(part.since()), reached, part.rough()});
  begun_ = status == 0 ? std::optional(reached) : std::nullopt;
  return answer_for(status);
}

chain::Answer Copy::fill(const chain::Part& part, Incoming& incoming, ReadSpans& bulk) {
  {
    const std::lock_guard lock(mutex_);
    if (chain::Answer answer = admit(part); !is_done(answer)) return answer;
  }
  const auto for_each_place = [&](const chain::Table& table, auto visit) -> fs::Status {
    for (int index = 0; index < table.offsets_size(); ++index) {
      const fs::Result<std::span<char>> place = replica_->place(table.offsets(index), table.lengths(index));
      if (!place) return place.error();
      visit(*place);
    }
    return 0;
  };
  const char* from = part.data().data();
  WriteSpans places;
  fs::Status status = for_each_place(part.enclosed(), [&](std::span<char> place) {
    std::memcpy(place.data(), std::exchange(from, from + place.size()), place.size());
  });
  if (status == 0)
    status = for_each_place(part.bulk(), [&](std::span<char> place) { places.push_back(place); });
  if (status == 0 && !places.empty()) incoming.pull(0, places);
  for (const std::span<char> place : places) bulk.emplace_back(place.data(), place.size());

  const std::lock_guard lock(mutex_);
  if (status != 0) return answer_for(status);
  parts_.insert(part.index());
  received_bytes_ += part.data().size() + incoming.readable_bytes();
  return {};
}

chain::Answer Copy::commit(const chain::Part& part) {
  const std::lock_guard gate(gate_);
  std::unique_lock lock(mutex_);
  if (chain::Answer answer = admit(part); !is_done(answer)) return answer;
  begun_.reset();
  if (parts_.size() != size_t{part.index()} + 1 || *parts_.rbegin() != part.index())
    return answer_of(chain::STALE, "some of the batch went to an earlier daemon");

  // It may copy for seconds, and a takeover must not take that for silence.
  committing_ = {.reached = position_from(part.reached()), .rough = part.rough()};
  lock.unlock();
  const fs::Status status = replica_->commit();
  lock.lock();
  committing_.reset();
  if (status != 0) return answer_for(status);

  error_.clear();
  const chain::Member* self = find_member(record_.greeting(), node_);
  if (part.rough() || self == nullptr || (!kept_ && record_.admitted() == self->admitted())) return {};
  chain::Copy record = record_;
  record.set_admitted(self->admitted());
  record.set_second_file(record_.second_file() != (kept_ != nullptr));
  save(record);
  if (std::exchange(kept_, nullptr)) remove_files(true);
  return {};
}

chain::Copy Copy::description() const {
  chain::Copy copy = record_;
  copy.set_pool(pool_path());
  const fs::Replica& replica = kept_ ? *kept_ : *replica_;
  const bool is_changing = committing_ && !kept_;
  store(is_changing ? committing_->reached : replica.position(), *copy.mutable_position());
  copy.set_whole(is_changing ? !committing_->rough : replica.is_volume());
  copy.set_received_bytes(received_bytes_);
  for (const std::string& path : {pool_path(), pool_path(true)})
    copy.set_used_bytes(copy.used_bytes() + stored_bytes(path) +
                        stored_bytes(fs::Replica::ledger_path(path)));
  copy.set_error(error_);
  return copy;
}

std::optional<chain::Copy> Copy::describe() const {
  const std::lock_guard lock(mutex_);
  return replica_ ? std::optional(description()) : std::nullopt;
}

void Copy::fence(uint64_t epoch) {
  const std::lock_guard lock(mutex_);
  if (epoch <= record_.fence()) return;
  chain::Copy record = record_;
  record.set_fence(epoch);
  save(record);
}

chain::Answer Copy::drop(uint64_t epoch) {
  const std::lock_guard gate(gate_);
  const std::lock_guard lock(mutex_);
  if (is_fenced(epoch)) return answer_of(chain::FENCED);
  remove_replica();
  chain::Copy record = record_;
  record.mutable_greeting()->set_epoch(epoch);
  record.mutable_greeting()->clear_note();
  record.set_ended(true);
  save(record);
  return {};
}

chain::Copy Copy::release() {
  const std::lock_guard gate(gate_);
  const std::lock_guard lock(mutex_);
  if (!replica_ || !description().whole()) throw Failure("this node has no whole replica of that volume");
  if (!is_fenced(record_.greeting().epoch()))
    throw Failure("a replica must be fenced before it is taken over");
  give_up_draft();
  chain::Copy released = description();
  chain::Copy record = record_;
  record.set_ended(true);
  save(record);
  fs::Replica::release(std::move(replica_));
  return released;
}

}  // namespace headpond::services
