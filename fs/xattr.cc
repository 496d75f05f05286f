#include "fs/xattr.h"

#include <sys/xattr.h>

#include <optional>

#include "fs/os.h"
#include "fs/sharing.h"
#include "fs/xattr_list.h"

namespace headpond::fs {
namespace {

bool fits(std::string_view name) { return !name.empty() && name.size() <= kMaxNameBytes; }

// `wanted` is R_OK or W_OK.
Status may_use(const Credentials& who, const Inode& inode, std::string_view name, int wanted) {
  const Status hidden = wanted == W_OK ? EPERM : ENODATA;
  const mode_t mode = inode.mode.get();
  if (name.starts_with("trusted.")) {
    if (!who.privileged) return hidden;
  } else if (name.starts_with("security.")) {
    if (wanted == W_OK && !who.privileged) return EPERM;
  } else if (name.starts_with("user.")) {
    if (!S_ISREG(mode) && !S_ISDIR(mode)) return hidden;
    if (wanted == W_OK && S_ISDIR(mode) && (mode & S_ISVTX) != 0 && !acts_as_owner(who, inode)) return EPERM;
    if (!permits(who, inode, wanted)) return EACCES;
  } else {
    return name.starts_with("system.") || permits(who, inode, wanted) ? EOPNOTSUPP : EACCES;
  }
  return name.find('.') + 1 == name.size() ? EINVAL : 0;
}

uint64_t stored_bytes(std::string_view name, std::string_view value) {
  return sizeof(XattrHeader) + name.size() + value.size();
}

void append(char*& at, std::string_view name, std::string_view value) {
  const XattrHeader header{static_cast<uint32_t>(name.size()), static_cast<uint32_t>(value.size())};
  at = std::copy_n(reinterpret_cast<const char*>(&header), sizeof(header), at);
  at = std::copy(name.begin(), name.end(), at);
  at = std::copy(value.begin(), value.end(), at);
}

// Writes a new list, without the name or with its new value, and swaps it in.
Status replace(Session& session, const Handle& file, std::string_view name,
               std::optional<std::string_view> value, int flags) {
  Volume& volume = session.volume();
  const Extent old = file.inode->xattrs.get();
  bool present = false;
  uint64_t bytes = value ? stored_bytes(name, *value) : 0;
  for_each_xattr(volume.pool_base(), old, [&](std::string_view other, std::string_view its_value) {
    present = present || other == name;
    if (other != name) bytes += stored_bytes(other, its_value);
  });
  if (present && (flags & XATTR_CREATE) != 0) return EEXIST;
  if (!present && (flags & XATTR_REPLACE) != 0) return ENODATA;
  if (bytes > kMaxXattrBytes) return ENOSPC;

  Transaction transaction(session);
  const Extent list = bytes == 0 ? kHoleExtent : allocate_blob(transaction, bytes);
  if (bytes != 0) {
    if (list.is_zero()) return ENOSPC;
    char* const start = &volume.at<char>(list.offset());
    char* at = start;
    for_each_xattr(volume.pool_base(), old, [&](std::string_view other, std::string_view its_value) {
      if (other != name) append(at, other, its_value);
    });
    if (value) append(at, name, *value);
    if (bytes + sizeof(XattrHeader) <= bytes_of(list.storage())) append(at, {}, {});
    volume.media().flush(start, at - start);
  }
  transaction.set(file.inode->xattrs, list);
  if (!old.is_zero()) transaction.retire(old);
  touch_changed(volume, *file.inode, os::now());
  transaction.commit({.operation = Operation::kXattr, .node = file.node, .name = name});
  return 0;
}

Status change(Session& session, const Credentials& who, Node node, std::string_view name,
              std::optional<std::string_view> value, int flags) {
  if (!fits(name)) return ERANGE;
  if (value && value->size() > kMaxXattrValueBytes) return E2BIG;
  if (session.volume().read_only()) return EROFS;
  return with_inode(session, node, [&](const Handle& file) {
    if (const Status wanted = need_attribute_changes(session, file)) return wanted;
    const Status error = may_use(who, *file.inode, name, W_OK);
    return error != 0 ? error : replace(session, file, name, value, flags);
  });
}

}  // namespace

Result<size_t> get_xattr(Session& session, const Credentials& who, Node node, std::string_view name,
                         std::span<char> value) {
  if (!fits(name)) return Error{ERANGE};
  std::optional<std::string_view> found;
  const Status status = with_inode(session, node, [&](const Handle& file) {
    if (const Status wanted = need_attributes(session, file)) return wanted;
    if (const Status error = may_use(who, *file.inode, name, R_OK)) return error;
    for_each_xattr(session.volume().pool_base(), file.inode->xattrs.get(),
                   [&](std::string_view other, std::string_view stored) {
                     if (other == name) found = stored;
                   });
    if (!found) return ENODATA;
    if (value.empty()) return 0;
    if (found->size() > value.size()) return ERANGE;
    std::copy(found->begin(), found->end(), value.begin());
    return 0;
  });
  if (status != 0) return Error{status};
  return found->size();
}

Result<size_t> list_xattrs(Session& session, const Credentials& who, Node node, std::span<char> names) {
  size_t total = 0;
  const Status status = with_inode(session, node, [&](const Handle& file) {
    if (const Status wanted = need_attributes(session, file)) return wanted;
    for_each_xattr(session.volume().pool_base(), file.inode->xattrs.get(),
                   [&](std::string_view name, std::string_view) {
                     if (name.starts_with("trusted.") && !who.privileged) return;
                     if (total + name.size() < names.size())
                       *std::copy(name.begin(), name.end(), &names[total]) = '\0';
                     total += name.size() + 1;
                   });
    return !names.empty() && total > names.size() ? ERANGE : 0;
  });
  if (status != 0) return Error{status};
  return total;
}

Status set_xattr(Session& session, const Credentials& who, Node node, std::string_view name,
                 std::string_view value, int flags) {
  if ((flags & ~(XATTR_CREATE | XATTR_REPLACE)) != 0) return EINVAL;
  return change(session, who, node, name, value, flags);
}

Status remove_xattr(Session& session, const Credentials& who, Node node, std::string_view name) {
  return change(session, who, node, name, std::nullopt, XATTR_REPLACE);
}

}  // namespace headpond::fs
