// Reading, writing and comparing the contents of files.
#pragma once

#include <atomic>

#include "services/staging/store.h"

namespace headpond::services {

uint64_t checksum(std::span<const char> bytes);

// Equal for two versions of a file if nothing that can be seen without reading it has changed.
uint64_t fingerprint(const Store::Version& version);

// Afterwards any change to the file gives it another time, which is how later transfers will notice.
void wait_for_clock_to_pass(timespec modified);

// Fills the buffer, or gives ENODATA if the file ends first.
Status read_exactly(Store& store, Store::Handle file, std::span<char> buffer, uint64_t offset);
Status write_exactly(Store& store, Store::Handle file, std::span<const char> bytes, uint64_t offset);

// An item, by its name in an open directory.
struct Place {
  Store& store;
  Store::Handle directory;
  const std::string& name;

  Opened open_to_read() const;  // Nothing if that fails.
};

// Whether two items have the same type, and the same bytes, target or device. No if that cannot be found out.
bool have_same_contents(const Place& one, const Place& other, const std::atomic<bool>& cancelled);

}  // namespace headpond::services
