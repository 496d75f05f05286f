// A LevelDB store that is compacted, locked against a second process, and reopened after its writer is
// killed.
#include <leveldb/db.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <memory>

#include "tests/applications/expect.h"

namespace {

constexpr int kKeys = 20000;

std::string value_of(int key) { return std::string(key % 300, static_cast<char>('a' + key % 26)); }

std::unique_ptr<leveldb::DB> open_store() {
  leveldb::Options options;
  options.create_if_missing = options.paranoid_checks = true;
  options.write_buffer_size = 128 << 10;
  leveldb::DB* store = nullptr;
  leveldb::DB::Open(options, "store", &store);
  return std::unique_ptr<leveldb::DB>(store);
}

void fill_and_stop() {
  const auto store = open_store();
  for (int key = 0; key < kKeys; ++key) EXPECT(store->Put({}, std::to_string(key), value_of(key)).ok());
  store->CompactRange(nullptr, nullptr);
  for (int key = 0; key < kKeys; key += 4) EXPECT(store->Delete({}, std::to_string(key)).ok());
  raise(SIGSTOP);
}

}  // namespace

int main() {
  const pid_t writer = fork();
  if (writer == 0) fill_and_stop();
  int status = 0, count = 0;
  EXPECT(waitpid(writer, &status, WUNTRACED) == writer && WIFSTOPPED(status));
  const bool locked = open_store() == nullptr;
  EXPECT(kill(writer, SIGKILL) == 0 && waitpid(writer, &status, 0) == writer && locked);

  const auto store = open_store();
  EXPECT(store != nullptr);
  const std::unique_ptr<leveldb::Iterator> item(store->NewIterator({}));
  for (item->SeekToFirst(); item->Valid(); item->Next(), ++count)
    EXPECT(item->value() == value_of(std::stoi(item->key().ToString())));
  printf("%d keys\n", count);
}
