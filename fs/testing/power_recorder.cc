#include "fs/testing/power_recorder.h"

#include <sys/mman.h>

#include <random>
#include <utility>

#include "fs/testing/test_volume.h"

namespace headpond::fs::testing {
namespace {

PowerRecorder* recording = nullptr;

// Calls visit(offset) for each line in which the two differ.
template <typename Visit>
void for_each_difference(const char* one, const std::string& other, Visit visit) {
  for (uint64_t block = 0; block < other.size(); block += kBlockBytes) {
    if (std::memcmp(one + block, &other[block], kBlockBytes) == 0) continue;
    for (uint64_t line = block; line < block + kBlockBytes; line += kLineBytes) {
      if (std::memcmp(one + line, &other[line], kLineBytes) != 0) visit(line);
    }
  }
}

// Which of `count` lines reach the medium in the state with that number. A sample has none, all, and then by
// turns a few, half, and all but a few.
std::vector<bool> choose(size_t count, bool sample, unsigned state, std::mt19937& random) {
  const double few = 1.5 / static_cast<double>(count);
  const double chances[] = {few, 0.5, 1 - few};
  std::bernoulli_distribution reaches(state < 2 ? state : std::clamp(chances[state % 3], 0.0, 1.0));
  std::vector<bool> chosen(count);
  for (size_t index = 0; index < count; ++index)
    chosen[index] = sample ? reaches(random) : (state >> index & 1) != 0;
  return chosen;
}

}  // namespace

PowerRecorder::PowerRecorder(Volume& volume)
    : volume_(volume), start_(volume.pool_base(), volume.size_bytes()), durable_(start_) {
  recording = this;
  const auto copy = [](void* to, const void* from, size_t bytes) {
    flush(std::memcpy(to, from, bytes), bytes);
    return to;
  };
  const auto fill = [](void* to, int value, size_t bytes) {
    flush(std::memset(to, value, bytes), bytes);
    return to;
  };
  volume.media().use({flush, fence, copy, fill});
}

PowerRecorder::~PowerRecorder() {
  volume_.media().use({});
  recording = nullptr;
}

void PowerRecorder::flush(const void* address, size_t bytes) {
  const Volume& volume = recording->volume_;
  const uint64_t first = raw(volume.offset_of(address));
  if (first + bytes > volume.size_bytes()) std::abort();  // Auxiliary state is never flushed.
  for (uint64_t line = round_down(first, kLineBytes); line < first + bytes; line += kLineBytes) {
    std::memcpy(recording->flushed_[line].data(), volume.pool_base() + line, kLineBytes);
  }
}

void PowerRecorder::fence() {
  recording->note_moment();
  for (const auto& [line, bytes] : recording->flushed_) std::ranges::copy(bytes, &recording->durable_[line]);
  recording->made_durable_ = std::exchange(recording->flushed_, {});
}

void PowerRecorder::note_moment() {
  Moment& moment = moments_.emplace_back(Moment{std::exchange(made_durable_, {})});
  for_each_difference(volume_.pool_base(), durable_, [&](uint64_t line) {
    std::memcpy(moment.in_doubt[line].data(), volume_.pool_base() + line, kLineBytes);
  });
}

void PowerRecorder::for_each_state(const std::string& path, unsigned limit,
                                   const std::function<bool(size_t)>& visit) const {
  std::string image = start_;
  write_file(path, image);
  const os::File file(path.c_str(), O_RDWR);
  auto* pool = static_cast<char*>(
      mmap(nullptr, image.size(), PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0));
  std::mt19937 random(1);
  bool going = true;
  for (size_t index = 0; going && index < moments_.size(); ++index) {
    const Moment& moment = moments_[index];
    for (const auto& [line, bytes] : moment.made_durable) std::ranges::copy(bytes, &image[line]);
    const size_t count = moment.in_doubt.size();
    const bool sample = count >= 32 || 1U << count > limit;
    for (unsigned state = 0; going && state < (sample ? limit : 1U << count); ++state) {
      for_each_difference(pool, image,
                          [&](uint64_t line) { std::memcpy(pool + line, &image[line], kLineBytes); });
      const std::vector<bool> chosen = choose(count, sample, state, random);
      size_t position = 0;
      for (const auto& [line, bytes] : moment.in_doubt) {
        if (chosen[position++]) std::ranges::copy(bytes, pool + line);
      }
      going = visit(index);
    }
  }
  munmap(pool, image.size());
}

}  // namespace headpond::fs::testing
