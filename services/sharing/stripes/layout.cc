#include "services/sharing/stripes/layout.h"

#include <algorithm>
#include <numeric>

namespace headpond::services::stripes {
namespace {

constexpr uint64_t kUnitBytes = 64 << 10;

uint64_t divide_up(uint64_t amount, uint64_t by) { return (amount + by - 1) / by; }

// In units. The takers with the least room come first, and leave the others more to share.
std::vector<uint64_t> portions_of(uint64_t units, const std::vector<Taker>& takers) {
  std::vector<size_t> order(takers.size());
  std::iota(order.begin(), order.end(), 0);
  const uint64_t even = divide_up(units, takers.size());
  std::ranges::stable_sort(order, {},
                           [&](size_t i) { return std::min(takers[i].room_bytes / kUnitBytes, units); });
  if (takers[order[0]].room_bytes / kUnitBytes >= even) std::ranges::sort(order);
  std::vector<uint64_t> portions(takers.size());
  for (size_t done = 0; done < order.size(); ++done) {
    const size_t i = order[done];
    portions[i] = std::min(takers[i].room_bytes / kUnitBytes, divide_up(units, order.size() - done));
    units -= portions[i];
  }
  for (uint64_t& portion : portions) portion += divide_up(units, portions.size());
  return portions;
}

}  // namespace

uint64_t bytes_in(const Ranges& ranges) {
  uint64_t bytes = 0;
  for (const Store::Range& range : ranges) bytes += range.end - range.start;
  return bytes;
}

Shares lay_out(const Ranges& data, const std::vector<Taker>& takers) {
  const std::vector<uint64_t> portions = portions_of(divide_up(bytes_in(data), kUnitBytes), takers);
  Shares shares;
  size_t next = 0;
  uint64_t left = 0;
  for (Store::Range rest : data) {
    while (rest.start < rest.end) {
      while (left == 0) left = portions[next++] * kUnitBytes;
      const uint64_t length = std::min(left, rest.end - rest.start);
      shares[takers[next - 1].seat].push_back({rest.start, rest.start + length});
      rest.start += length;
      left -= length;
    }
  }
  return shares;
}

}  // namespace headpond::services::stripes
