#include "fs/cutter.h"

#include "fs/journal.h"
#include "fs/lock.h"
#include "fs/os.h"
#include "fs/retention.h"

namespace headpond::fs {
namespace {

constexpr unsigned kWords = ChunkState::kWords;
constexpr uint64_t kUseBytes = kWords * sizeof(uint64_t);

// Shorter runs are copied during the pause, so that the end of a log is never frozen. Past the second bound
// the pause would be long, and every run is frozen.
constexpr uint64_t kMinFrozenBytes = 128 << 10;
constexpr uint64_t kMaxCopiedBytes = 16 << 20;

template <typename Visit>
void for_each_bit(uint64_t bits, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(static_cast<uint32_t>(std::countr_zero(bits)));
}

// Not atomic: nobody marks during a pause.
uint64_t take(Shared<uint64_t>& word) {
  const uint64_t bits = word.get();
  if (bits != 0) word.set(0);
  return bits;
}

template <typename Visit>
void for_each_frozen_word(const Volume& volume, uint64_t first, uint64_t end, Visit visit) {
  for_each_word(first / kBlockBytes, round_up(end, kBlockBytes) / kBlockBytes,
                [&](uint64_t word, uint64_t blocks) {
                  visit(volume.marks(word / kWords).frozen[word % kWords], blocks);
                });
}

// Both take every block that the bytes [first, end) touch.
void freeze(const Volume& volume, uint64_t first, uint64_t end) {
  for_each_frozen_word(volume, first, end, [](auto& word, uint64_t blocks) { word.fetch_or(blocks); });
}
void thaw(const Volume& volume, uint64_t first, uint64_t end) {
  for_each_frozen_word(volume, first, end, [](auto& word, uint64_t blocks) { word.fetch_and(~blocks); });
}

}  // namespace

Cutter::Cutter(Volume& volume) : volume_(volume), journal_(volume.header().journal), session_(volume) {
  if (error() != 0) return;
  lock(session_, journal_.lock);
  // One that died may have left these. It may also have taken marks, so the next cut must look back.
  bound_backlog(0, 0);
  journal_.retired.set(0);
  journal_.paused.set(0);
  for (uint32_t chunk = 0; journal_.has_frozen.get() != 0 && chunk < volume.size_bytes() / kChunkBytes;
       ++chunk) {
    if (!is_storage(chunk)) continue;
    for (Shared<uint64_t>& word : volume.marks(chunk).frozen) word.set(0);
  }
  journal_.has_frozen.set(0);
}

Cutter::~Cutter() {
  if (error() != 0) return;
  release_pieces();
  journal_.retired.set(1);
  unlock_to(session_, 0);
}

void Cutter::wait(Duration limit) {
  const uint32_t rung = journal_.doorbell.get();
  const uint64_t wake_blocks = journal_.wake_blocks.get();
  if (interrupted_.exchange(false) || is_awaited() ||
      (wake_blocks != 0 && journal_.backlog_blocks.get() >= wake_blocks)) {
    return;
  }
  const timespec time{limit.count() / os::kNanosecondsPerSecond, limit.count() % os::kNanosecondsPerSecond};
  os::wait(journal_.doorbell, rung, &time);
}

void Cutter::interrupt() {
  interrupted_.store(true);
  os::ring(journal_.doorbell);
}

void Cutter::bound_backlog(uint64_t wake_bytes, uint64_t max_bytes) {
  journal_.wake_blocks.set(round_up(wake_bytes, kBlockBytes) / kBlockBytes);
  journal_.max_blocks.set(round_up(max_bytes, kBlockBytes) / kBlockBytes);
}

bool Cutter::can_continue(Position since) const {
  if (since.lineage == journal_.lineage) return since.cut <= journal_.last_cut.get();
  return since.lineage != 0 && since == journal_.base;
}

Position Cutter::position() const { return {journal_.lineage, journal_.last_cut.get()}; }
bool Cutter::has_changes() const { return journal_.has_marks.get() != 0; }
bool Cutter::is_awaited() const { return journal_.wanted_cut.get() > journal_.acknowledged_cut.get(); }
uint64_t Cutter::backlog_bytes() const { return journal_.backlog_blocks.get() * kBlockBytes; }

void Cutter::acknowledge(Position reached) {
  if (reached.lineage != journal_.lineage) return;
  journal_.acknowledged_cut.raise_to(reached.cut);
  os::ring(journal_.verdicts);
}

void Cutter::fail_waiting() {
  journal_.wanted_cut.set(0);
  journal_.failures.fetch_add(1);
  os::ring(journal_.verdicts);
}

void Cutter::fence() {
  journal_.fenced.set(1);
  fail_waiting();
}

bool Cutter::is_storage(uint32_t chunk) const { return (volume_.backing(chunk).get() & kBacked) != 0; }

std::optional<BatchHead> Cutter::cut(Position since, Duration patience, bool rough) {
  release_pieces();
  if (!pause_changes(session_, patience)) {
    journal_.paused.set(0);
    return std::nullopt;
  }
  if (!can_continue(since)) since = {};
  // Only this object knows that the marks are all that has happened since its last cut.
  const bool marks_suffice = since == position() && since.cut == completed_cut_;
  const uint64_t cut = journal_.last_cut.get() + 1;
  journal_.last_cut.set(cut);
  ranges_.clear();
  chunks_.clear();
  if (since.lineage != journal_.lineage) add(0, sizeof(Superblock));
  take_marks(cut, marks_suffice);
  if (!marks_suffice) look_back(since.lineage == journal_.lineage ? since.cut : 0, since.lineage == 0);
  make_pieces(rough);
  completed_cut_ = cut;
  journal_.paused.set(0);
  return BatchHead{since, position(), rough};
}

void Cutter::add(uint64_t offset, uint64_t length) {
  const auto is_slab = [this](uint64_t at) {
    return volume_.block_class(at / kBlockBytes).get() != Class::kNone;
  };
  if (!ranges_.empty() && ranges_.back().offset + ranges_.back().length == offset &&
      offset % kChunkBytes != 0 && is_slab(offset) == is_slab(offset - 1)) {
    ranges_.back().length += length;
  } else {
    ranges_.push_back({offset, length});
  }
}

// Each mark is cleared only after what stands in for it is stored, in case this thread dies.
void Cutter::take_marks(uint64_t cut, bool wanted) {
  for (uint32_t word = 0; word * 64 < volume_.size_bytes() / kChunkBytes; ++word) {
    auto& marked = volume_.at<Shared<uint64_t>>(volume_.layout().marked_chunks, word);
    for_each_bit(marked.get(), [&](uint32_t bit) { take_chunk(word * 64 + bit, cut, wanted); });
    take(marked);
  }
  journal_.backlog_blocks.set(0);
  journal_.has_marks.set(0);
}

void Cutter::take_chunk(uint32_t chunk, uint64_t cut, bool wanted) {
  ChunkMarks& marks = volume_.marks(chunk);
  marks.chunk_cut = cut;
  if (wanted && is_storage(chunk)) chunks_.push_back(chunk);
  for (uint32_t word = 0; word < kWords; ++word) {
    for_each_bit(marks.blocks[word].get(), [&](uint32_t bit) {
      const uint32_t block = word * 64 + bit;
      if (marks.lines[block].get() != 0) marks.block_cuts[block] = cut;
      const uint64_t start = chunk * kChunkBytes + block * kBlockBytes;
      for (uint64_t lines = take(marks.lines[block]); wanted && lines != 0;) {
        const unsigned first = std::countr_zero(lines);
        add(start + first * kLineBytes, std::countr_one(lines >> first) * kLineBytes);
        lines &= lines + (uint64_t{1} << first);
      }
    });
    take(marks.blocks[word]);
  }
}

// Whole blocks, by the cuts in which they last changed.
void Cutter::look_back(uint64_t since_cut, bool everything) {
  const uint32_t slot_count = volume_.layout().slot_count;
  const uint64_t first_block = raw(storage_offset(slot_count, volume_.size_bytes())) / kBlockBytes;
  for (uint32_t chunk = 0; chunk < volume_.size_bytes() / kChunkBytes; ++chunk) {
    if (!is_storage(chunk)) continue;
    const ChunkMarks& marks = volume_.marks(chunk);
    const uint64_t classes = raw(class_table_offset(slot_count)) + chunk * kBlocksPerChunk;
    if (everything ||
        volume_.marks(classes / kChunkBytes).block_cuts[classes % kChunkBytes / kBlockBytes] > since_cut)
      add(classes, kBlocksPerChunk);
    if (!everything && marks.chunk_cut <= since_cut && since_cut != 0) continue;
    chunks_.push_back(chunk);
    for (uint32_t word = 0; word < kWords; ++word) {
      for_each_bit(volume_.chunk(chunk).used[word].get(), [&](uint32_t bit) {
        const uint64_t block = uint64_t{chunk} * kBlocksPerChunk + word * 64 + bit;
        if (block >= first_block && (everything || marks.block_cuts[word * 64 + bit] > since_cut))
          add(block * kBlockBytes, kBlockBytes);
      });
    }
  }
}

// Slabs and tables are stored to without a look at the journal, so they are never frozen.
bool Cutter::is_run(const Range& range) const {
  return Offset{range.offset} >= storage_offset(volume_.layout().slot_count, volume_.size_bytes()) &&
         volume_.block_class(range.offset / kBlockBytes).get() == Class::kNone;
}

void Cutter::make_pieces(bool rough) {
  uint64_t copied = 0;
  const auto frozen = std::ranges::stable_partition(ranges_, [&](const Range& range) {
    const bool copies =
        !is_run(range) || (!rough && range.length < kMinFrozenBytes && copied < kMaxCopiedBytes);
    copied += copies ? range.length : 0;
    return copies;
  });
  if (copies_.size() > 2 * kMaxCopiedBytes) copies_ = {};
  copies_.resize(std::max(copies_.size(), copied + chunks_.size() * kUseBytes));
  char* to = copies_.data();
  const auto add_copy = [&](uint64_t offset, const void* from, uint64_t length) {
    pieces_.push_back({offset, {static_cast<char*>(std::memcpy(to, from, length)), length}});
    to += length;
  };
  const UnlockedRead unlocked;  // Access times, and stores through mappings, may be old or new.
  for (const Range& range : std::ranges::subrange(ranges_.begin(), frozen.begin()))
    add_copy(range.offset, volume_.pool_base() + range.offset, range.length);
  for (const uint32_t chunk : chunks_)
    add_copy(volume_.size_bytes() + chunk * kUseBytes, volume_.chunk(chunk).used, kUseBytes);

  if (!frozen.empty() && !rough) journal_.has_frozen.set(1);
  for (const Range& range : frozen) {
    pieces_.push_back({range.offset, {volume_.data(Offset{range.offset}), range.length}});
    if (!rough) freeze(volume_, range.offset, range.offset + range.length);
  }
}

// Only pieces of whole blocks are released early: another piece may lie in the same block as a shorter one.
void Cutter::release(const Piece& piece) const {
  if (piece.bytes.data() != volume_.pool_base() + piece.offset) return;
  thaw(volume_, round_up(piece.offset, kBlockBytes),
       round_down(piece.offset + piece.bytes.size(), kBlockBytes));
}

void Cutter::release_pieces() {
  for (const Piece& piece : pieces_) {
    if (piece.bytes.data() != volume_.pool_base() + piece.offset) continue;
    thaw(volume_, piece.offset, piece.offset + piece.bytes.size());
  }
  journal_.has_frozen.set(0);
  pieces_.clear();
}

}  // namespace headpond::fs
