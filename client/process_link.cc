#include "client/process_link.h"

#include "client/open_file.h"
#include "client/stand_in.h"
#include "client/text.h"
#include "client/working_directory.h"

namespace headpond::client {
namespace {

std::optional<int> take_index(std::string_view& text) {
  if (text.starts_with('-')) return std::nullopt;
  return take_number<int>(text);
}

// Takes "/proc/WHO/", and says whether that is us.
std::optional<bool> take_process(std::string_view& text) {
  if (!take_prefix(text, "/proc/")) return std::nullopt;
  std::optional<int> pid;
  if (!take_prefix(text, "self") && !take_prefix(text, "thread-self")) {
    pid = take_index(text);
    if (!pid) return std::nullopt;
  }
  if (take_prefix(text, "/task/") && !take_index(text)) return std::nullopt;
  if (!take_prefix(text, "/") || !(text.starts_with("fd/") || text.starts_with("cwd"))) return std::nullopt;
  return !pid || *pid == raw_syscall(SYS_getpid);
}

fs::Result<fs::Description> borrowed(fs::Description description) {
  if (const fs::Status status = connect()) return fs::Error{status};
  if (const fs::Status status = borrow(description)) return fs::Error{status == EBADF ? ENOENT : status};
  return description;
}

fs::Result<fs::Description> borrow_own(int number) {
  if (number == AT_FDCWD && current_directory() == fs::Node::kNone) return fs::Description::kNone;
  DescriptorTable& table = descriptors();
  const Locked locked(table.mutex());
  if (number == AT_FDCWD) {
    const fs::Description directory = context().directory;
    return directory == fs::Description::kNone ? directory : borrowed(directory);
  }
  if (const Entry* entry = table.find(number)) return borrowed(entry->description);
  if (table.knows(number)) return fs::Error{ENOENT};
  return fs::Description::kNone;
}

}  // namespace

std::optional<ProcessLink> parse_process_link(const char* path) {
  std::string_view text = path;
  bool own = true, alias = false;
  std::optional<int> number;
  if (take_prefix(text, "/dev/std")) {
    alias = true;
    if (take_prefix(text, "in")) {
      number = 0;
    } else if (take_prefix(text, "out")) {
      number = 1;
    } else if (take_prefix(text, "err")) {
      number = 2;
    }
  } else if (take_prefix(text, "/dev/fd/")) {
    number = take_index(text);
  } else if (const auto is_us = take_process(text)) {
    own = *is_us;
    number = take_prefix(text, "fd/") ? take_index(text) : (take_prefix(text, "cwd"), AT_FDCWD);
  }
  if (!number || !(text.empty() || text[0] == '/')) return std::nullopt;
  return ProcessLink{own, alias, *number, text.data(), {path, text.data()}};
}

fs::Result<fs::Description> borrow_link_target(const ProcessLink& link) {
  if (link.own) return borrow_own(link.number);
  char target[640];
  const long length = raw_syscall(SYS_readlink, Text<96>(link.text).c_str(), target, sizeof target);
  if (length <= 0) return fs::Description::kNone;
  const auto label = read_label({target, static_cast<size_t>(length)});
  return label ? borrowed(*label) : fs::Description::kNone;
}

}  // namespace headpond::client
