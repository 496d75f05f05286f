#include "fs/names.h"

#include <dirent.h>
#include <fcntl.h>

#include <charconv>
#include <vector>

#include "fs/attributes.h"
#include "fs/bridge.h"
#include "fs/description.h"
#include "services/fuse/call.h"

namespace headpond::services {
namespace {

fs::Result<fs::Node> find_by_hidden_name(const Call& call, std::string_view name) {
  name.remove_prefix(fs::kNodeNamePrefix.size());
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), number, 16);
  if (error != std::errc() || end != name.end() || number <= FUSE_ROOT_ID) return fs::Error{ENOENT};
  const fs::Node node{number};
  struct stat found {};
  if (const fs::Status status = fs::stat_in_passing(call.session, node, found)) return fs::Error{status};
  if (S_ISDIR(found.st_mode)) return fs::Error{ENOENT};
  call.system.hand_overs.expect(call.thread(), node);
  return node;
}

void lookup(fuse_req_t request, fuse_ino_t parent, const char* name) {
  const Call call(request);
  if (parent == FUSE_ROOT_ID && std::string_view(name).starts_with(fs::kNodeNamePrefix) &&
      call.from_owner()) {
    const fs::Result<fs::Node> node = find_by_hidden_name(call, name);
    if (node.error() != ENOENT) return call.reply(node);
  }
  fs::Path path(call.node(parent), name);
  const auto held = fs::open(call.session, call.who, call.system.holder, path, O_PATH | O_NOFOLLOW);
  if (held) {
    const fs::Node node = fs::node_of(call.session, *held);
    call.system.recent_lookups.hold(call.session, call.thread(), *held);
    return call.reply(node);
  }
  if (held.error() == ENOENT || held.error() == EIO || held.error() == EINTR) return call.reply(held.error());
  // Names must be found even when there is no room for another description.
  fs::Path again(call.node(parent), name);
  call.reply(fs::resolve(call.session, call.who, again, fs::Follow::kNo));
}

void read_link(fuse_req_t request, fuse_ino_t id) {
  const Call call(request);
  char target[fs::kMaxPathBytes];
  const fs::Result<size_t> length = fs::read_link(call.session, call.node(id), {target, sizeof target - 1});
  if (!length) return call.reply(length.error());
  target[*length] = '\0';
  fuse_reply_readlink(request, target);
}

void make_node(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, dev_t device) {
  const Call call(request);
  fs::Path path(call.node(parent), name);
  call.reply(fs::make_node(call.session, call.who, path, mode, device));
}

void make_directory(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode) {
  make_node(request, parent, name, S_IFDIR | (mode & ALLPERMS), 0);
}

void make_symlink(fuse_req_t request, const char* target, fuse_ino_t parent, const char* name) {
  const Call call(request);
  fs::Path path(call.node(parent), name);
  call.reply(fs::make_symlink(call.session, call.who, path, target));
}

void make_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char* name) {
  const Call call(request);
  fs::Path path(call.node(parent), name);
  if (const fs::Status status = fs::link(call.session, call.who, call.node(id), path))
    return call.reply(status);
  call.reply(call.node(id));
}

void remove_file(fuse_req_t request, fuse_ino_t parent, const char* name) {
  const Call call(request);
  fs::Path path(call.node(parent), name);
  call.end_lookup();
  call.reply(fs::unlink(call.session, call.who, path));
}

void remove_directory(fuse_req_t request, fuse_ino_t parent, const char* name) {
  const Call call(request);
  fs::Path path(call.node(parent), name);
  call.end_lookup();
  call.reply(fs::remove_directory(call.session, call.who, path));
}

void rename(fuse_req_t request, fuse_ino_t parent, const char* name, fuse_ino_t new_parent,
            const char* new_name, unsigned flags) {
  const Call call(request);
  fs::Path from(call.node(parent), name);
  fs::Path to(call.node(new_parent), new_name);
  call.end_lookup();
  call.reply(fs::rename(call.session, call.who, from, to, flags));
}

void read_directory(fuse_req_t request, fuse_ino_t id, size_t size, off_t position,
                    fuse_file_info* /*info*/) {
  const Call call(request);
  std::vector<char> reply(size);
  size_t used = 0;
  const auto take = [&](const fs::DirectoryEntry& entry) {
    struct stat brief {};
    brief.st_ino = entry.inode_number;
    brief.st_mode = DTTOIF(entry.type);
    const size_t length =
        fuse_add_direntry(request, reply.data() + used, size - used, std::string(entry.name).c_str(), &brief,
                          static_cast<off_t>(entry.next));
    if (length > size - used) return false;
    used += length;
    return true;
  };
  const fs::Result<uint64_t> next = fs::read_directory(call.session, call.node(id), position, take);
  if (!next) return call.reply(next.error());
  fuse_reply_buf(request, reply.data(), used);
}

}  // namespace

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = lookup;
  operations.readlink = read_link;
  operations.mknod = make_node;
  operations.mkdir = make_directory;
  operations.symlink = make_symlink;
  operations.link = make_link;
  operations.unlink = remove_file;
  operations.rmdir = remove_directory;
  operations.rename = rename;
  operations.readdir = read_directory;
}

}  // namespace headpond::services
