#include "services/persistent/placing.h"

#include <fmt/core.h>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/mount_point.h"
#include "services/command/control.h"
#include "services/persistent/own_store.h"
#include "services/persistent/serving.h"
#include "services/persistent/terms.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxBufferNameLength = 64;

[[noreturn]] void needs_fuse(const std::string& name, int exit_status) {
  throw Failure(fmt::format("without FUSE the persistent buffer {0} cannot lie beside another buffer\n"
                            "Use it alone: --persistent {0}, with no --size and no --pool.",
                            name),
                exit_status);
}

// Whatever has to be said of earlier writers is said here, where the user hears it.
void find_in_own_store(PersistentUse& use, const std::string& chosen) {
  use.store = own_store_directory(chosen);
  PersistentStore store = own_store(use.store);
  use.pool = store.pool_of(use.name);
  end_abandoned_holders(use.store, use.name, use.read_only);
  if (const std::string news = store.collect(); !news.empty()) tell_user(news);
  if (const std::string news = store.settle(use.name); !news.empty()) tell_user(news);
  store.get(use.name);
}

void place_beside(PersistentUse& use, const Home& home, const std::string& scratch_mount) {
  use.buffer = home.name() + "." + use.name;
  if (use.buffer.size() > kMaxBufferNameLength) {
    const std::string ending = "-" + digest(use.buffer, 4);
    use.buffer = use.buffer.substr(0, kMaxBufferNameLength - ending.size()) + ending;
  }
  if (use.mount.empty()) {
    const bool has_room = access(parent_path(scratch_mount).c_str(), W_OK | X_OK) == 0;
    use.mount = has_room ? scratch_mount + "." + use.name : default_mount_path(use.buffer);
  }
}

Home home_of(const PersistentUse& use, const Home& scratch) {
  return Home(parent_path(scratch.path()) + "/" + use.buffer);
}

// Another buffer may have come to bear the name.
bool serves(const Home& home, const PersistentUse& use) {
  const std::optional<Record> record = home.read_record();
  return record && record->persistent.buffer == use.buffer && record->persistent.name == use.name;
}

// Its starter was killed before a keeper had opened the pool. Requires the gate.
bool clear_if_never_opened(const Home& home) {
  const Descriptor service = home.try_lock_service();
  if (!service || access(home.state_path().c_str(), F_OK) == 0) return false;
  home.remove();
  return true;
}

void start_one(const PersistentUse& use, const Home& home, const Record& scratch) {
  Control control(home);
  const Descriptor gate = home.lock_gate(true);
  if (serves(home, use)) return control.revive_if_dead();
  if (home.read_record()) {
    throw Failure(
        fmt::format("the buffer {0} exists already, and {1} needs its name\nFirst run: headpond stop {0}",
                    use.buffer, use.name));
  }
  Record record{.pool = use.pool,
                .force_flush = scratch.force_flush,
                .mount = use.mount,
                .gate = scratch.gate,
                .bandwidth = scratch.bandwidth,
                .job = scratch.job,
                .started_ns = file_clock_ns(),
                .ends_with_users = false,
                .persistent = use};
  try {
    record.mount_mode = inspect_mount_point(use.mount, use.buffer);
    control.start(record);
  } catch (const Failure&) {
    home.remove();
    throw;
  }
  const std::optional<BufferStatus> status = control.status(true);
  // A daemon that gives only its record names no state.
  if (!status || !status->state.empty())
    throw Failure(fmt::format("the daemon of the persistent buffer {} died as it started", use.name));
  if (!status->record.fuse) needs_fuse(use.name, kExitFailure);
}

}  // namespace

void plan_persistent(Record& record, const Home& home, const Settings& settings) {
  std::vector<PersistentUse> uses = settings.persistent;
  if (uses.empty()) return;
  if (settings.replication.replicas > 0) {
    throw Failure("persistent buffers cannot be used with replicas\nLeave out --replicas or --persistent.",
                  kExitUsage);
  }
  const bool is_alone = uses.size() == 1 && !settings.size_bytes && settings.pool.empty();
  if (is_alone && !settings.stage_in.empty()) require_writable(uses[0]);
  if (!is_alone && settings.no_fuse) needs_fuse(uses[0].name, kExitUsage);
  for (PersistentUse& use : uses) {
    if (use.pool.empty()) find_in_own_store(use, settings.store);
    if (!is_alone) place_beside(use, home, record.mount);
  }
  if (is_alone) {
    record.pool = uses[0].pool;
    record.persistent = uses[0];
  } else {
    record.beside = uses;
  }
}

void start_beside(const Home& home, const Record& record) {
  for (const PersistentUse& use : record.beside) start_one(use, home_of(use, home), record);
}

void revive_beside(const Home& home, const Record& record) {
  for (const PersistentUse& use : record.beside) {
    Control control(home_of(use, home));
    if (control.home().connect()) continue;
    const Descriptor gate = control.home().lock_gate(false);
    if (gate && serves(control.home(), use)) control.revive_if_dead();
  }
}

std::string stop_beside(const Home& home, const Record& record) {
  std::string errors;
  for (const PersistentUse& use : record.beside) {
    Control control(home_of(use, home));
    Reply reply;
    try {
      const Descriptor gate = control.home().lock_gate(false);
      if (!gate || !serves(control.home(), use) || clear_if_never_opened(control.home())) continue;
      reply = control.stop(false);
    } catch (const Failure& failure) {
      reply = {.exit_status = failure.exit_status(), .message = failure.what()};
    }
    if (reply.exit_status != 0) errors += (errors.empty() ? "" : "\n") + reply.message;
  }
  return errors;
}

void add_persistent_variables(const Record& record, Variables& variables) {
  const auto add = [&](const std::string& name, const std::string& path) {
    variables["HEADPOND_PERSISTENT_" + variable_suffix(name)] = path;
  };
  if (!record.persistent.name.empty()) add(record.persistent.name, record.mount);
  for (const PersistentUse& use : record.beside) add(use.name, use.mount);
}

}  // namespace headpond::services
