// The daemon's side of the journal: it cuts the volume's changes into batches, and answers those who sync.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "fs/batch.h"
#include "fs/scoped_session.h"

namespace headpond::fs {

// A volume with a journal has one. Make it, use it and destroy it (before Pool::close) on one thread, which
// must make no other call on the volume. If that thread dies, writers go on, and a new Cutter takes up where
// it was.
class Cutter {
 public:
  using Duration = std::chrono::nanoseconds;

  explicit Cutter(Volume& volume);
  Cutter(const Cutter&) = delete;
  ~Cutter();
  Status error() const { return session_.error(); }

  // Sleeps until someone syncs, the backlog reaches `wake_bytes`, interrupt() is called or the time is up.
  void wait(Duration limit);
  // Changes wait while `max_bytes` have not been cut. 0 switches either bound off.
  void bound_backlog(uint64_t wake_bytes, uint64_t max_bytes);

  // Pauses the volume between calls, and notes all that a replica at `since` lacks. That is everything for a
  // position that can_continue refuses. Gives nothing if a call in progress outlasts `patience`, as one in a
  // stopped process does; writers are paused for as long as it tries.
  // A rough batch holds no writer up, and is for filling an empty replica.
  std::optional<BatchHead> cut(Position since, Duration patience, bool rough = false);

  // Of the last cut. Short ones are copies, and come first and side by side in memory. Long ones are the
  // pool's own bytes, which are frozen: whoever would change or free them waits until they are released.
  std::span<const Piece> pieces() const { return pieces_; }
  void release_pieces();  // All of them. Call it as soon as they are sent, or will not be.

  // Any thread may call these.

  void release(const Piece& piece) const;  // One, early.
  void interrupt();
  bool can_continue(Position since) const;
  Position position() const;  // Of the last cut.
  bool has_changes() const;   // Since then.
  bool is_awaited() const;    // Someone's sync has not been answered.
  uint64_t backlog_bytes() const;

  void acknowledge(Position reached);  // Every replica has it.
  void fail_waiting();                 // The syncs that wait now get EIO.
  void fence();                        // And so do all later ones.

 private:
  struct Range {
    uint64_t offset, length;
  };

  void take_marks(uint64_t cut, bool wanted);
  void take_chunk(uint32_t chunk, uint64_t cut, bool wanted);
  void look_back(uint64_t since_cut, bool everything);
  void add(uint64_t offset, uint64_t length);
  void make_pieces(bool rough);
  bool is_storage(uint32_t chunk) const;
  bool is_run(const Range& range) const;

  Volume& volume_;
  JournalState& journal_;
  ScopedSession session_;
  std::atomic<bool> interrupted_ = false;
  uint64_t completed_cut_ = UINT64_MAX;

  std::vector<Range> ranges_;
  std::vector<uint32_t> chunks_;  // Whose use is to be sent.
  std::vector<char> copies_;
  std::vector<Piece> pieces_;
};

}  // namespace headpond::fs
