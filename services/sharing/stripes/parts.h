// What the pieces of staging in the shared tree have in common.
#pragma once

#include "services/sharing/contents/contents.h"
#include "services/sharing/seats/seating.h"
#include "services/sharing/stripes/shared_staging.h"
#include "services/sharing/stripes/stripes.pb.h"

namespace headpond::services::stripes {

inline constexpr Method kProbeMethod = kStripeMethods;
inline constexpr Method kPollMethod = kStripeMethods + 1;
inline constexpr Method kSettleMethod = kStripeMethods + 2;
inline constexpr Method kClaimMethod = kStripeMethods + 3;
inline constexpr Method kFollowMethod = kStripeMethods + 4;
inline constexpr Method kDoneMethod = kStripeMethods + 5;

// A node that is asked about its work answers when that has ended, or after this time.
inline constexpr std::chrono::milliseconds kAnswerPeriod{200};

struct Parts : SharedStaging::Means {
  Seating& seats;
  Contents& contents;

  Deadline deadline() const { return deadline_in(seats.patience() + kAnswerPeriod); }
  CallOptions options(const std::atomic<bool>& cancelled) const {
    return {.deadline = deadline(), .abandon = [&cancelled] { return cancelled.load(); }};
  }

  // For messages.
  std::string label(Seat seat) const;
  std::string describe(Seat seat, const Failure& failure) const;
};

}  // namespace headpond::services::stripes
