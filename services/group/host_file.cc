#include "services/group/host_file.h"

#include <algorithm>
#include <map>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/group/places.h"

namespace headpond::services {
namespace {

[[noreturn]] void refuse(const std::string& why) { throw Failure(why, kExitUsage); }

// Double quotes keep spaces and # in a word, and two of them inside stand for one.
std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words;
  bool is_quoted = false, in_word = false;
  for (size_t at = 0; at < line.size() && (is_quoted || line[at] != '#'); ++at) {
    const char c = line[at];
    if (!is_quoted && (c == ' ' || c == '\t')) {
      in_word = false;
      continue;
    }
    if (!in_word) words.emplace_back();
    in_word = true;
    if (c != '"') {
      words.back() += c;
    } else if (is_quoted && line.substr(at).starts_with("\"\"")) {
      words.back() += line[at++];
    } else {
      is_quoted = !is_quoted;
    }
  }
  if (is_quoted) refuse("a quotation mark is not closed");
  return words;
}

void set_field(Host& host, const std::string& word) {
  const size_t equals = word.find('=');
  const std::string key = equals == std::string::npos ? "" : lower_case(word.substr(0, equals));
  const std::string value = word.substr(equals + 1);
  if (key == "address") {
    const bool is_bracketed = value.starts_with('[') && value.ends_with(']');
    host.address = is_bracketed ? value.substr(1, value.size() - 2) : value;
    if (host.address.empty() || !fault_in_domain(value).empty() || std::ranges::count(value, ':') == 1) {
      refuse(shell_quote(value) + " is not a host's name or address\nA port is written as port=N.");
    }
  } else if (key == "port") {
    host.port = parse_port(value).value_or(0);
    if (host.port == 0) refuse(shell_quote(value) + " is not a port from 1 to 65535");
  } else if (key == "domain") {
    if (const std::string fault = fault_in_domain(value); !fault.empty()) refuse(fault);
    host.domain = value;
  } else if (key != "slots" && key != "max_slots" && key != "max-slots") {
    refuse("cannot understand " + shell_quote(word.substr(0, 80)) +
           "\nA line is: NAME [address=HOST] [port=N] [domain=TEXT]");
  }
}

Host host_of(const std::vector<std::string>& words) {
  Host host{words[0]};
  const size_t colon = host.name.find(':');  // MPICH's NAME:RANKS.
  if (colon != std::string::npos && parse_port(host.name.substr(colon + 1))) host.name.resize(colon);
  if (const std::string fault = fault_in_node_name(host.name); !fault.empty()) refuse(fault);
  for (size_t i = 1; i < words.size(); ++i) set_field(host, words[i]);
  return host;
}

std::string quoted(const std::string& text) {
  std::string result = "\"";
  for (const char c : text) result.append(c == '"' ? 2 : 1, c);
  return result + '"';
}

}  // namespace

std::vector<Host> parse_host_file(std::string_view text, const std::string& path) {
  if (text.find('\0') != std::string_view::npos) {
    refuse(shell_quote(path) + " holds a zero byte\nA host file is text in UTF-8.");
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::vector<Host> hosts;
  std::map<std::string, size_t> places;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
    try {
      const std::vector<std::string> words = words_of(line);
      if (words.empty()) continue;
      Host host = host_of(words);
      // Batch systems repeat a node for each of its ranks.
      const auto [place, is_new] = places.emplace(host.name, hosts.size());
      if (is_new) {
        hosts.push_back(std::move(host));
      } else if (hosts[place->second] != host) {
        refuse("an earlier line says something else of " + host.name);
      }
    } catch (const Failure& failure) {
      refuse(shell_quote(path) + ", line " + std::to_string(number) + ": " + failure.what());
    }
  }
  if (hosts.empty()) refuse(shell_quote(path) + " names no node\nWrite one on each line.");
  return hosts;
}

std::vector<Host> read_host_file(const std::string& path) {
  const std::optional<std::string> text = read_file(path);
  if (!text) refuse("cannot read the host file " + shell_quote(path) + ": " + error_text(errno));
  return parse_host_file(*text, path);
}

std::string format_host_file(const std::vector<Host>& hosts) {
  std::string text;
  for (const Host& host : hosts) {
    text += host.name;
    if (!host.address.empty()) text += " address=" + quoted(host.address);
    if (host.port != 0) text += " port=" + std::to_string(host.port);
    if (!host.domain.empty()) text += " domain=" + quoted(host.domain);
    text += '\n';
  }
  return text;
}

}  // namespace headpond::services
