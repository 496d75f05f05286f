#include "services/site/notes.h"

#include <sys/stat.h>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/commands.h"

namespace headpond::services {
namespace {

constexpr int kMaxAttempts = 5;

// The encoded request, and on the lines after it the job's working directory.
std::pair<std::string, std::string> read_request_file(const Slot& slot) {
  const std::optional<std::string> text = read_file(slot.request_path());
  if (!text) fail_with_errno("cannot read " + shell_quote(slot.request_path()));
  const size_t end = text->find('\n');
  return {text->substr(0, end), text->substr(end + 1)};
}

}  // namespace

std::optional<std::string> Notes::read(const char* name) const {
  const std::string path = directory_ + "/" + name;
  std::optional<std::string> text = read_file(path);
  // To take a plan that cannot be read for no plan would lose the data.
  if (!text && errno != ENOENT) fail_with_errno("cannot read " + shell_quote(path));
  return text;
}

void Notes::write(const char* name, std::string_view text) const {
  write_file(directory_ + "/" + name, text, 0600);
}

void Notes::remove(const char* name) const { unlink((directory_ + "/" + name).c_str()); }

std::optional<std::vector<Route>> Notes::read_routes(const char* name) const {
  const std::optional<std::string> bytes = read(name);
  if (!bytes) return std::nullopt;
  return decode<Request>(*bytes).stage_out;
}

void Notes::write_routes(const char* name, const std::vector<Route>& routes) const {
  write(name, encode(Request{.stage_out = routes}));
}

JobRequest request_of(const Slot& slot) { return decode_request(read_request_file(slot).first); }

std::string working_directory_of(const Slot& slot) { return read_request_file(slot).second; }

std::string job_id_of(const Slot& slot) { return slot.name + "-" + request_of(slot).stamp; }

std::string spill_path_of(const Slot& slot) {
  const std::string typed = request_of(slot).spill;
  if (typed.empty()) return "";
  const std::string directory = expand(typed, {{'j', std::to_string(slot.job)},
                                               {'N', slot.node},
                                               {'n', std::to_string(slot.node_index)},
                                               {'u', slot.user}});
  return (directory.starts_with('/') ? "" : working_directory_of(slot) + "/") + directory + "/headpond-" +
         job_id_of(slot) + "-" + slot.node + ".spill";
}

Home home_of(const Slot& slot) { return Home(canonical_path(slot.runtime_path()) + "/" + slot.name); }

Settings settings_for(const Slot& slot, bool in_group) {
  GivenSettings given;
  const auto give = [&](const char* setting, const std::string& value) {
    if (!value.empty()) given[setting] = {{value}, setting};
  };
  give("pool", slot.pool_path());
  give("size", std::to_string(slot.size_bytes));
  if (slot.node_count > 1) give("job", job_id_of(slot));
  if (in_group && slot.has_group()) {
    give("group", slot.hosts_path());
    give("secret-file", slot.secret_path());
    give("node", slot.node);
    give("transport", slot.transport);
    give("listen", slot.ports.empty() ? "" : ":" + slot.ports);
  }
  if (in_group && slot.replicas > 0) {
    give("replicas", std::to_string(slot.replicas));
    give("replication", request_of(slot).optimistic ? "optimistic" : "pessimistic");
    give("warm-replica", slot.warm_directory);
  }
  if (in_group && slot.has_group() && (slot.replicas > 0 || request_of(slot).shared)) {
    give("zookeeper", slot.zookeeper);
    give("zookeeper-timeout", slot.zookeeper.empty() ? "" : slot.zookeeper_timeout);
  }
  Settings settings = interpret(given);
  settings.shared = request_of(slot).shared;
  if (const std::string path = spill_path_of(slot); in_group && !path.empty()) {  // Later, the pool knows it.
    settings.spill = parent_path(path);
    settings.spill_file = base_name(path);
  }
  if (in_group)
    settings.monitor = {.metrics = slot.metrics, .optional = true, .summary = request_of(slot).summary};
  settings.failover.directory = slot.notes_path();
  return settings;
}

void start_daemon(const Slot& slot, const std::string& name, const std::string& mount, Settings settings) {
  settings.no_fuse = mount.empty();
  settings.mount = mount.empty() ? Home::named(name).path() + ".mount" : mount;
  umask(request_of(slot).umask & (S_IRWXG | S_IRWXO));
  start_buffer(name, settings, Format::kText);
}

Reply insist(Control& control, const Request& request) {
  for (int attempt = 0; attempt < kMaxAttempts && control.home().read_record(); ++attempt) {
    if (std::optional<Reply> reply = control.ask(request)) return *reply;
    if (const Descriptor gate = control.home().lock_gate(false)) control.revive_if_dead();
  }
  throw Failure("the buffer has been stopped, or its daemon keeps dying", kExitStaging);
}

}  // namespace headpond::services
