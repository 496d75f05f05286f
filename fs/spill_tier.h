// The daemon's side of the cold tier: it moves runs between the pool and the spill file. It has no threads of
// its own, and any number may call it, each with a session that holds no lock.
//
// A move copies first, and then replaces one extent in a transaction. So at every moment the pool refers to a
// whole copy, and there is nothing to recover.
#pragma once

#include <deque>

#include "fs/cooling.h"
#include "fs/spill_places.h"

namespace headpond::fs {

class ColdTier {
 public:
  // Opens the spill file that the pool's extents are in: in `directory` if it has been moved there, or else
  // where it was. If there are none, it makes `name` in `directory`; or, with no directory, gives null and no
  // error.
  static std::unique_ptr<ColdTier> open(Session& session, const std::string& directory,
                                        const std::string& name, std::string& error);

  // Requires that no other call is under way. An empty file is removed, and the pool is then a plain one.
  // One that is needed and has been removed is put back, or else this gives why not.
  Status close(Session& session);

  const std::string& path() const { return file_->path(); }

  // In spill_out.cc.

  enum class Urge : uint8_t {
    kAheadOfNeed,  // What has only just been used stays.
    kNeeded,
    kFirm,  // The writers of one file wait meanwhile.
  };

  // Moves a batch of the least recently used runs out. EAGAIN if all of those were in use, ENOENT if there
  // are none, or what kept them from being written.
  Status move_out(Session& session, Urge urge = Urge::kNeeded);

  // 0 once runs have left since Cooling::departures was `departures`. ENOSPC if none can, or EIO if
  // that is for a fault of the spill file.
  Status make_room(Session& session, uint64_t departures);

  // In spill_in.cc. Both give 0 as well for an offset that is not spilled.

  // Brings back the extent at an offset, or its part of at most that level. `end` gets where that ends.
  Status bring_back(Session& session, const Handle& file, uint64_t offset, unsigned max_level, uint64_t& end);
  Status show(Session& session, const Handle& file, uint64_t offset);  // In a Window.

  // In spill_tier.cc.

  // Gives back the places that nothing refers to. Returns their bytes.
  uint64_t collect(Session& session);
  void publish_use();  // In Cooling, with the room that the directory has now.

 private:
  struct Move {
    Node node;
    uint64_t start;
    Extent extent;
    uint32_t warmth;  // As it was found.
    uint32_t age;
    Place place;
  };

  struct Batch {
    uint32_t ticket;
    std::vector<Move> moves;  // That have the ticket.
    uint64_t bytes = 0;
    bool any_left = false;
    bool found_none = false;  // Not even one to try.
  };

  ColdTier(Volume& volume, std::unique_ptr<SpillFile> file);
  Status renew_token(Session& session);

  void find_coldest(Session& session);
  bool is_under_way(uint32_t warmth);
  void begin_move(Session& session, const Move& move, bool if_used_since, Batch& batch);
  void begin_batch(Session& session, Urge urge, Batch& batch);
  Status write_out(std::span<const Move> moves, size_t& written);
  bool finish_move(Session& session, const Move& move, uint32_t ticket);
  Status move_batch(Session& session, uint32_t ticket, Urge urge);

  Status read_in(Session& session, const Handle& file, const Span& span);

  Volume& volume_;
  Cooling& cooling_;
  const std::unique_ptr<SpillFile> file_;
  const bool lasts_;  // Through a power cut, as the pool does.
  const uint64_t lost_end_;
  SpillPlaces places_;

  std::mutex coldest_mutex_;
  std::deque<Move> coldest_;

  std::mutex batches_mutex_;
  std::condition_variable batch_ended_;
  std::set<uint32_t> tickets_;  // Of the batches that are under way.
  uint32_t last_ticket_ = 0;

  std::mutex collect_mutex_, use_mutex_, windows_mutex_;
  std::atomic<uint64_t> collections_ = 0;  // That have begun.
  unsigned next_window_ = 0;
};

}  // namespace headpond::fs
