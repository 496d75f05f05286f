#include "fs/walk.h"

#include <dirent.h>

#include "fs/names.h"
#include "fs/next_entry.h"
#include "fs/shared_names.h"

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
    const Result<Found> found = lookup_along_trail(session, directory, leaf.name);
    if (!is_shared(directory)) [[likely]] {
      return found;
    }
    return found && outlasts_recalls(Handle(session.volume(), found->node))
               ? found
               : lookup_leased(session, directory, leaf.name);
  }
  Handle result = directory;
  if (leaf.kind == Leaf::kDotDot) {
    if (directory.node == session.volume().root()) return Error{kLeftVolume};
    result = Handle(session.volume(), directory.shadow->parent.get());
  }
  const auto type = static_cast<uint8_t>(IFTODT(unlocked_get(result.inode->mode)));
  if (!result.alive() || !directory.alive()) return Error{ENOENT};
  return Found{result.node, Offset::kNone, type};
}

[[gnu::always_inline]] inline Status may_search_as_stored(const Credentials& who, const Handle& directory) {
  const UnlockedRead unlocked;  // A refusal waits for alive(), and so does the lookup that follows otherwise.
  const Status refusal = !directory.is_directory()               ? ENOTDIR
                         : !permits(who, *directory.inode, X_OK) ? EACCES
                                                                 : 0;
  return refusal == 0 || directory.alive() ? refusal : ENOENT;
}

[[gnu::cold]] Status may_search_leased(Session& session, const Credentials& who, const Handle& directory) {
  return read_leased(session, [&] {
    const Status wanted = need_attributes(session, directory);
    return wanted != 0 ? wanted : may_search_as_stored(who, directory);
  });
}

[[gnu::always_inline]] inline Status may_search(Session& session, const Credentials& who,
                                                const Handle& directory) {
  return has_any(directory, Shadow::kLacksAttributes) ? may_search_leased(session, who, directory)
                                                      : may_search_as_stored(who, directory);
}

bool open_in_any_group(const Credentials& who, const Inode& directory) {
  const UnlockedRead unlocked;  // If it has gone, so has the way through it, which is checked when recalled.
  return acts_as_owner(who, directory) || (directory.mode.get() & 0111) == 0111;
}

// The walk itself. Clears `plain` if the way is not one to remember.
[[gnu::noinline]] Status walk_each(Session& session, const Credentials& who, Path& path, Leaf& leaf,
                                   bool& plain) {
  for (;;) {
    leaf = {Handle(session.volume(), path.start), {}, Leaf::kStart, false};
    if (path.text.empty()) return 0;
    if (const Status refusal = may_search(session, who, leaf.directory)) return refusal;
    const size_t length = component_length(path.text);
    const size_t next = skip_slashes(path.text, length);
    leaf.name = {path.text.data(), length};
    leaf.kind = kind_of(leaf.name);
    leaf.slash = next != length;
    if (next == path.text.size()) return 0;

    const Inode& passed = *leaf.directory.inode;
    const Result<Found> found = step(session, leaf);
    if (!found) return found.error();
    plain = plain && leaf.kind != Leaf::kDotDot && found->type == DT_DIR && open_in_any_group(who, passed);
    if (found->type == DT_LNK) [[unlikely]] {
      if (const Status error = follow_link(session, who, path, found->node)) return error;
    } else {
      path.start = found->node;
      path.text.remove_prefix(next);
    }
  }
}

[[gnu::always_inline]] inline bool is_in_tree(const Volume& volume, Node directory) {
  const Handle known(volume, directory);
  return directory != Node::kNone && unlocked_get(known.inode->links) != 0 && known.alive();
}

// For a way that the thread has not just been along.
[[gnu::noinline]] Status walk_new_way(Session& session, const Credentials& who, Path& path, Leaf& leaf,
                                      const WalkMemory::Key& key) {
  constexpr uint64_t kMissesBeforeCaching = 4096;
  Volume& volume = session.volume();
  if (session.walks().count_miss() == kMissesBeforeCaching) volume.paths().start_by_default();
  const PathCache::Place place = volume.paths().find(key, volume.header().hash_seed);
  const Node known = place.recall();
  const bool cached = is_in_tree(volume, known);
  if (cached) {
    path.start = known;
    path.text.remove_prefix(key.text.size());
  }
  bool plain = (key.tree_version & Lock::kChanging) == 0;
  const Status error = walk_each(session, who, path, leaf, plain);
  if (error != 0 || !plain) return error;
  session.walks().remember(key, path.start);
  if (!cached) place.remember(path.start);
  return 0;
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
  if (!length) return length.error() == ENOENT ? 0 : length.error();
  if (++path.links_followed > kMaxLinksFollowed) return ELOOP;
  std::string_view rest = path.text;
  rest.remove_prefix(component_length(rest));
  size_t joined =
      std::unique(target, target + *length, [](char one, char next) { return one == '/' && next == '/'; }) -
      target;
  const std::string_view alone(target, joined);
  for (const char next : rest) {
    if (next == '/' && target[joined - 1] == '/') continue;
    if (joined + 1 == sizeof(path.buffer)) return walk_apart(session, who, path, alone, rest);
    target[joined++] = next;
  }
  std::memcpy(path.buffer, target, joined);
  path.text = {path.buffer, joined};
  path.buffer[path.text.size()] = '\0';
  return target[0] == '/' ? kLeftVolume : 0;
}

Status walk_to_leaf(Session& session, const Credentials& who, Path& path, Leaf& leaf) {
  path.text.remove_prefix(skip_slashes(path.text, 0));
  const auto* slash = static_cast<const char*>(memrchr(path.text.data(), '/', path.text.size()));
  const size_t way_length = slash == nullptr ? 0 : slash + 1 - path.text.data();
  bool plain = false;
  if (way_length == path.text.size()) return walk_each(session, who, path, leaf, plain);

  if (way_length != 0) {
    const uint64_t tree_version = session.volume().header().tree_lock.word.get() | Lock::kOwnerMask;
    const WalkMemory::Key key{
        path.start, {path.text.data(), way_length}, tree_version, who.privileged ? UINT64_MAX : who.uid};
    const Node known = session.walks().recall(key);
    if (!is_in_tree(session.volume(), known)) {
      if (known != Node::kNone) session.walks().forget();
      return walk_new_way(session, who, path, leaf, key);
    }
    path.start = known;
    path.text.remove_prefix(way_length);
  }
  // Field by field: copying a struct that has just been stored in pieces stalls the processor.
  leaf.directory = Handle(session.volume(), path.start);
  leaf.name = {path.text.data(), path.text.size()};
  leaf.kind = kind_of(path.text);
  leaf.slash = false;
  return may_search(session, who, leaf.directory);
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
  // A link's target never changes, so it is enough to have had the lease.
  if (has_any(link, Shadow::kLacksAttributes)) [[unlikely]] {
    if (const Status error = read_leased(session, [&] { return need_attributes(session, link); }))
      return Error{error};
  }
  const UnlockedRead unlocked;  // Until alive() is asked.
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
