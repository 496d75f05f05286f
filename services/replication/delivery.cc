#include "services/replication/delivery.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

namespace headpond::services {
namespace {

// In one message, with their entries in its table. Those bytes are signed and copied, which bulk is not.
constexpr uint64_t kMaxSmallBatchBytes = 80 << 10;
constexpr uint64_t kMaxEnclosedBytes = 256 << 10;
constexpr uint64_t kEntryBytes = 12;
constexpr uint64_t kMinBulkBytes = 32 << 10;
// A member copies what a batch overwrites when it commits.
constexpr uint64_t kSlowestCommitBytesPerMillisecond = 100 << 10;

static_assert(kMaxPartBytes / kMinBulkBytes < kMaxSpans);

void add(const fs::Piece& piece, chain::Table& table) {
  table.add_offsets(piece.offset);
  table.add_lengths(static_cast<uint32_t>(piece.bytes.size()));
}

class Courier {
 public:
  Courier(Group& group, const Delivery& delivery)
      : group_(group), delivery_(delivery), rest_(delivery.pieces), total_bytes_(bytes_of(rest_)) {}

  Receipt run() {
    const uint64_t hops = delivery_.route.size();
    chain::Part last = new_part();
    if (total_bytes_ + rest_.size() * kEntryBytes <= kMaxSmallBatchBytes) {
      last.mutable_data()->reserve(total_bytes_);
      for (const fs::Piece& piece : rest_) enclose(piece, last);
    } else {
      // Each hop has a part to work on, even if the batch is short.
      part_bytes_ = std::clamp(fs::round_up(total_bytes_ / (2 * hops - 1), kMinPartBytes), kMinPartBytes,
                               delivery_.part_bytes);
      std::vector<std::jthread> others;
      while (others.size() < std::min(hops + 1, total_bytes_ / part_bytes_))
        others.emplace_back([this] { send_parts(); });
      send_parts();
    }
    last.set_index(parts_);
    last.set_commits(true);
    const std::chrono::milliseconds copying(hops * total_bytes_ / kSlowestCommitBytesPerMillisecond);
    if (!failed_) send(last, {}, kChainPatience + copying);
    return std::move(receipt_);
  }

 private:
  chain::Part new_part() const {
    chain::Part part;
    part.set_volume(delivery_.volume);
    part.set_epoch(delivery_.epoch);
    for (const std::string& node : delivery_.route) part.add_route(node);
    store(delivery_.head.since, *part.mutable_since());
    store(delivery_.head.reached, *part.mutable_reached());
    part.set_rough(delivery_.head.rough);
    return part;
  }

  void enclose(const fs::Piece& piece, chain::Part& part) const {
    add(piece, *part.mutable_enclosed());
    part.mutable_data()->append(piece.bytes.data(), piece.bytes.size());
    delivery_.release(piece);
  }

  // Gives none when all are taken.
  std::vector<fs::Piece> take_pieces(uint32_t& index) {
    const std::lock_guard lock(mutex_);
    std::vector<fs::Piece> taken;
    for (uint64_t bytes = 0, enclosed = 0;
         !failed_ && !rest_.empty() && bytes < part_bytes_ && enclosed < kMaxEnclosedBytes;) {
      const fs::Piece& next = rest_.front();
      const uint64_t length = std::min(next.bytes.size() - taken_of_next_, part_bytes_);
      if (length >= kMinBulkBytes && bytes + length > part_bytes_ + kMinPartBytes) break;
      taken.push_back({next.offset + taken_of_next_, next.bytes.subspan(taken_of_next_, length)});
      bytes += length;
      enclosed += kEntryBytes + (length < kMinBulkBytes ? length : 0);
      taken_of_next_ = (taken_of_next_ + length) % next.bytes.size();
      if (taken_of_next_ == 0) rest_ = rest_.subspan(1);
    }
    if (!taken.empty()) index = parts_++;
    return taken;
  }

  void send_parts() {
    for (uint32_t index = 0;;) {
      const std::vector<fs::Piece> pieces = take_pieces(index);
      if (pieces.empty()) return;
      chain::Part part = new_part();
      part.set_index(index);
      ReadSpans bulk;
      for (const fs::Piece& piece : pieces) {
        if (piece.bytes.size() < kMinBulkBytes) {
          enclose(piece, part);
        } else {
          add(piece, *part.mutable_bulk());
          bulk.emplace_back(piece.bytes.data(), piece.bytes.size());
        }
      }
      send(part, std::move(bulk), kChainPatience);
      for (const fs::Piece& piece : pieces) delivery_.release(piece);
    }
  }

  // The first failure ends the other calls too, so that the caller can thaw what is left.
  void send(const chain::Part& part, ReadSpans bulk, std::chrono::milliseconds patience) {
    const std::string body = part.SerializeAsString();
    uint64_t bytes = body.size();
    for (const std::string_view span : bulk) bytes += span.size();
    chain::Answer answer =
        ask(group_, delivery_.route.front(), kPartMethod, body,
            {.deadline = deadline_in(patience), .readable = std::move(bulk), .abandon = [this] {
               return failed_ || delivery_.abandon();
             }});
    const std::lock_guard lock(mutex_);
    if (answer.verdict() == chain::DONE) {
      receipt_.sent_bytes += bytes;
    } else if (!failed_.exchange(true)) {
      receipt_.answer = std::move(answer);
    }
  }

  Group& group_;
  const Delivery& delivery_;
  std::mutex mutex_;
  std::span<const fs::Piece> rest_;
  const uint64_t total_bytes_;
  uint64_t part_bytes_ = 0;
  uint64_t taken_of_next_ = 0;
  uint32_t parts_ = 0;
  std::atomic<bool> failed_ = false;
  Receipt receipt_;
};

}  // namespace

uint64_t next_part_bytes(uint64_t part_bytes, const chain::Answer& last) {
  if (last.verdict() == chain::SILENT) return std::max(part_bytes / 4, kMinPartBytes);
  return std::min(part_bytes * 2, kMaxPartBytes);
}

RoughPieces::RoughPieces(std::span<const fs::Piece> cut, const char* pool) : pieces(cut.begin(), cut.end()) {
  const auto is_copy = [&](const fs::Piece& piece) { return piece.bytes.data() != pool + piece.offset; };
  const std::span short_ones(pieces.begin(), std::ranges::find_if_not(pieces, is_copy));
  copies.resize(bytes_of(short_ones));
  char* to = copies.data();
  for (fs::Piece& piece : short_ones) {
    std::memcpy(to, piece.bytes.data(), piece.bytes.size());
    piece.bytes = {std::exchange(to, to + piece.bytes.size()), piece.bytes.size()};
  }
}

uint64_t bytes_of(std::span<const fs::Piece> pieces) {
  uint64_t bytes = 0;
  for (const fs::Piece& piece : pieces) bytes += piece.bytes.size();
  return bytes;
}

Receipt deliver(Group& group, const Delivery& delivery) { return Courier(group, delivery).run(); }

}  // namespace headpond::services
