#include "fs/walk.h"

#include <dirent.h>

#include "fs/names.h"

namespace headpond::fs {
namespace {

constexpr int kMaxLinksFollowed = 40;

size_t skip_slashes(std::string_view text, size_t from) {
  while (from < text.size() && text[from] == '/') ++from;
  return from;
}

size_t component_length(std::string_view text) { return std::min(text.find('/'), text.size()); }

Leaf::Kind kind_of(std::string_view name) {
  if (name[0] != '.') return Leaf::kName;
  return name.size() == 1 ? Leaf::kDot : name == ".." ? Leaf::kDotDot : Leaf::kName;
}

Result<Found> step(Session& session, const Leaf& leaf) {
  const Handle& directory = leaf.directory;
  if (leaf.kind == Leaf::kName) [[likely]] {
    if (leaf.name.size() > kMaxNameBytes) return Error{overlong_name(directory)};
    return lookup(session, directory, leaf.name);
  }
  Handle result = directory;
  if (leaf.kind == Leaf::kDotDot) {
    if (directory.node == session.volume().root()) return Error{kLeftVolume};
    result = Handle(session.volume(), directory.shadow->parent.get());
  }
  const auto type = static_cast<uint8_t>(IFTODT(result.inode->mode.get()));
  if (!result.alive() || !directory.alive()) return Error{ENOENT};
  return Found{result.node, Offset::kNone, type};
}

// For a link's target that is too long to join to the rest of the path: walks it by itself.
[[gnu::noinline]] Status walk_apart(Session& session, const Credentials& who, Path& path,
                                    std::string_view target, std::string_view rest) {
  if (target[0] == '/') return ENAMETOOLONG;
  Path apart(path.start, target);
  // Each level takes 8 KiB of the caller's stack, so it counts as many links.
  apart.links_followed = path.links_followed + kMaxLinksFollowed / 3;
  const Result<Found> found = find(session, who, apart, Follow::kYes);
  if (!found) return found.error() == kLeftVolume ? ENAMETOOLONG : found.error();
  path.start = found->node;
  rest.remove_prefix(skip_slashes(rest, 0));
  path.text = rest.empty() ? "." : rest;
  return 0;
}

}  // namespace

// Not inlined, so that only a walk that meets a link needs this much stack.
[[gnu::noinline]] Status follow_link(Session& session, const Credentials& who, Path& path, Node link) {
  char target[kMaxPathBytes];
  const Result<size_t> length = read_link(session, link, target);
  if (!length) return 0;
  if (++path.links_followed > kMaxLinksFollowed) return ELOOP;
  std::string_view rest = path.text;
  rest.remove_prefix(component_length(rest));
  if (*length + rest.size() >= sizeof(path.buffer))
    return walk_apart(session, who, path, {target, *length}, rest);
  std::memmove(path.buffer + *length, rest.data(), rest.size());
  std::memcpy(path.buffer, target, *length);
  path.text = {path.buffer, *length + rest.size()};
  path.buffer[path.text.size()] = '\0';
  return target[0] == '/' ? kLeftVolume : 0;
}

Status walk_to_leaf(Session& session, const Credentials& who, Path& path, Leaf& leaf) {
  path.text.remove_prefix(skip_slashes(path.text, 0));
  for (;;) {
    leaf.directory = Handle(session.volume(), path.start);
    if (path.text.empty()) {
      leaf = {leaf.directory, {}, Leaf::kStart, false};
      return 0;
    }
    const Status refusal = !leaf.directory.is_directory()               ? ENOTDIR
                           : !permits(who, *leaf.directory.inode, X_OK) ? EACCES
                                                                        : 0;
    if (refusal != 0) return leaf.directory.alive() ? refusal : ENOENT;

    const size_t length = component_length(path.text);
    const size_t next = skip_slashes(path.text, length);
    leaf.name = {path.text.data(), length};
    leaf.kind = kind_of(leaf.name);
    leaf.slash = next != length;
    if (next == path.text.size()) return 0;

    const Result<Found> found = step(session, leaf);
    if (!found) return found.error();
    if (found->type == DT_LNK) [[unlikely]] {
      if (const Status error = follow_link(session, who, path, found->node)) return error;
    } else {
      path.start = found->node;
      path.text.remove_prefix(next);
    }
  }
}

Result<Found> find(Session& session, const Credentials& who, Path& path, Follow follow) {
  for (;;) {
    Leaf leaf;
    if (const Status error = walk_to_leaf(session, who, path, leaf)) return Error{error};
    const Result<Found> found = step(session, leaf);
    if (!found) return found;
    if (found->type != DT_LNK || leaf.kind != Leaf::kName || (follow == Follow::kNo && !leaf.slash)) {
      return leaf.slash && found->type != DT_DIR ? Error{ENOTDIR} : found;
    }
    if (const Status error = follow_link(session, who, path, found->node)) return Error{error};
  }
}

Result<Node> resolve(Session& session, const Credentials& who, Path& path, Follow follow) {
  const Result<Found> found = find(session, who, path, follow);
  if (!found) return Error{found.error()};
  return found->node;
}

Status resolve_parent(Session& session, const Credentials& who, Path& path) {
  Leaf leaf;
  return walk_to_leaf(session, who, path, leaf);
}

Result<size_t> read_link(Session& session, Node node, std::span<char> buffer) {
  const Handle link(session.volume(), node);
  const bool is_link = S_ISLNK(link.inode->mode.get());
  const Extent target = link.inode->data.get();
  const size_t length = std::min(link.inode->size.get(), buffer.size());
  if (!link.alive()) return Error{ENOENT};
  if (!is_link) return Error{EINVAL};
  std::memcpy(buffer.data(), &session.volume().at<char>(target.offset()), length);
  std::atomic_thread_fence(std::memory_order_acquire);
  if (!link.alive()) return Error{ENOENT};
  return length;
}

}  // namespace headpond::fs
