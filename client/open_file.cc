#include "client/open_file.h"

#include "fs/description.h"
#include "fs/file_lock.h"

namespace headpond::client {

fs::Status borrow(fs::Description description) {
  Frame& frame = *self.frame;
  if (frame.borrowed_count == frame.borrowed.size()) return ELOOP;
  if (const fs::Status status = fs::retain(self.session, description, process.holder)) return status;
  frame.borrowed[frame.borrowed_count++] = description;
  return 0;
}

long borrow(int number, fs::Description& description) {
  return with_description(number, [&](fs::Description found) {
    description = found;
    return as_result(borrow(found));
  });
}

bool is_path_only(fs::Description description) {
  return (fs::flags_of(self.session, description) & O_PATH) != 0;
}

bool is_readable(fs::Description description) {
  const int mode = fs::flags_of(self.session, description) & (O_ACCMODE | O_PATH);
  return mode == O_RDONLY || mode == O_RDWR;
}

bool is_writable(fs::Description description) {
  const int mode = fs::flags_of(self.session, description) & (O_ACCMODE | O_PATH);
  return mode == O_WRONLY || mode == O_RDWR;
}

void release_spares() {
  DescriptorTable& table = descriptors();
  if (!table.has_spares()) return;
  const Locked locked(table.mutex());
  table.release_spares();
}

void close_entry(int number) {
  DescriptorTable& table = descriptors();
  const Entry entry = table.withdraw(number);

  table.vacate(number, entry.stand_in);
  release_entry(entry);
}

void release_entry(const Entry& entry) {
  if (connect() != 0) return;
  // A vfork child shares the holder, but the locks are its parent's.
  if (process.has_record_locks.load(std::memory_order_relaxed) && !in_vfork_child())
    fs::release_record_locks(self.session, entry.description, process.holder);
  fs::release(self.session, entry.description, process.holder);
}

}  // namespace headpond::client
