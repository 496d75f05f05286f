#include "client/program.h"

#include <elf.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/open_file.h"
#include "client/settings.h"
#include "client/text.h"
#include "fs/attributes.h"
#include "fs/bridge.h"
#include "fs/description.h"
#include "fs/file.h"

namespace headpond::client {
namespace {

using Words = std::span<const char* const>;

Words words_at(long address) {
  const auto* words = user_pointer(reinterpret_cast<const char* const*>(address));
  size_t count = 0;
  while (words != nullptr && words[count] != nullptr) ++count;
  return {words, count};
}

bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

bool is_given_buffer_files(Words arguments) {
  if (context().directory_node.load(std::memory_order_relaxed) != fs::Node::kNone) return true;
  if (std::ranges::any_of(arguments, [](const char* word) { return skip_mount(word) != nullptr; }))
    return true;
  bool inherits = false;
  const Locked locked(descriptors().mutex());
  descriptors().for_each([&](int, Entry& entry) { inherits |= !entry.close_on_exec; });
  return inherits;
}

bool keeps_preload(Words environment) {
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(environment, [&](std::string_view entry) {
      return take_prefix(entry, name) && take_prefix(entry, "=") && !entry.empty();
    });
  };
  return has("LD_PRELOAD") && has(fs::kStateVariable) && has(fs::kDirectoryVariable);
}

// The loader and Valgrind's tools name no loader either, but do preload.
bool is_static(const char* path) {
  if (last_component(path).starts_with("ld-") || std::strstr(path, "/valgrind/") != nullptr) return false;
  struct {
    Elf64_Ehdr header;
    std::array<Elf64_Phdr, 16> segments;
  } head{};
  const KernelFile file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  if (!file || raw_syscall(SYS_pread64, file.number(), &head, sizeof head, 0) <= 0) return false;
  if (std::memcmp(head.header.e_ident, ELFMAG, SELFMAG) != 0 || head.header.e_phoff != sizeof head.header ||
      head.header.e_phnum > head.segments.size())
    return false;
  return std::ranges::none_of(std::span(head.segments.data(), head.header.e_phnum),
                              [](const Elf64_Phdr& segment) { return segment.p_type == PT_INTERP; });
}

}  // namespace

bool Script::parse(std::string_view head) {
  const size_t end = head.find_first_of(std::string_view("\n\0", 2));
  const std::string_view line = trimmed({head.data(), std::min(end, head.size())});
  const size_t name_bytes = std::ranges::find_if(line, is_blank) - line.begin();
  const bool fills_head =
      head.size() + 2 == kHeadBytes && line.data() + name_bytes == head.data() + head.size();
  if (name_bytes == 0 || fills_head) return false;
  std::ranges::copy(line, line_.begin());
  line_[line.size()] = line_[name_bytes] = '\0';
  if (name_bytes < line.size())
    argument_ = std::find_if_not(&line_[name_bytes + 1], &line_[line.size()], is_blank);
  return true;
}

std::optional<hook::Call> Script::call_for(const hook::Call& original) {
  Words given = words_at(original.args[1]);
  if (!given.empty()) given = given.subspan(1);
  const char** words = few_words_.data();
  word_count_ = given.size() + 4;
  if (word_count_ > few_words_.size()) words = many_words_ = map_memory<const char*>(word_count_);
  if (words == nullptr) return std::nullopt;
  const char** next = words;
  *next++ = line_.data();
  if (argument_ != nullptr) *next++ = argument_;
  *next++ = reinterpret_cast<const char*>(original.args[0]);
  *std::ranges::copy(given, next).out = nullptr;
  return hook::Call{SYS_execve,
                    {reinterpret_cast<long>(line_.data()), reinterpret_cast<long>(words), original.args[2]}};
}

fs::Result<bool> examine_program(fs::Node node, Script* script) {
  struct stat found {};
  if (const fs::Status status = fs::stat(self.session, node, found)) return fs::Error{status};
  if (!S_ISREG(found.st_mode)) return fs::Error{EACCES};
  if (const fs::Status status = fs::access(self.session, self.credentials, node, X_OK))
    return fs::Error{status};
  fs::Path path(node, "");
  const auto file = fs::open(self.session, self.credentials, process.holder, path, O_RDONLY);
  if (!file) return false;
  char bytes[Script::kHeadBytes];
  const iovec buffer{bytes, sizeof bytes};
  const auto count = fs::read(self.session, *file, {&buffer, 1}, 0);
  drop(*file);
  if (!count) return fs::Error{count.error()};

  std::string_view head(bytes, *count);
  if (head.starts_with(ELFMAG)) return false;
  if (!take_prefix(head, "#!")) return fs::Error{ENOEXEC};  // A shell then reads it itself.
  if (script != nullptr && !script->parse(head)) return fs::Error{ENOEXEC};
  return script != nullptr;
}

void warn_if_cut_off(const hook::Call& call) {
  const char* path = reinterpret_cast<const char*>(call.args[0]);
  if (!is_given_buffer_files(words_at(call.args[1]))) return;
  const char* reason = !keeps_preload(words_at(call.args[2])) ? "its environment lacks the preload"
                       : is_static(path)                      ? "it is linked statically"
                                                              : nullptr;
  if (reason == nullptr || raw_syscall(SYS_access, path, X_OK) != 0) return;
  connect();  // For a standard error that is a buffer file.
  complain({path, " cannot reach the buffer at ", settings.mount(), ": ", reason,
            ", so it needs FUSE\n          ",
            "Give it files outside the buffer, or start the buffer with FUSE (see headpond doctor)."});
}

}  // namespace headpond::client
