// A group that meets in a directory:
//
//   secret       made by the first to come
//   terms        likewise: whether the members have a shared tree
//   nodes/NAME   where that daemon is; it moves to left/ at the end
//   compiler     the one node that watches nodes/, so that each entry is read once and not by all
//   roster       a host file, which that node writes when all have come
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <sstream>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/group/files.h"
#include "services/group/host_file.h"
#include "services/group/places.h"
#include "services/group/rendezvous.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxEntryBytes = 4096;
constexpr int kMaxAttempts = 5;
constexpr size_t kNamesShown = 8;

struct Entry {
  Peer peer;
  uint32_t share = 0;  // 0 for a guest.
  std::string domain;
};

class Directory final : public Rendezvous {
 public:
  explicit Directory(GroupPlan plan) : plan_(std::move(plan)) {}

  // While nodes/ holds anything, nobody clears the directory away. So that comes before the secret is read.
  void prepare(TransportOptions& options) override {
    for (int attempt = 1;; ++attempt) {
      try {
        make_directories();
        write_private_file(hold_path(), "");
        break;
      } catch (const Failure&) {
        if (attempt == kMaxAttempts) throw;
      }
    }
    is_holding_ = true;
    if (!plan_.guest) agree_on_terms();
    if (!options.secret.empty()) return;
    if (access(path("secret").c_str(), F_OK) != 0) write_private_file(path("secret"), draw_secret(), false);
    options.secret = read_secret(path("secret"));
  }

  ~Directory() override {
    if (is_holding_ && unlink(hold_path().c_str()) == 0) clear_if_empty();
  }

  void announce(const Transport& transport) override {
    self_ = transport.self();
    std::ostringstream text;
    text << self_.address << '\n'
         << self_.started_ns << ' ' << (plan_.guest ? 0 : plan_.share) << '\n'
         << plan_.domain;
    write_private_file(path("nodes/" + plan_.node), text.str());
    unlink(path("left/" + plan_.node).c_str());
    unlink(hold_path().c_str());
    is_holding_ = false;
  }

  std::vector<Member> roster() override {
    if (access(path("roster").c_str(), F_OK) != 0 && !(is_compiler() && compile())) return {};
    std::vector<Member> members;
    for (Host& host : read_host_file(path("roster")))
      members.push_back({std::move(host.name), std::move(host.domain)});
    return members;
  }

  bool sees_arrivals() const override { return true; }

  std::string describe_wait() const override {
    const std::vector<std::string> names = names_in("nodes");
    std::string shown;
    for (size_t i = 0; i < std::min(names.size(), kNamesShown); ++i) shown += " " + names[i];
    return "These have come to " + shell_quote(plan_.directory) + ":" + shown +
           (names.size() > kNamesShown ? " and " + std::to_string(names.size() - kNamesShown) + " more"
                                       : "") +
           "\nEach node needs a name of its own, and --group a directory that all of them share";
  }

  std::vector<Peer> locate(const std::string& node) const override {
    const std::optional<Entry> entry = read_entry("nodes", node);
    return entry ? std::vector{entry->peer} : std::vector<Peer>();
  }

  bool has_left(const std::string& node) const override {
    return access(path("left/" + node).c_str(), F_OK) == 0;
  }

  void leave(const std::vector<std::string>& lost) override {
    const std::optional<Entry> own = read_entry("nodes", plan_.node);
    if (!own || own->peer.started_ns != self_.started_ns) return;  // Another has taken the name.
    if (read_file(path("compiler")) == plan_.node) unlink(path("compiler").c_str());
    for (const std::string& node : lost) retire(node);
    retire(plan_.node);
    clear_if_empty();
  }

 private:
  std::string path(const std::string& name) const { return plan_.directory + "/" + name; }
  std::string hold_path() const { return path("nodes/." + plan_.node); }

  void agree_on_terms() const {
    const std::string own = plan_.is_shared ? "shared\n" : "private\n";
    if (access(path("terms").c_str(), F_OK) != 0) write_private_file(path("terms"), own, false);
    if (read_file(path("terms")).value_or(own) == own) return;
    throw OtherTerms(std::string("the group's first node was started ") +
                         (plan_.is_shared ? "without --shared, and this one with it"
                                          : "with --shared, and this one without it") +
                         "\nGive --shared to all or none. If those are another job's, use a new --job.",
                     kExitUsage);
  }

  void make_directories() const {
    std::error_code ignored;
    std::filesystem::create_directories(parent_path(plan_.directory), ignored);
    if (mkdir(plan_.directory.c_str(), 0700) != 0 && errno != EEXIST) {
      fail_with_errno("cannot make " + shell_quote(plan_.directory));
    }
    struct stat found {};
    if (lstat(plan_.directory.c_str(), &found) != 0 || !S_ISDIR(found.st_mode) || found.st_uid != geteuid() ||
        (found.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
      throw Failure(shell_quote(plan_.directory) +
                    " is not this user's alone\nGive --group another directory.");
    }
    for (const char* name : {"nodes", "left"}) mkdir(path(name).c_str(), 0700);
  }

  std::vector<std::string> names_in(const std::string& folder) const {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator at(path(folder), error), end; at != end; at.increment(error)) {
      if (std::string name = at->path().filename(); name[0] != '.') names.push_back(std::move(name));
    }
    return names;
  }

  std::optional<Entry> read_entry(const std::string& folder, const std::string& node) const {
    if (!fault_in_node_name(node).empty()) return std::nullopt;
    std::istringstream text(read_file(path(folder + "/" + node), kMaxEntryBytes).value_or(""));
    Entry entry{{node}};
    if (!(std::getline(text, entry.peer.address) >> entry.peer.started_ns >> entry.share))
      return std::nullopt;
    std::getline(text.ignore(), entry.domain);
    return entry;
  }

  bool is_compiler() const {
    if (plan_.guest || plan_.total == 0) return false;
    if (access(path("compiler").c_str(), F_OK) != 0) write_private_file(path("compiler"), plan_.node, false);
    return read_file(path("compiler")) == plan_.node;
  }

  // Returns whether all have come. Of too many, the first count.
  bool compile() {
    for (const char* folder : {"nodes", "left"}) {
      for (const std::string& node : names_in(folder)) {
        if (seen_.contains(node)) continue;
        if (std::optional<Entry> entry = read_entry(folder, node)) seen_[node] = std::move(*entry);
      }
    }
    std::multimap<int64_t, const Entry*> by_time;
    for (const auto& [node, entry] : seen_) by_time.emplace(entry.peer.started_ns, &entry);
    std::vector<Host> hosts;
    uint64_t shares = 0;
    for (const auto& [time, entry] : by_time) {
      if (entry->share == 0 || shares >= plan_.total) continue;
      shares += entry->share;
      hosts.push_back({.name = entry->peer.name, .domain = entry->domain});
    }
    if (shares < plan_.total) return false;
    std::ranges::sort(
        hosts, [](const Host& a, const Host& b) { return strverscmp(a.name.c_str(), b.name.c_str()) < 0; });
    write_private_file(path("roster"), format_host_file(hosts), false);
    return true;
  }

  void retire(const std::string& node) const {
    rename(path("nodes/" + node).c_str(), path("left/" + node).c_str());
  }

  void clear_if_empty() const {
    if (rmdir(path("nodes").c_str()) != 0) return;
    const std::string ended = plan_.directory + ".ended-" + digest(plan_.node + std::to_string(getpid()), 4);
    std::error_code ignored;
    if (rename(plan_.directory.c_str(), ended.c_str()) == 0) std::filesystem::remove_all(ended, ignored);
  }

  const GroupPlan plan_;
  Peer self_;
  bool is_holding_ = false;
  std::map<std::string, Entry> seen_;
};

}  // namespace

std::unique_ptr<Rendezvous> meet_in_directory(const GroupPlan& plan) {
  return std::make_unique<Directory>(plan);
}

}  // namespace headpond::services
