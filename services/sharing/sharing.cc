#include "services/sharing/sharing.h"

#include "fs/leasing.h"
#include "fs/shared_locks.h"
#include "services/base/volume_access.h"
#include "services/sharing/agreement.h"
#include "services/sharing/contents/contents.h"
#include "services/sharing/locks/file_locks.h"
#include "services/sharing/seats/seating.h"

namespace headpond::services {
namespace {

// A fenced node's leases have passed to others, so every call that counted on one must ask, and gets EIO.
void forfeit_leases(fs::Volume& volume) {
  fs::Session& session = session_of(volume);
  for (const fs::Node node : fs::list_kept(volume)) {
    const uint32_t lacks = fs::kLacksAllAttributes | fs::kLacksAllNames;
    std::ignore = fs::set_rights(session, node, lacks, lacks);
    fs::drop_lock_leases(session, node);
  }
}

}  // namespace

Sharing::Sharing(fs::Volume& volume, fs::Holder holder, const Record& record)
    : log_(std::make_unique<LeaseLog>(volume, holder)),
      seats_(Seating::open(*log_, record)),
      leases_(Leases::open(volume, *log_, *seats_)),
      contents_(Contents::open(volume, holder, *log_, *seats_, *leases_)),
      file_locks_(FileLocks::open(volume, holder, *log_, *seats_, *leases_, *contents_)) {
  leases_->start(*contents_, *file_locks_);
  fencer_ = std::jthread([this, &volume] {
    seats_->wait_for_fence();
    if (seats_->is_fenced()) forfeit_leases(volume);
  });
}

Sharing::~Sharing() = default;

void Sharing::join(Group* group, const GroupPlan& plan) {
  seats_->join(group);
  if (group != nullptr && !plan.host_file.empty()) agreement_ = std::make_unique<Agreement>(*group);
}

fs::Status Sharing::answer(Inquiry& inquiry) {
  if (has_ended_waiting_ || seats_->is_fenced()) return EIO;
  switch (inquiry.ask.topic) {
    case fs::Topic::kNames: return leases_->answer(inquiry);
    case fs::Topic::kContents: return contents_->answer(inquiry);
    case fs::Topic::kFileLocks: return file_locks_->answer(inquiry);
    default: return EIO;
  }
}

SharingStatus Sharing::status() const {
  const Seats::Counts messages = seats_->counts();
  const Leases::Counts leases = leases_->counts();
  const Contents::Counts contents = contents_->counts();
  return {.seat = fs::raw(seats_->own()),
          .messages_sent = messages.sent,
          .messages_received = messages.received,
          .leases_granted = leases.granted,
          .leases_recalled = leases.recalled,
          .leases_lent = leases.lent,
          .copies = leases.copies,
          .publications = contents.publications,
          .remote_bytes_read = contents.fetched_bytes,
          .bytes_served = contents.served_bytes,
          .error = agreement_ ? agreement_->error() : ""};
}

void Sharing::end_waiting() {
  if (!has_ended_waiting_.exchange(true)) seats_->stop();
}

void Sharing::stop() {
  fencer_ = {};
  if (agreement_) agreement_->stop();
  contents_->stop();
  leases_->stop();
}

}  // namespace headpond::services
