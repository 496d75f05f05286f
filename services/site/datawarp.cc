#include "services/site/datawarp.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"

namespace headpond::services {
namespace {

struct Line {
  size_t number;
  std::string text;
};

bool is_directive(std::string_view line) {
  return (line.starts_with("#DW") || line.starts_with("#BB")) &&
         (line.size() == 3 || std::isspace(static_cast<unsigned char>(line[3])) != 0);
}

// A backslash at the end of one goes on in the next line, which starts with # or #DW.
std::vector<Line> directive_lines(std::string_view script) {
  std::vector<Line> lines;
  bool goes_on = false;
  for (size_t number = 1; !script.empty(); ++number) {
    const std::string_view whole = script.substr(0, script.find('\n'));
    script.remove_prefix(std::min(whole.size() + 1, script.size()));
    std::string_view line = trim(whole);
    if (!line.empty() && line[0] != '#') break;
    if (goes_on && !line.empty()) {
      line.remove_prefix(is_directive(line) ? 3 : 1);
      lines.back().text.append(" ").append(line);
    } else if (is_directive(whole)) {
      lines.push_back({number, std::string(line)});
    }
    goes_on = !lines.empty() && lines.back().text.ends_with('\\');
    if (goes_on) lines.back().text.pop_back();
  }
  return lines;
}

// Split at white space outside quotes, up to a comment.
std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (const char c : text) {
    if (quote == 0 && c == '#' && words.back().empty()) break;
    if (quote == 0 && (c == ' ' || c == '\t')) {
      if (!words.back().empty()) words.emplace_back();
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) throw Failure("a quote is not closed");
  if (words.back().empty()) words.pop_back();
  return words;
}

class Directive {
 public:
  explicit Directive(const std::string& line) : words_(words_of(line.substr(3))) {
    if (words_.empty()) throw Failure("the directive is empty");
    name_ = line.substr(0, 4).replace(3, 1, " ") + lower_case(words_[0]);
    words_.erase(words_.begin());
  }

  const std::string& name() const { return name_; }

  std::optional<std::string> take_if_given(const std::string& key) {
    const auto has_key = [&](const std::string& word) { return lower_case(word).starts_with(key + "="); };
    const auto found = std::ranges::find_if(words_, has_key);
    if (found == words_.end()) return std::nullopt;
    std::string value = found->substr(key.size() + 1);
    if (std::erase_if(words_, has_key) > 1) throw Failure(fmt::format("{} has {}= twice", name_, key));
    if (value.empty()) throw Failure(fmt::format("{} has nothing after {}=", name_, key));
    return value;
  }

  std::string take(const std::string& key) {
    if (std::optional<std::string> value = take_if_given(key)) return *value;
    throw Failure(fmt::format("{} needs {}=", name_, key));
  }

  void ignore(const std::string& flag) {
    std::erase_if(words_, [&](const std::string& word) { return lower_case(word) == flag; });
  }

  void refuse_the_rest() const {
    if (!words_.empty())
      throw Failure(fmt::format("{} {} is not supported\nLeave it out.", name_, words_[0]));
  }

 private:
  std::vector<std::string> words_;
  std::string name_;
};

void add_jobdw(Directive& directive, const Site& site, JobRequest& request) {
  if (request.datawarp) throw Failure("#DW jobdw is given twice\nA job has one buffer on each node.");
  request.datawarp = true;
  const std::string type = lower_case(directive.take_if_given("type").value_or("scratch"));
  if (type != "scratch") {
    throw Failure(fmt::format(
        "#DW jobdw type={} is not supported\nUse type=scratch, with stage_in and stage_out.", type));
  }
  const std::string given = lower_case(directive.take("access_mode"));
  const std::vector<std::string> modes = split(given, ", ");
  const auto is_known = [](const std::string& mode) { return mode == "private" || mode == "striped"; };
  if (modes.empty() || !std::ranges::all_of(modes, is_known)) {
    throw Failure(fmt::format(
        "#DW jobdw access_mode={} is not supported\nUse private, striped or striped,private.", given));
  }
  if (std::ranges::count(modes, "striped") != 0) request.shared = true;
  const std::string capacity = directive.take("capacity");
  if (!parse_size(capacity))
    throw Failure(fmt::format("capacity={} is not a size\nWrite it like 200GB or 1TiB.", capacity));
  const std::string pool = directive.take_if_given("pool").value_or("");
  if (request.size.empty()) request.size = capacity;
  if (request.pool.empty()) request.pool = pool;
  choose_space(site, request.pool, request.size);
}

// DataWarp's are all striped. Ours are that on one node, and each further node has a volume of its own.
void add_creation(Directive& directive, const Site& site, JobRequest& request) {
  for (const auto& [key, known] :
       {std::pair("type", "scratch"), {"access", "striped"}, {"access_mode", "striped"}}) {
    const std::string value = lower_case(directive.take_if_given(key).value_or(known));
    if (value == known || (value == "private" && std::string(key) != "type")) continue;
    throw Failure(
        fmt::format("{} {}={} is not supported\nUse {}={}.", directive.name(), key, value, key, known));
  }
  const std::string name = directive.take("name");
  const std::string capacity = directive.take("capacity");
  request.claims.push_back(
      claim_to_create(site, name, directive.take_if_given("pool").value_or(""), capacity));
}

void add_use(const std::string& name, JobRequest& request) {
  const auto has_it = [&](const Claim& claim) { return claim.is_use() && claim.name == name; };
  if (std::ranges::none_of(request.claims, has_it)) request.claims.push_back({ClaimKind::kWrite, name});
}

// The rest of a path that begins with the variable, and stays beneath it.
std::optional<std::string> beneath(const std::string& path, const std::string& variable_name) {
  for (const std::string& root : {"$" + variable_name, "${" + variable_name + "}"}) {
    if (!is_within(path, root)) continue;
    std::string relative = std::filesystem::path("./" + path.substr(root.size())).lexically_normal();
    if (!is_within(relative, "..")) return relative;
  }
  return std::nullopt;
}

// A path in a persistent buffer or in the shared tree keeps a variable.
std::string in_buffer(const std::string& path) {
  if (const std::optional<PersistentPath> named = as_persistent_path(path)) {
    const std::string relative = std::filesystem::path(named->path).lexically_normal();
    if (!is_within(relative, ".."))
      return "$HEADPOND_PERSISTENT_" + named->suffix + (relative == "." ? "" : "/" + relative);
  }
  if (const std::optional<std::string> relative = beneath(path, "DW_JOB_PRIVATE")) return *relative;
  if (const std::optional<std::string> relative = beneath(path, "DW_JOB_STRIPED"))
    return "$HEADPOND_SHARED" + (*relative == "." ? "" : "/" + *relative);
  throw Failure(fmt::format("{} is not in the buffer\nBegin it with $DW_JOB_PRIVATE or $DW_JOB_STRIPED.",
                            shell_quote(path)));
}

std::string outside(const std::string& path) {
  if (path.starts_with('$')) {
    throw Failure(fmt::format(
        "{} starts with a variable, and directives do not expand them\nWrite the path out.", path));
  }
  return path;
}

// As one side of SRC:DST.
std::string escaped(const std::string& path) {
  std::string text = path.starts_with('@') ? "./" : "";
  for (const char c : path) text += c == ':' ? std::string("\\:") : std::string(1, c);
  if (text.ends_with('\\'))
    throw Failure(shell_quote(path) + " ends with a backslash\nPut it in a list file.");
  return text;
}

std::string staging_text(Directive& directive, bool inward) {
  const std::string type = lower_case(directive.take("type"));
  const std::string source = directive.take("source");
  if (type == "list") {
    directive.take_if_given("destination");  // The list's lines have their own.
    return "@" + outside(source);
  }
  if (type != "file" && type != "directory")
    throw Failure(
        fmt::format("{} type={} is not supported\nUse file, directory or list.", directive.name(), type));
  std::string destination = directive.take("destination");
  const bool is_root =
      inward && (in_buffer(destination) == "." || destination.find('/') == std::string::npos);
  const bool is_directory = destination.ends_with('/') || is_root;
  if (type == "file" && is_directory) destination += "/" + base_name(source);
  return inward ? escaped(outside(source)) + ":" + escaped(in_buffer(destination))
                : escaped(in_buffer(source)) + ":" + escaped(outside(destination));
}

void add_directive(const std::string& line, const Site& site, JobRequest& request) {
  Directive directive(line);
  if (directive.name() == "#DW jobdw") {
    add_jobdw(directive, site, request);
  } else if (directive.name() == "#DW stage_in") {
    request.stage_in.push_back(staging_text(directive, true));
  } else if (directive.name() == "#DW stage_out") {
    request.stage_out.push_back(staging_text(directive, false));
  } else if (directive.name() == "#DW persistentdw") {
    add_use(directive.take("name"), request);
  } else if (directive.name() == "#BB create_persistent") {
    add_creation(directive, site, request);
  } else if (directive.name() == "#BB destroy_persistent") {
    request.claims.push_back({ClaimKind::kDestroy, directive.take("name")});
    directive.ignore("hurry");
  } else {
    throw Failure(
        directive.name() +
        " is not supported\nHeadpond knows #DW jobdw, persistentdw, stage_in and stage_out, and #BB "
        "create_persistent and destroy_persistent.");
  }
  directive.refuse_the_rest();
  check_claims(request.claims);
}

}  // namespace

void add_directives(std::string_view script, const std::string& path, const Site& site, JobRequest& request) {
  if (script.starts_with("\xef\xbb\xbf")) script.remove_prefix(3);
  const std::vector<Line> lines = directive_lines(script);
  const auto refuse = [&](const Line& line, const char* why) {
    throw Failure(fmt::format("{}, line {}: {}", shell_quote(path), line.number, why), kExitUsage);
  };
  for (const Line& line : lines) {
    try {
      add_directive(line.text, site, request);
    } catch (const Failure& failure) {
      refuse(line, failure.what());
    }
  }
  request.has_directives = !lines.empty();
  const auto needs_jobdw = [&](const Line& line) {
    return line.text.find("DW_JOB_") != std::string::npos || request.claims.empty();
  };
  const auto lost = std::ranges::find_if(lines, [&](const Line& line) {
    return Directive(line.text).name().starts_with("#DW stage_") && needs_jobdw(line);
  });
  if (lost != lines.end() && !request.datawarp) {
    refuse(*lost,
           "there is no buffer to stage with\nAdd: #DW jobdw type=scratch access_mode=private capacity=SIZE");
  }
  const auto striped = std::ranges::find_if(lines, [](const Line& line) {
    return std::ranges::any_of(words_of(line.text.substr(3)), [](const std::string& word) {
      return beneath(word.substr(word.find('=') + 1), "DW_JOB_STRIPED").has_value();
    });
  });
  if (striped != lines.end() && !request.shared)
    refuse(*striped,
           "the job has no $DW_JOB_STRIPED\nGive #DW jobdw access_mode=striped, or use $DW_JOB_PRIVATE.");
}

}  // namespace headpond::services
