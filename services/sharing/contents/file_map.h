// What a file's home knows: its size, and which seat holds each byte. Every change is in the log on return.
#pragma once

#include "services/sharing/contents/messages.h"

namespace headpond::services::contents {

// For one thread at a time.
class FileMap {
 public:
  FileMap(Context& context, GlobalId id) : context_(context), id_(id) {}

  Standing standing() const { return {version_, size_, pieces_.bytes()}; }  // Version 0 until it is begun.
  void begin(const Standing& standing, const Ranges& data);
  void restore(Key kind, uint64_t detail, const Numbers& numbers);
  void end();

  // The map from the start of the range on, as far as `max_pieces` take it.
  wire::Map show(ByteRange range, size_t max_pieces) const;

  struct Outcome {
    uint64_t stamp = 0, previous = 0;  // The second is 0 if the change had been made already.
    ByteRange cut{0, 0};
    std::vector<Seat> losers;  // Who held some of that.
  };
  Outcome apply(const wire::Change& change, Seat caller);

  // Who may append, and by which token.
  Seat appender() const { return appender_; }
  uint64_t token() const { return token_; }
  void set_appender(Seat seat);

 private:
  struct Latest {
    uint64_t sequence = 0, stamp = 0;
  };

  // The log has the map as a series of edits. Each empties a range, and then adds pieces.
  static Numbers start_edit(ByteRange cut) { return {cut.first, cut.end}; }
  void log_edit(const Numbers& edit, std::vector<LeaseLog::Change> with);
  void make_edit(const Numbers& edit);
  void shorten_log();
  LeaseLog::Change head(uint64_t size) const;

  Context& context_;
  const GlobalId id_;
  uint64_t version_ = 0, size_ = 0;
  RangeMap<Origin> pieces_;
  std::map<uint64_t, Latest> latest_;  // By twice the seat, plus one for what is no publication.
  uint64_t first_edit_ = 0, next_edit_ = 0;
  uint64_t logged_numbers_ = 0;
  Seat appender_ = Seat::kNone;
  uint64_t token_ = 0;
};

}  // namespace headpond::services::contents
