#include "client/location.h"

#include "client/gate.h"
#include "client/process_link.h"
#include "client/working_directory.h"
#include "fs/attributes.h"
#include "fs/description.h"

namespace headpond::client {
namespace {

constexpr int kMaxLinks = 40;

}  // namespace

bool Location::make_workspace() {
  self.workspace = map_memory<Workspace>(1);
  return self.workspace != nullptr;
}

// If only we cannot attach, the daemon may still serve the path.
long Location::not_connected(fs::Status status) {
  const bool leave_to_fuse = settings.mounted && !process.attached.load(std::memory_order_relaxed);
  return leave_to_fuse ? kPassOn : as_result(status);
}

long Location::locate_slowly(const char* text) {
  if (text == nullptr) {
    if (!may_be_empty_ || directory_ < 0) return -EFAULT;
    text = "";
  }
  if (text[0] == '\0' && !may_be_empty_) return -ENOENT;
  return std::strlen(text) >= fs::kMaxPathBytes ? -ENAMETOOLONG : classify(text);
}

long Location::classify(const char* text) {
  inside_ = false;
  outside_ = text;
  if (text[0] != '/') return classify_relative(text);
  if (const char* rest = skip_mount(text)) return enter_at_root(rest);
  return may_be_process_link(text) ? classify_process_link(text) : 0;
}

long Location::classify_relative(const char* text) {
  if (directory_ != AT_FDCWD)
    return descriptors().knows(directory_) ? enter_at_descriptor(directory_, text) : 0;
  const fs::Node directory = current_directory();
  if (directory != fs::Node::kNone) {
    if (const fs::Status status = connect()) return as_result(status);
    return enter_at(directory, text);
  }
  const uint32_t way = context().way_to_mount.load(std::memory_order_relaxed);
  if (way == 0) return 0;
  const char* rest = skip_way_to_mount(text, way);
  return rest != nullptr ? enter_at_root(rest) : 0;
}

long Location::enter_at_descriptor(int number, const char* rest) {
  const long result = with_description(number, [&](fs::Description description) {
    return enter_at(fs::node_of(self.session, description), rest);
  });
  if (result == 0) origin_ = number;
  return result == kPassOn ? 0 : result;
}

long Location::classify_process_link(const char* text) {
  const auto link = parse_process_link(text);
  if (!link) return 0;
  if (link->rest[0] == '\0' && follow_ == fs::Follow::kNo) {
    if (link->own) release_spares();  // The kernel answers for the link itself.
    return 0;
  }
  const auto target = borrow_link_target(*link);
  if (!target) return as_result(target.error());
  if (*target == fs::Description::kNone) return 0;
  if (++path_->links_followed > kMaxLinks) return -ELOOP;
  if (link->own && link->number >= 0) origin_ = link->number;
  const bool only_slashes = link->rest[0] == '/' && link->rest[std::strspn(link->rest, "/")] == '\0';
  return enter_at(fs::node_of(self.session, *target), only_slashes ? "." : link->rest);
}

// `tail` may lie in the buffer.
bool Location::rewrite(std::string_view head, std::string_view tail) {
  if (head.size() + tail.size() >= fs::kMaxPathBytes) return false;
  std::memmove(buffer_ + head.size(), tail.data(), tail.size());
  std::memcpy(buffer_, head.data(), head.size());
  buffer_[head.size() + tail.size()] = '\0';
  rewritten_ = true;
  return true;
}

long Location::leave_volume() {
  std::string_view head = "", tail = path_->text;
  if (take_prefix(tail, "..")) {
    head = directory_part(settings.mount());
    if (tail.empty()) tail = "/.";  // Still not a name that can be made or removed.
  }
  if (!rewrite(head, tail)) return -ENAMETOOLONG;
  return classify(buffer_);
}

// Walks one component at a time, with the text of each link put in its place, until one is the mount file.
bool Location::find_way_in() {
  if (outside_ != buffer_ && !rewrite("", outside_)) return false;
  for (size_t end = 0;;) {
    const size_t start = end + std::strspn(buffer_ + end, "/");
    end = start + std::strcspn(buffer_ + start, "/");
    if (end == start) return false;
    const char next = buffer_[end];
    buffer_[end] = '\0';
    struct stat found {};
    long result = raw_syscall(SYS_newfstatat, directory_, buffer_, &found, AT_SYMLINK_NOFOLLOW);
    char* head = path_->buffer;  // Idle while the path is outside.
    const bool follows =
        result == 0 && S_ISLNK(found.st_mode) && (next != '\0' || follow_ == fs::Follow::kYes);
    if (follows)
      result = raw_syscall(SYS_readlinkat, directory_, buffer_, head + start, fs::kMaxPathBytes - start);
    buffer_[end] = next;
    if (result < 0) return false;
    if (settings.is_mount_file(found.st_dev, found.st_ino)) return enter_at_root(buffer_ + end) == 0;
    if (!follows) continue;

    if (++path_->links_followed > kMaxLinks) return false;
    std::memcpy(head, buffer_, start);
    const size_t skipped = head[start] == '/' ? start : 0;
    if (!rewrite({head + skipped, head + start + result}, buffer_ + end)) return false;
    if (classify(buffer_) != 0) return false;
    if (inside_) return true;
    end = start - skipped;
  }
}

[[gnu::noinline]] long Location::check_outside(bool whole) {
  struct stat found {};
  if (whole) {
    const int flags = AT_EMPTY_PATH | (follow_ == fs::Follow::kNo ? AT_SYMLINK_NOFOLLOW : 0);
    return raw_syscall(SYS_newfstatat, directory_, outside_, &found, flags);
  }
  std::string_view text = outside_;
  while (text.size() > 1 && text.ends_with('/')) text.remove_suffix(1);
  text.remove_suffix(last_component(text).size());
  return raw_syscall(SYS_newfstatat, directory_, PathText(text, ".").c_str(), &found, 0);
}

long Location::fill_in(hook::Call& call) {
  if (inside_) {
    struct stat start {};
    PathText head;
    if (const fs::Status status = fs::stat_in_passing(self.session, path_->start, start))
      return as_result(status);
    if (const fs::Status status = add_mount_path(head, path_->start, S_ISDIR(start.st_mode)))
      return as_result(status);
    if (!path_->text.empty()) head.add("/");
    if (head.overflowed() || !rewrite(head.view(), path_->text)) return -ENAMETOOLONG;
    inside_ = false;
    outside_ = buffer_;
  }
  // A rewritten path is absolute, or relative to the same descriptor as before.
  if (rewritten_) call.args[operand_.path] = reinterpret_cast<long>(outside_);
  return 0;
}

long ask_kernel(const Request& request, Location& location) {
  hook::Call call = request.call;
  if (const long status = location.fill_in(call)) return status;
  if (settings.mounted && !location.rewritten()) return kPassOn;
  if ((request.rule.traits & Rule::kMakesDescriptor) != 0) release_spares();
  return call_kernel_on_paths(call);
}

long node_of_open_file(int number, fs::Node& node) {
  return with_description(number, [&](fs::Description description) -> long {
    node = fs::node_of(self.session, description);
    return is_path_only(description) ? -EBADF : 0;
  });
}

}  // namespace headpond::client
