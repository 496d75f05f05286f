// Extended attributes.
#include <linux/limits.h>
#include <sys/xattr.h>

#include "client/calls.h"
#include "client/location.h"
#include "fs/xattr.h"

namespace headpond::client::calls {
namespace {

// Calls `act` with the inode and the attribute's name.
template <typename Act>
long with_name(const Request& request, const Act& act) {
  const char* text = request.argument<const char*>(1);
  const std::string_view name(text, strnlen(text, XATTR_NAME_MAX + 1));
  if (name.empty() || name.size() > XATTR_NAME_MAX) return -ERANGE;
  return with_node(request, [&](fs::Node node) { return act(node, name); });
}

}  // namespace

long get_xattr(const Request& request) {
  const size_t size = std::min<size_t>(request.argument<size_t>(3), XATTR_SIZE_MAX);
  return with_name(request, [&](fs::Node node, std::string_view name) {
    return as_result(fs::get_xattr(self.session, self.credentials, node, name, request.array<char>(2, size)));
  });
}

long set_xattr(const Request& request) {
  const auto size = request.argument<size_t>(3);
  const int flags = request.argument<int>(4);
  if ((flags & ~(XATTR_CREATE | XATTR_REPLACE)) != 0) return -EINVAL;
  if (size > XATTR_SIZE_MAX) return -E2BIG;
  const std::string_view value(size == 0 ? "" : request.array<const char>(2, size).data(), size);
  return with_name(request, [&](fs::Node node, std::string_view name) {
    return as_result(fs::set_xattr(self.session, self.credentials, node, name, value, flags));
  });
}

long list_xattrs(const Request& request) {
  const size_t size = std::min<size_t>(request.argument<size_t>(2), XATTR_LIST_MAX);
  return with_node(request, [&](fs::Node node) {
    return as_result(fs::list_xattrs(self.session, self.credentials, node, request.array<char>(1, size)));
  });
}

long remove_xattr(const Request& request) {
  return with_name(request, [&](fs::Node node, std::string_view name) {
    return as_result(fs::remove_xattr(self.session, self.credentials, node, name));
  });
}

}  // namespace headpond::client::calls
