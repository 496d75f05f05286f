#include "services/staging/context.h"

#include <fmt/core.h>
#include <unistd.h>

#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/staging/peers.h"

namespace headpond::services {
namespace {

// Returns the mode to set: a file that changes hands loses its set-id bits.
mode_t copy_owner(Store& to, const struct stat& attributes, Store::Handle handle, const std::string& name) {
  static const uid_t own_uid = geteuid();
  mode_t mode = attributes.st_mode & ALLPERMS;
  if (to.set_owner(handle, name, attributes.st_uid, attributes.st_gid) == 0) return mode;
  if (attributes.st_uid != own_uid) mode &= ~S_ISUID;
  if (to.set_owner(handle, name, -1, attributes.st_gid) != 0 && !S_ISDIR(attributes.st_mode))
    mode &= ~S_ISGID;
  return mode;
}

Status copy_mode_and_times(Store& to, const struct stat& attributes, mode_t mode, Store::Handle handle,
                           const std::string& name) {
  const Status status = S_ISLNK(attributes.st_mode) ? 0 : to.set_mode(handle, name, mode);
  return status != 0 ? status : to.set_times(handle, name, attributes.st_atim, attributes.st_mtim);
}

}  // namespace

TransferContext TransferContext::between(Store& source, Store& destination) const {
  return {source,  destination, tally,       ledger,      throttle,   direction,   identity,        job,
          selects, verify,      only_closed, on_delivery, entries_of, source_node, destination_node};
}

void TransferContext::fail(const std::string& source, const std::string& destination,
                           const std::string& cause) const {
  tally.fail(fmt::format("cannot stage {} {} to {}: {}", direction, shell_quote(source_node + source),
                         shell_quote(destination_node + destination), cause));
}

void TransferContext::fail(const std::string& source, const std::string& destination, Status status) const {
  if (const std::string cause = from.explain(status); !cause.empty()) return fail(source, destination, cause);
  if (status == EIO && stripes != nullptr) {
    return fail(source, destination,
                error_text(status) + ", as when a node that has part of the shared tree is lost or silent");
  }
  fail(source, destination,
       status == fs::kLeftVolume ? "a link leads out of the buffer" : error_text(status));
}

Status copy_metadata(const TransferContext& context, Store::Handle source, const struct stat& attributes,
                     Store::Handle destination) {
  // In this order, since a change of owner drops capabilities, and the mode may forbid setting attributes.
  const mode_t mode = copy_owner(context.to, attributes, destination, "");
  std::vector<Store::Attribute> extended;
  if (const Status status = context.from.get_attributes(source, extended)) return status;
  for (const Store::Attribute& attribute : extended) {
    if (attribute.name == kMarkAttribute) continue;
    const Status status = context.to.set_attribute(destination, attribute);
    // As with cp -a, a destination need not support them. Other name spaces are the site's affair.
    if (status != 0 && status != ENOTSUP && attribute.name.starts_with("user.")) return status;
  }
  return copy_mode_and_times(context.to, attributes, mode, destination, "");
}

Status copy_metadata(Store& to, const struct stat& attributes, Store::Handle directory,
                     const std::string& name) {
  return copy_mode_and_times(to, attributes, copy_owner(to, attributes, directory, name), directory, name);
}

}  // namespace headpond::services
