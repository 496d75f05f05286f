// Shares a loop out among the machine's cores.
#pragma once

#include <algorithm>
#include <system_error>
#include <thread>
#include <vector>

namespace headpond::fs {

// Calls work(first, end) on parts of [0, count), each of at least `grain` items, and waits for all of them.
template <typename Work>
void in_parallel(size_t count, size_t grain, Work work) {
  const size_t parts =
      std::clamp<size_t>(count / grain, 1, std::clamp(std::thread::hardware_concurrency(), 1U, 64U));
  std::vector<std::jthread> threads;
  for (size_t part = 1; part < parts; ++part) {
    const size_t first = count * part / parts;
    const size_t end = count * (part + 1) / parts;
    try {
      threads.emplace_back(work, first, end);
    } catch (const std::system_error&) {
      work(first, end);  // A job may be limited in threads.
    }
  }
  work(0, count / parts);
}

}  // namespace headpond::fs
