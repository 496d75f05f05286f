// From a descriptor number to its description, for the length of a call.
#pragma once

#include <utility>

#include "client/connection.h"
#include "client/request.h"

namespace headpond::client {

// The result for a number that turned out not to be an open descriptor of ours.
inline long not_open(int number) { return descriptors().knows(number) ? -EBADF : kPassOn; }

// Calls `act` with the description, which no other thread can close meanwhile. It must not block, but for the
// daemon, nor take the table's mutex, and calls of this do not nest.
template <typename Act>
[[gnu::always_inline]] inline long with_description(int number, const Act& act) {
  if (const fs::Status status = connect()) return as_result(status);
  DescriptorTable::Slot* slot = descriptors().use(number);
  if (slot == nullptr) return not_open(number);
  Frame& frame = *self.frame;
  frame.used = slot;
  const long result = act(slot->entry.description);
  // A long wait for the daemon lets go of it early.
  if (std::exchange(frame.used, nullptr) != nullptr) DescriptorTable::finish_use(*slot);
  return result;
}

// Takes a reference until the end of the call, for one that may block or has two descriptors.
fs::Status borrow(fs::Description description);
long borrow(int number, fs::Description& description);

// Opened with O_PATH: it names a file, and gives no access to it.
bool is_path_only(fs::Description description);
bool is_readable(fs::Description description);
bool is_writable(fs::Description description);

// Before the kernel makes a descriptor, so that it picks the number that the program expects.
void release_spares();

// Closes an open descriptor of ours. Requires the table's mutex.
void close_entry(int number);

// Does for a withdrawn entry what closing does for its file.
void release_entry(const Entry& entry);

}  // namespace headpond::client
