#include "services/spread/exporter.h"

#include <fcntl.h>

#include "services/base/system.h"
#include "services/spread/paths.h"
#include "services/staging/draft.h"

namespace headpond::services {
namespace {

constexpr int64_t kMaxContentsBytes = 64 << 10;  // A file up to this size comes with its listing.
constexpr size_t kFullPageBytes = 512 << 10;
constexpr int kMaxBounds = 8192;

// It stays without its contents if it changes meanwhile.
void add_contents(Store& volume, Store::Handle file, const Store::Version& version, wire::Entry& entry) {
  std::string contents(version.attributes.st_size, '\0');
  Store::Version now;
  if (read_exactly(volume, file, contents, 0) != 0 || volume.version(file, "", false, now) != 0 ||
      fingerprint(now) != fingerprint(version) || now.was_mapped) {
    return;
  }
  entry.set_has_contents(true);
  entry.set_contents(std::move(contents));
}

Status describe(Store& volume, Store::Handle directory, const std::string& name, wire::Entry& entry) {
  Store::Version version;
  if (const Status status = volume.version(directory, name, false, version)) return status;
  wire::Facts& facts = *entry.mutable_facts();
  set_version(version, facts);
  const mode_t type = version.attributes.st_mode & S_IFMT;
  if (type == S_IFLNK) return volume.read_link(directory, name, *facts.mutable_target());
  if (type != S_IFREG && type != S_IFDIR) return 0;
  const Result<Store::Handle> handle = volume.open(directory, name, O_RDONLY | O_NONBLOCK | O_NOATIME, 0);
  if (!handle) return handle.error();
  const Opened opened(volume, *handle);
  if (type == S_IFREG) {
    const auto size = static_cast<uint64_t>(version.attributes.st_size);
    const Result<Store::Range> data =
        size <= fs::kBlockBytes ? Store::Range{0, size} : volume.find_data(*opened, 0);
    entry.set_has_no_holes(data && data->start == 0 && data->end >= size);
    if (size <= kMaxContentsBytes && entry.has_no_holes()) add_contents(volume, *opened, version, entry);
  }
  return read_attributes(volume, *opened, facts);
}

Status list(Store& volume, const wire::Query& query, wire::Answer& answer) {
  DirectoryPair::Side directory;
  std::vector<Store::Entry> entries;
  if (const Status status = open_side(volume, query.path(), false, directory)) return status;
  if (const Status status = volume.seek_directory(*directory.handle, query.offset())) return status;
  for (size_t bytes = 0;;) {
    if (const Status status = volume.list(*directory.handle, entries); status != 0 || entries.empty()) {
      answer.set_next(0);
      return status;
    }
    for (const Store::Entry& listed : entries) {
      if (bytes >= kFullPageBytes) return 0;
      answer.set_next(listed.next);
      if (!is_name(listed.name) || is_hidden_name(listed.name)) continue;
      wire::Entry& entry = *answer.add_entries();
      entry.set_name(listed.name);
      entry.set_error(describe(volume, *directory.handle, listed.name, entry));
      bytes += entry.ByteSizeLong();
    }
  }
}

Status find_data(Store& volume, Store::Handle file, uint64_t offset, wire::Answer& answer) {
  while (answer.bounds_size() < kMaxBounds) {
    const Result<Store::Range> data = volume.find_data(file, offset);
    if (!data) return data.error() == ENXIO ? 0 : data.error();
    answer.add_bounds(data->start);
    answer.add_bounds(data->end);
    offset = data->end;
  }
  return 0;
}

Status read(Store& volume, Store::Handle file, const Store::Version& version, const wire::Query& query,
            fs::Callback<Status(Store::Memory)> push, wire::Answer& answer) {
  if (query.length() == 0 || query.length() > kMaxReadBytes || query.offset() > INT64_MAX - kMaxReadBytes)
    return EINVAL;
  // A pin would make the volume forget that the file was mapped.
  if (!query.wants_checksum() && !version.was_mapped) {
    const Store::Range range{query.offset(), query.offset() + query.length()};
    const Status status = volume.lend(file, range, Store::Loan::kToRead, push);
    if (status != ENOTSUP) return status;
  }
  const auto buffer = std::make_unique_for_overwrite<char[]>(query.length());
  const std::span<char> bytes(buffer.get(), query.length());
  if (const Status status = read_exactly(volume, file, bytes, query.offset())) return status;
  if (query.wants_checksum()) answer.set_checksum(checksum(bytes));
  return push({&bytes, 1});
}

Status serve(Store& volume, const wire::Query& query, fs::Callback<Status(Store::Memory)> push,
             wire::Answer& answer) {
  if (!is_buffer_path(query.path())) return query.path().size() < fs::kMaxPathBytes ? EINVAL : ENAMETOOLONG;
  if (!wire::Query::Kind_IsValid(query.kind())) return EINVAL;
  if (query.kind() == wire::Query::RESOLVE) {
    answer.set_path(query.path());
    return volume.resolve(*answer.mutable_path());
  }
  if (query.kind() == wire::Query::LIST) return list(volume, query, answer);

  DirectoryPair::Side directory;
  const std::string name = base_name(query.path());
  if (const Status status = open_side(volume, directory_of(query.path()), false, directory)) return status;
  if (query.kind() == wire::Query::LOOK)
    return describe(volume, *directory.handle, name, *answer.add_entries());

  const Result<Store::Handle> handle = volume.open(*directory.handle, name, O_RDONLY | O_NONBLOCK, 0);
  if (!handle) return handle.error();
  const Opened file(volume, *handle);
  Store::Version version;
  if (const Status status = volume.version(*file, "", false, version)) return status;
  if (!S_ISREG(version.attributes.st_mode)) return EISDIR;
  const Status status = query.kind() == wire::Query::READ ? read(volume, *file, version, query, push, answer)
                                                          : find_data(volume, *file, query.offset(), answer);
  if (const Status again = volume.version(*file, "", false, version)) return again;
  set_version(version, *answer.mutable_facts());
  return status;
}

}  // namespace

wire::Answer answer_query(Store& volume, const wire::Query& query, fs::Callback<Status(Store::Memory)> push) {
  wire::Answer answer;
  answer.set_error(serve(volume, query, push, answer));
  return answer;
}

}  // namespace headpond::services
