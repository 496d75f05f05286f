#include "client/working_directory.h"

#include <unistd.h>

#include "client/calls.h"
#include "client/gate.h"
#include "client/location.h"
#include "fs/attributes.h"
#include "fs/description.h"

namespace headpond::client {
namespace {

using PathBuffer = std::array<char, fs::kMaxPathBytes + 1>;

// The link names a deleted directory too, which getcwd does not.
std::string_view kernel_directory(PathBuffer& buffer) {
  long length = raw_syscall(SYS_getcwd, buffer.data(), buffer.size()) - 1;
  if (length < 0) length = raw_syscall(SYS_readlink, "/proc/self/cwd", buffer.data(), buffer.size() - 1);
  length = std::max(length, 0L);
  buffer[length] = '\0';
  return {buffer.data(), static_cast<size_t>(length)};
}

uint32_t way_to_mount(std::string_view directory) {
  if (directory == "/") return 1;
  const std::string_view mount = settings.mount();
  const bool above = !directory.empty() && mount.size() > directory.size() && mount.starts_with(directory) &&
                     mount[directory.size()] == '/';
  return above ? directory.size() + 1 : 0;
}

// Takes over a reference to `directory`, which is kNone outside the buffer. Requires the table's mutex.
void set_directory(fs::Description directory, uint32_t way = 0) {
  Context& own = context();
  const fs::Description old = own.directory;
  own.directory = directory;
  own.directory_node.store(
      directory == fs::Description::kNone ? fs::Node::kNone : fs::node_of(self.session, directory),
      std::memory_order_relaxed);
  own.way_to_mount.store(way, std::memory_order_release);
  drop(old);
}

fs::Result<fs::Description> open_directory(fs::Node node) {
  fs::Path path(node, "");
  return fs::open(self.session, self.credentials, process.holder, path, O_PATH | O_DIRECTORY);
}

long move_kernel_to_label(fs::Description directory) {
  const long label = open_label(directory);
  if (label < 0) return label;
  const long result = raw_syscall(SYS_fchdir, label);
  raw_syscall(SYS_close, label);
  return result;
}

long move_kernel(fs::Description directory) {
  PathText path;
  if (settings.mounted && add_mount_path(path, fs::node_of(self.session, directory), true) == 0 &&
      raw_syscall(SYS_chdir, path.c_str()) == 0)
    return 0;
  return move_kernel_to_label(directory);
}

long enter_directory(fs::Node node) {
  const auto directory = open_directory(node);
  if (!directory) return as_result(directory.error());
  long result = as_result(fs::access(self.session, self.credentials, node, X_OK));
  const Locked locked(descriptors().mutex());
  if (result == 0 && node == context().directory_node.load(std::memory_order_relaxed)) {
    drop(*directory);
    return 0;
  }
  if (result == 0) result = move_kernel(*directory);
  result == 0 ? set_directory(*directory) : drop(*directory);
  return result;
}

long change_in_kernel(const hook::Call& call) {
  const long result = call_kernel_on_paths(call);
  if (result == 0) discover_directory();
  return result;
}

}  // namespace

void discover_directory() {
  PathBuffer buffer;
  const Locked locked(descriptors().mutex());
  const std::string_view path = kernel_directory(buffer);
  if (const auto label = read_label(path)) {
    const bool retained = connect() == 0 && fs::retain(self.session, *label, process.holder) == 0;
    return set_directory(retained ? *label : fs::Description::kNone);
  }
  const bool through_fuse = settings.mounted && skip_mount(path.data()) != nullptr;
  set_directory(fs::Description::kNone, through_fuse ? Context::kUndiscovered : way_to_mount(path));
}

// The kernel's path would not do: it is stale if the directory was renamed through the preload. If this
// fails, FUSE serves relative paths.
void finish_discovery() {
  const Locked locked(descriptors().mutex());
  if (context().way_to_mount.load(std::memory_order_relaxed) != Context::kUndiscovered) return;
  const KernelFile here(".", O_RDONLY | O_DIRECTORY);
  const auto behind = here && connect() == 0 ? description_behind(here.number()) : std::nullopt;
  set_directory(behind ? *open_directory(fs::node_of(self.session, *behind)) : fs::Description::kNone);
}

bool publish_directory() {
  const Context& own = context();
  if (own.directory == fs::Description::kNone) return false;
  if (!settings.mounted) return true;
  PathBuffer buffer;
  PathText path;
  if (add_mount_path(path, own.directory_node.load(std::memory_order_relaxed), true) == 0 &&
      (kernel_directory(buffer) == path.view() || raw_syscall(SYS_chdir, path.c_str()) == 0))
    return false;
  return move_kernel_to_label(own.directory) == 0;
}

long calls::change_directory(const Request& request) {
  Location location(request, request.rule.first, fs::Follow::kYes, false);
  return follow_path(
      request, location,
      [](fs::Path& path) { return act_on_path(path, self.credentials, fs::Follow::kYes, enter_directory); },
      [&] {
        hook::Call call = request.call;
        const long status = location.fill_in(call);
        return status != 0 ? status : change_in_kernel(call);
      });
}

long calls::change_to_open_directory(const Request& request) {
  const int number = request.argument<int>(0);
  fs::Description directory{};
  const long status = descriptors().knows(number) ? borrow(number, directory) : kPassOn;
  if (status == kPassOn) return change_in_kernel(request.call);
  return status != 0 ? status : enter_directory(fs::node_of(self.session, directory));
}

long calls::get_directory(const Request& request) {
  const fs::Node node = current_directory();
  if (node == fs::Node::kNone) return kPassOn;
  if (const fs::Status status = connect()) return as_result(status);
  PathText path;
  if (const fs::Status status = add_mount_path(path, node, true)) return as_result(status);
  const size_t bytes = path.view().size() + 1;
  if (bytes > request.argument<size_t>(1)) return -ERANGE;
  std::memcpy(request.array<char>(0, bytes).data(), path.c_str(), bytes);
  return static_cast<long>(bytes);
}

}  // namespace headpond::client
