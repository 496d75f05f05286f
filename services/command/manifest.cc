#include "services/command/manifest.h"

#include <fmt/core.h>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kBlank = " \t";

[[noreturn]] void refuse(const std::string& why) { throw Failure(why, kExitUsage); }

// Within double quotes, \" is a quote and \\ a backslash. A # that begins a word begins a comment.
std::vector<std::string> split_words(std::string_view line) {
  std::vector<std::string> words;
  for (size_t at = line.find_first_not_of(kBlank); at < line.size() && line[at] != '#';
       at = line.find_first_not_of(kBlank, at)) {
    std::string& word = words.emplace_back();
    bool quoted = false;
    for (; at < line.size() && (quoted || kBlank.find(line[at]) == std::string_view::npos); ++at) {
      const std::string_view rest = line.substr(at);
      if (line[at] == '"') {
        quoted = !quoted;
      } else {
        word += line[quoted && (rest.starts_with("\\\"") || rest.starts_with("\\\\")) ? ++at : at];
      }
    }
    if (quoted) refuse("a double quote is not closed");
  }
  return words;
}

// One path of a line.
struct Side {
  std::string path;
  bool in_buffer = false;  // It says so, and `path` is relative to the root.
};

Side read_side(const std::string& word, const std::string& mount, bool is_shared) {
  if (std::string path = with_shared_root(word); path != word) return {std::move(path), true};
  for (const std::string_view root : {"$DW_JOB_STRIPED", "${DW_JOB_STRIPED}"}) {
    if (is_within(word, root))
      return {(is_shared ? shared_path(".") : "./") + word.substr(root.size()), true};
  }
  const std::string roots[] = {mount,
                               "$HEADPOND_DIR",
                               "${HEADPOND_DIR}",
                               "$DW_JOB_PRIVATE",
                               "${DW_JOB_PRIVATE}",
                               variable("UNIFYFS_MOUNTPOINT").value_or("/unifyfs")};
  for (const std::string& root : roots) {
    if (is_within(word, root)) return {"./" + word.substr(root.size()), true};
  }
  if (word.starts_with('$')) {
    refuse(
        fmt::format("{} is not known here\nOnly $HEADPOND_DIR, $HEADPOND_SHARED, $DW_JOB_PRIVATE and "
                    "$DW_JOB_STRIPED are. Write "
                    "the path in full.",
                    word.substr(0, word.find('/'))));
  }
  return {word};
}

bool goes_in(const Side& source, const Side& destination, Direction direction) {
  if (source.in_buffer && destination.in_buffer) refuse("both paths are in the buffer");
  if (direction == Direction::kIn && source.in_buffer) refuse("it stages out, in a list of what to stage in");
  if (direction == Direction::kOut && destination.in_buffer)
    refuse("it stages in, in a list of what to stage out");
  if (direction != Direction::kEither) return direction == Direction::kIn;
  if (source.in_buffer == destination.in_buffer) {
    refuse("neither path is in the buffer\nBegin one with $HEADPOND_DIR, or use `stage in` or `stage out`.");
  }
  return destination.in_buffer;
}

void add_line(std::string_view line, Direction direction, const std::string& mount,
              const Placeholders& placeholders, bool is_shared, Order& order) {
  if (line.find('\0') != std::string_view::npos) refuse("it holds a zero byte\nSave the file as UTF-8.");
  const std::vector<std::string> words = split_words(line);
  if (words.empty()) return;
  if (words.size() != 2) {
    refuse(
        fmt::format("it has {} {}, and needs a source and a destination\nPut double quotes round a path with "
                    "spaces.",
                    words.size(), words.size() == 1 ? "word" : "words"));
  }
  const Side source = read_side(expand(words[0], placeholders), mount, is_shared);
  const Side destination = read_side(expand(words[1], placeholders), mount, is_shared);
  const bool inward = goes_in(source, destination, direction);
  Route route = (inward ? make_route_in : make_route_out)(source.path, destination.path, mount);
  route.into = destination.path.ends_with('/');
  (inward ? order.stage_in : order.stage_out).push_back(std::move(route));
}

}  // namespace

Order parse_manifest(std::string_view text, const std::string& path, Direction direction,
                     const std::string& mount, const Placeholders& placeholders, bool is_shared) {
  Order order;
  for (size_t number = 1; !text.empty(); ++number) {
    if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
    try {
      add_line(line, direction, mount, placeholders, is_shared, order);
    } catch (const Failure& failure) {
      refuse(fmt::format("{}, line {}: {}", shell_quote(path), number, failure.what()));
    }
  }
  return order;
}

Order read_manifest(const std::string& path, Direction direction, const std::string& mount,
                    const Placeholders& placeholders, bool is_shared) {
  const std::optional<std::string> text = read_file(path);
  if (!text) {
    const int error = errno;
    refuse(fmt::format("cannot read the manifest {}: {}", shell_quote(path), error_text(error)));
  }
  return parse_manifest(*text, path, direction, mount, placeholders, is_shared);
}

std::vector<Route> read_routes(const std::vector<std::string>& texts, Direction direction,
                               const std::string& mount, const Placeholders& placeholders, bool is_shared) {
  const bool inward = direction == Direction::kIn;
  std::vector<Route> routes;
  for (const std::string& text : texts) {
    if (text.starts_with('@')) {
      const Order order =
          read_manifest(expand(text.substr(1), placeholders), direction, mount, placeholders, is_shared);
      const std::vector<Route>& listed = inward ? order.stage_in : order.stage_out;
      routes.insert(routes.end(), listed.begin(), listed.end());
    } else {
      routes.push_back((inward ? parse_stage_in : parse_stage_out)(text, mount, placeholders));
    }
  }
  return routes;
}

}  // namespace headpond::services
