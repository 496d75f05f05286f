#include "fs/testing/power_recorder.h"

#include <sys/mman.h>

#include <random>
#include <utility>

#include "fs/testing/pool_image.h"

namespace headpond::fs::testing {
namespace {

PowerRecorder* recording = nullptr;

// The offsets of the pool's chunks that have any memory. The others are blank, and reading would back them.
std::vector<uint64_t> backed_chunks(std::span<char> pool) {
  std::vector<unsigned char> pages(pool.size() / kBlockBytes);
  if (mincore(pool.data(), pool.size(), pages.data()) != 0) std::abort();
  std::vector<uint64_t> chunks;
  for (uint64_t chunk = 0; chunk < pool.size(); chunk += kChunkBytes) {
    const std::span own(&pages[chunk / kBlockBytes], kBlocksPerChunk);
    if (std::ranges::any_of(own, [](unsigned char page) { return (page & 1) != 0; })) chunks.push_back(chunk);
  }
  return chunks;
}

// For each line in doubt, how many of its versions reach the medium.
using Choice = std::vector<size_t>;

// A sample has none, all, and then by turns a few, half, and all but a few.
std::set<Choice> choose(const Choice& versions, unsigned limit, std::mt19937& random) {
  const size_t count = versions.size();
  const bool sample = count >= 32 || 1U << count > limit;
  const unsigned subsets = sample ? limit : 1U << count;
  const double few = std::min(1.5 / static_cast<double>(count + 1), 0.5);
  const double chances[] = {few, 0.5, 1 - few};
  std::set<Choice> choices;
  for (unsigned state = 0; state < subsets + limit / 3; ++state) {
    std::bernoulli_distribution reaches(state < 2 ? state : chances[state % 3]);
    Choice choice(count);
    for (size_t line = 0; line < count; ++line) {
      if (state >= subsets) {
        choice[line] = random() % (versions[line] + 1);
      } else if (sample ? reaches(random) : (state >> line & 1) != 0) {
        choice[line] = versions[line];
      }
    }
    choices.insert(choice);
  }
  return choices;
}

}  // namespace

PowerRecorder::PowerRecorder(std::span<char> pool, Media& media, FenceLog& fences)
    : pool_(pool), media_(media), fences_(fences) {
  for (const uint64_t chunk : backed_chunks(pool)) start_[chunk].assign(&pool[chunk], kChunkBytes);
  seen_ = start_;
  recording = this;
  const auto copy = [](void* to, const void* from, size_t bytes) {
    flush(std::memcpy(to, from, bytes), bytes);
    return to;
  };
  const auto fill = [](void* to, int value, size_t bytes) {
    flush(std::memset(to, value, bytes), bytes);
    return to;
  };
  media.use({flush, fence, copy, fill});
  before_shared_store = [](const void* address) {
    const auto offset = static_cast<uint64_t>(static_cast<const char*>(address) - recording->pool_.data());
    if (offset < recording->pool_.size()) recording->note_line(round_down(offset, kLineBytes));
  };
}

PowerRecorder::~PowerRecorder() {
  before_shared_store = nullptr;
  media_.use({});
  recording = nullptr;
}

void PowerRecorder::note_line(uint64_t line) {
  std::string& chunk = seen_[round_down(line, kChunkBytes)];
  chunk.resize(kChunkBytes);
  char* seen = &chunk[line % kChunkBytes];
  if (std::memcmp(seen, &pool_[line], kLineBytes) == 0) return;
  std::memcpy(seen, &pool_[line], kLineBytes);
  std::memcpy(in_doubt_[line].emplace_back().data(), seen, kLineBytes);
}

void PowerRecorder::flush(const void* address, size_t bytes) {
  PowerRecorder& self = *recording;
  if (before_shared_store != nullptr) before_shared_store(address);  // A thread may die here too.
  const auto first = static_cast<uint64_t>(static_cast<const char*>(address) - self.pool_.data());
  if (first + bytes > self.pool_.size()) std::abort();  // Auxiliary state is never flushed.
  for (uint64_t line = round_down(first, kLineBytes); line < first + bytes; line += kLineBytes) {
    self.note_line(line);
    if (self.in_doubt_.contains(line)) self.flushed_[line] = self.in_doubt_[line].size();
  }
}

void PowerRecorder::fence() {
  PowerRecorder& self = *recording;
  const std::string file = last_fence.file_name();
  const std::string site = file.substr(file.rfind('/') + 1) + ":" + std::to_string(last_fence.line());
  self.fences_.reached.insert(site);
  if (site == self.fences_.ignored) return;
  self.note_moment();
  for (const auto& [line, count] : std::exchange(self.flushed_, {})) {
    std::vector<LineBytes>& history = self.in_doubt_[line];
    self.made_durable_[line] = history[count - 1];
    history.erase(history.begin(), history.begin() + static_cast<ptrdiff_t>(count));
    if (history.empty()) self.in_doubt_.erase(line);
  }
}

// Comparing finds the stores that neither the hook nor a flush has told of.
size_t PowerRecorder::note_moment() {
  for (const uint64_t chunk : backed_chunks(pool_)) {
    note_line(chunk);
    const std::string& seen = seen_[chunk];
    for (uint64_t block = 0; block < kChunkBytes; block += kBlockBytes) {
      if (std::memcmp(&pool_[chunk + block], &seen[block], kBlockBytes) == 0) continue;
      for (uint64_t line = 0; line < kBlockBytes; line += kLineBytes) note_line(chunk + block + line);
    }
  }
  moments_.push_back({std::exchange(made_durable_, {}), in_doubt_});
  return moments_.size() - 1;
}

void PowerRecorder::for_each_state(const std::string& path, size_t first, unsigned limit,
                                   const std::function<bool(size_t)>& visit) const {
  PoolImage image(path, pool_.size());
  for (const auto& [chunk, bytes] : start_) image.write(chunk, bytes);
  std::mt19937 random(moments_.size());
  for (size_t index = 0; index < moments_.size(); ++index) {
    const Moment& moment = moments_[index];
    for (const auto& [line, bytes] : moment.made_durable) image.write(line, {bytes.data(), kLineBytes});
    if (index < first) continue;
    Choice versions;
    for (const auto& [line, history] : moment.in_doubt) versions.push_back(history.size());
    for (const Choice& choice : choose(versions, limit, random)) {
      char* pool = image.restore();
      auto count = choice.begin();
      for (const auto& [line, history] : moment.in_doubt) {
        if (const size_t reached = *count++) std::ranges::copy(history[reached - 1], pool + line);
      }
      if (!visit(index)) return;
    }
  }
}

}  // namespace headpond::fs::testing
