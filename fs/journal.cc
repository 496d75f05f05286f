#include "fs/journal.h"

#include "fs/os.h"

namespace headpond::fs {
namespace {

constexpr unsigned kWords = ChunkState::kWords;

// For the waits that the Cutter ends without a wake-up. Most are over in microseconds.
template <typename Condition>
void wait_while(const Volume& volume, Condition condition) {
  constexpr long kYields = 50, kMaxSleepNanoseconds = 1'000'000;
  for (long round = 0; condition() && has_living_owner(volume, volume.header().journal.lock); ++round) {
    const timespec pause{0, std::min(10'000 * (round - kYields), kMaxSleepNanoseconds)};
    round <= kYields ? os::call(SYS_sched_yield) : os::call(SYS_nanosleep, &pause, nullptr);
  }
}

// Intents are empty at every cut, and the superblock is sent by other means.
bool is_replicated(const Volume& volume, Offset offset) {
  return offset >= class_table_offset(volume.layout().slot_count) && raw(offset) < volume.size_bytes();
}

// Returns those that were not set. Looking first keeps the line shared, as a rule.
uint64_t set_bits(Shared<uint64_t>& word, uint64_t bits) {
  return (word.get() & bits) == bits ? 0 : bits & ~word.fetch_or(bits);
}

void mark_chunk(const Volume& volume, uint64_t chunk) {
  set_bits(volume.at<Shared<uint64_t>>(volume.layout().marked_chunks, chunk / 64), uint64_t{1} << chunk % 64);
  Shared<uint32_t>& has_marks = volume.header().journal.has_marks;
  if (has_marks.get() == 0) has_marks.set(1);
}

template <typename Visit>
void for_each_block(const Volume& volume, Offset offset, uint64_t bytes, Visit visit) {
  for_each_word(raw(offset) / kLineBytes, round_up(raw(offset) + bytes, kLineBytes) / kLineBytes,
                [&](uint64_t block, uint64_t lines) {
                  visit(volume.marks(block / kBlocksPerChunk).lines[block % kBlocksPerChunk], lines);
                });
}

template <typename Visit>
void for_each_block_word(Offset offset, uint64_t bytes, Visit visit) {
  for_each_word(raw(offset) / kBlockBytes, round_up(raw(offset) + bytes, kBlockBytes) / kBlockBytes,
                [&](uint64_t word, uint64_t blocks) { visit(word / kWords, word % kWords, blocks); });
}

bool is_full(const JournalState& journal) {
  return journal.max_blocks.get() != 0 && journal.backlog_blocks.get() >= journal.max_blocks.get();
}

}  // namespace

// Each level is looked at by itself, since a thread may have died between two.
void mark_changed(const Volume& volume, Offset offset, uint64_t bytes) {
  if (!is_replicated(volume, offset) || bytes == 0) return;
  for_each_block(volume, offset, bytes, [](Shared<uint64_t>& marked, uint64_t lines) {
    lines == UINT64_MAX ? marked.set(lines) : void(set_bits(marked, lines));
  });
  uint64_t added = 0;
  for_each_block_word(offset, bytes, [&](uint64_t chunk, uint64_t word, uint64_t blocks) {
    added += std::popcount(set_bits(volume.marks(chunk).blocks[word], blocks));
    mark_chunk(volume, chunk);
  });
  if (added == 0) return;
  JournalState& journal = volume.header().journal;
  const uint64_t before = journal.backlog_blocks.fetch_add(added);
  const uint64_t wake_blocks = journal.wake_blocks.get();
  if (before < wake_blocks && before + added >= wake_blocks) os::ring(journal.doorbell);
}

void mark_freed(const Volume& volume, Offset offset, uint64_t bytes) {
  if (!is_replicated(volume, offset)) return;
  for_each_block(volume, offset, bytes, [](Shared<uint64_t>& marked, uint64_t lines) {
    lines == UINT64_MAX ? marked.set(0) : void(marked.fetch_and(~lines));
  });
  if (bytes < kBlockBytes) return;
  int64_t removed = 0;
  for_each_block_word(offset, bytes, [&](uint64_t chunk, uint64_t word, uint64_t blocks) {
    removed += std::popcount(volume.marks(chunk).blocks[word].fetch_and(~blocks) & blocks);
    mark_chunk(volume, chunk);
  });
  // A marker that died may have left blocks uncounted.
  Shared<uint64_t>& backlog = volume.header().journal.backlog_blocks;
  for (uint64_t seen = backlog.get(); !backlog.replace(seen, seen - std::min<uint64_t>(seen, removed));)
    seen = backlog.get();
}

void wait_for_thaw(const Volume& volume, Offset offset, uint64_t bytes) {
  const JournalState& journal = volume.header().journal;
  if (journal.has_frozen.get() == 0 || !is_replicated(volume, offset)) return;
  for_each_block_word(offset, bytes, [&](uint64_t chunk, uint64_t word, uint64_t blocks) {
    wait_while(volume, [&] { return (volume.marks(chunk).frozen[word].get() & blocks) != 0; });
  });
}

// We say that we are changing and then look for a pause; the Cutter does the reverse. One sees the other.
void ChangeScope::enter(Session& session) {
  const Volume& volume = session.volume();
  const JournalState& journal = volume.header().journal;
  Shared<uint32_t>& depth = session.slot().changing;
  const auto held_back = [&] { return journal.paused.get() != 0 || is_full(journal); };
  while (depth.fetch_add(1) == 0 && held_back() && has_living_owner(volume, journal.lock)) {
    depth.set(0);
    wait_while(volume, held_back);
  }
}

Status wait_for_replicas(const Volume& volume) {
  constexpr timespec kTick{0, 100'000'000};
  constexpr Time kMaxTimeAlone = 60 * os::kNanosecondsPerSecond;
  if (!volume.replicated()) return 0;
  JournalState& journal = volume.header().journal;
  const uint32_t failures = journal.failures.get();
  // A cut counts itself before it clears the flag.
  const bool needs_cut = journal.has_marks.get() != 0;
  const uint64_t cut = journal.last_cut.get() + (needs_cut ? 1 : 0);
  Time accompanied = os::now();
  for (;;) {
    const uint32_t verdicts = journal.verdicts.get();
    if (journal.fenced.get() != 0) return EIO;
    if (journal.acknowledged_cut.get() >= cut) return 0;
    if (journal.retired.get() != 0) return EIO;
    if (has_living_owner(volume, journal.lock)) accompanied = os::now();
    if (journal.failures.get() != failures || volume.stopped() || os::now() - accompanied > kMaxTimeAlone)
      return EIO;
    // Also after a Cutter has given up on an earlier sync just as we came.
    if (journal.wanted_cut.get() < cut) {
      journal.wanted_cut.raise_to(cut);
      os::ring(journal.doorbell);
    }
    os::wait(journal.verdicts, verdicts, &kTick);
  }
}

}  // namespace headpond::fs
