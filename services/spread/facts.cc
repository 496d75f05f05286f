#include "services/spread/facts.h"

#include <algorithm>

namespace headpond::services {
namespace {

timespec time_in(const wire::Facts& facts, int index) {
  constexpr int64_t kMaxSeconds = INT64_MAX / 1'000'000'000 - 1;
  if (facts.times_size() < 2 * index + 2) return {};
  return {std::clamp(facts.times(2 * index), -kMaxSeconds, kMaxSeconds),
          std::clamp<int64_t>(facts.times(2 * index + 1), 0, 999'999'999)};
}

}  // namespace

void set_version(const Store::Version& version, wire::Facts& facts) {
  const struct stat& attributes = version.attributes;
  facts.set_mode(attributes.st_mode);
  facts.set_uid(attributes.st_uid);
  facts.set_gid(attributes.st_gid);
  facts.set_links(attributes.st_nlink);
  facts.set_size(attributes.st_size);
  facts.set_inode(attributes.st_ino);
  facts.set_device(attributes.st_rdev);
  facts.clear_times();
  facts.mutable_times()->Reserve(6);
  for (const timespec time : {attributes.st_atim, attributes.st_mtim, attributes.st_ctim}) {
    facts.add_times(time.tv_sec);
    facts.add_times(time.tv_nsec);
  }
  facts.set_identity(version.identity);
  facts.set_changes(version.changes);
  facts.set_was_mapped(version.was_mapped);
}

Store::Version version_in(const wire::Facts& facts) {
  Store::Version version{
      .identity = facts.identity(), .changes = facts.changes(), .was_mapped = facts.was_mapped()};
  struct stat& attributes = version.attributes;
  attributes.st_mode = facts.mode() & (S_IFMT | ALLPERMS);
  attributes.st_uid = facts.uid();
  attributes.st_gid = facts.gid();
  attributes.st_nlink = facts.links();
  attributes.st_size = std::max<int64_t>(facts.size(), 0);
  attributes.st_ino = facts.inode();
  attributes.st_rdev = facts.device();
  attributes.st_atim = time_in(facts, 0);
  attributes.st_mtim = time_in(facts, 1);
  attributes.st_ctim = time_in(facts, 2);
  return version;
}

Status read_attributes(Store& store, Store::Handle handle, wire::Facts& facts) {
  std::vector<Store::Attribute> attributes;
  const Status status = store.get_attributes(handle, attributes);
  for (Store::Attribute& attribute : attributes) {
    wire::Attribute& added = *facts.add_attributes();
    added.set_name(std::move(attribute.name));
    added.set_value(std::move(attribute.value));
  }
  return status;
}

std::vector<Store::Attribute> attributes_in(const wire::Facts& facts) {
  std::vector<Store::Attribute> attributes;
  for (const wire::Attribute& attribute : facts.attributes()) {
    if (attribute.name().find('\0') == std::string::npos)
      attributes.push_back({attribute.name(), attribute.value()});
  }
  return attributes;
}

}  // namespace headpond::services
