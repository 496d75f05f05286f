// Small files, written and read whole: by POSIX calls in "small-files", and by headpond.h's in "get-put".
#include <cstring>

#include "bench/api.h"
#include "bench/data_file.h"
#include "bench/paths.h"

namespace headpond::bench {
namespace {

ssize_t posix_get(const char* path, void* buffer, size_t capacity) {
  const int fd = open(path, O_RDONLY);
  if (fd < 0) return -1;
  const ssize_t got = read(fd, buffer, capacity);
  return close(fd) == 0 ? got : -1;
}

int posix_put(const char* path, const void* data, size_t size) {
  const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
  if (fd < 0) return -1;
  const ssize_t written = write(fd, data, size);
  return close(fd) == 0 && written == static_cast<ssize_t>(size) ? 0 : -1;
}

using Get = decltype(posix_get);
using Put = decltype(posix_put);

void run_size(const Worker& worker, Get* get, Put* put, size_t bytes) {
  const uint64_t count = std::min(worker.options().files, worker.options().data_bytes / bytes);
  Record record(bytes, 1);
  const Record found(bytes, 2);
  std::vector<uint32_t> order = worker.shuffled(count, 0);
  const auto in_order = [&] {
    return Paths(count, [&](uint64_t i) { return numbered(worker.path("file"), order[i]); });
  };
  const auto measure = [&](const char* row, auto call) {
    const Paths paths = in_order();
    worker.measure((row + ("-" + std::to_string(bytes))).c_str(), count,
                   [&](uint64_t i) { call(paths[i], order[i]); });
  };
  const auto store = [&](const char* path, uint64_t stamp) {
    if (put(path, record.stamped(stamp), bytes) != 0) fail_call("write", path);
  };
  const auto load = [&](Get* way, const char* path, uint64_t stamp) {
    if (way(path, found.data(), bytes) != static_cast<ssize_t>(bytes)) fail_call("read", path);
    if (!found.has_stamp(stamp)) fail(std::string(path) + " has wrong bytes");
  };

  std::ranges::sort(order);
  measure("create", store);
  order = worker.shuffled(count, 1);
  measure("read", [&](const char* path, uint64_t file) { load(get, path, file); });
  order = worker.shuffled(count, 2);
  measure("replace", [&](const char* path, uint64_t file) { store(path, count + file); });

  const Paths paths = in_order();
  for (uint64_t i = 0; i < count; ++i) {
    for (Get* way : {get, posix_get}) {
      std::memset(found.data(), 0, bytes);
      load(way, paths[i], count + order[i]);
      if (std::memcmp(found.data(), record.stamped(count + order[i]), bytes) != 0) {
        fail(std::string(paths[i]) + " has wrong bytes");
      }
    }
    unlink_file(paths[i]);
  }
}

void run_sizes(const Worker& worker, Get* get, Put* put) {
  for (const size_t bytes : {256, 4096, 32768}) run_size(worker, get, put, bytes);
}

}  // namespace

void run_small_files(const Worker& worker) { run_sizes(worker, posix_get, posix_put); }

void run_get_put(const Worker& worker) {
  run_sizes(worker, find_call<Get>("headpond_get"), find_call<Put>("headpond_put"));
}

}  // namespace headpond::bench
