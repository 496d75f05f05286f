// leveldb-bench ENTRIES DIRECTORY: fills and reads LevelDB databases, and prints one JSON object for each
// row.
#include <leveldb/db.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>

#include "bench/paths.h"

namespace headpond::bench {
namespace {

constexpr size_t kValueBytes = 100;

void require(const leveldb::Status& status) {
  if (!status.ok()) fail(status.ToString());
}

std::vector<uint32_t> in_order(uint64_t count) {
  std::vector<uint32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::vector<uint32_t> shuffled(uint64_t count, uint64_t seed) {
  std::vector<uint32_t> numbers = in_order(count);
  std::shuffle(numbers.begin(), numbers.end(), std::mt19937_64(seed));
  return numbers;
}

// Entry N has a key of 16 bytes, and a value that starts N bytes into a pattern.
class Database {
 public:
  explicit Database(std::string path) : path_(std::move(path)), pattern_(1 << 20, '\0') {
    std::ranges::generate(pattern_, std::mt19937_64(1));
    options_.create_if_missing = true;
    options_.compression = leveldb::kNoCompression;
    reopen();
  }

  void reopen() {
    database_.reset();
    leveldb::DB* opened = nullptr;
    require(leveldb::DB::Open(options_, path_, &opened));
    database_.reset(opened);
  }
  void put(uint32_t number, bool sync) {
    leveldb::WriteOptions options;
    options.sync = sync;
    require(database_->Put(options, key(number), value(number)));
  }
  void get(uint32_t number) {
    require(database_->Get({}, key(number), &found_));
    if (found_ != value(number)) fail(path_ + " has a wrong value for " + key(number));
  }
  // The database must hold the entries from 0 to count - 1, and no others.
  void scan(uint64_t count) {
    const std::unique_ptr<leveldb::Iterator> entry(database_->NewIterator({}));
    uint32_t number = 0;
    for (entry->SeekToFirst(); entry->Valid(); entry->Next(), ++number) {
      if (entry->key() != key(number) || entry->value() != value(number)) break;
    }
    require(entry->status());
    if (entry->Valid() || number != count) fail(path_ + " is wrong from " + key(number) + " on");
  }
  void settle() { database_->CompactRange(nullptr, nullptr); }

 private:
  static std::string key(uint32_t number) { return numbered("entry-", number); }
  leveldb::Slice value(uint32_t number) const {
    return {&pattern_[number % (pattern_.size() - kValueBytes)], kValueBytes};
  }

  std::string path_, pattern_, found_;
  leveldb::Options options_;
  std::unique_ptr<leveldb::DB> database_;
};

template <typename Work>
void measure(const char* row, uint64_t count, Work work) {
  const int64_t start_ns = now_ns();
  work();
  print_row(row, count, static_cast<double>(now_ns() - start_ns) / static_cast<double>(count));
}

Database fill(const std::string& directory, const char* row, const std::vector<uint32_t>& numbers,
              bool sync) {
  Database database(directory + "/" + row);
  measure(row, numbers.size(), [&] {
    for (const uint32_t number : numbers) database.put(number, sync);
  });
  database.reopen();
  database.scan(numbers.size());
  return database;
}

void run(uint64_t count, const std::string& directory) {
  fill(directory, "fill-ordered", in_order(count), false);
  fill(directory, "fill-sync", shuffled(std::max<uint64_t>(1, count / 100), 1), true);
  Database database = fill(directory, "fill-random", shuffled(count, 2), false);
  database.settle();  // Or the reads would race with what compaction is left.
  const std::vector<uint32_t> numbers = shuffled(count, 3);
  measure("read-random", count, [&] {
    for (const uint32_t number : numbers) database.get(number);
  });
  measure("read-ordered", count, [&] { database.scan(count); });
}

}  // namespace
}  // namespace headpond::bench

int main(int argc, char** argv) {
  using namespace headpond::bench;
  if (argc != 3) fail("usage: leveldb-bench ENTRIES DIRECTORY");
  run(parse_count("ENTRIES", argv[1], 999'999'999), argv[2]);
}
