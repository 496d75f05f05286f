// Which node gets which bytes of a file that is staged in.
#pragma once

#include <map>

#include "fs/sharing.h"
#include "services/sharing/stripes/share.h"

namespace headpond::services::stripes {

using Shares = std::map<fs::Seat, Ranges>;

struct Taker {
  fs::Seat seat;
  uint64_t room_bytes;
};

uint64_t bytes_in(const Ranges& ranges);

// Gives each taker, in order, one stretch of the data. Stretches are even as far as room allows. What is over
// all the room is dealt evenly on top, since a pool may yet drop cached bytes or spill.
Shares lay_out(const Ranges& data, const std::vector<Taker>& takers);

}  // namespace headpond::services::stripes
