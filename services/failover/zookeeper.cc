// The arbiter for a site that has ZooKeeper.
//
//   /headpond/VOLUME              A container, which goes when its children have. Holds the epoch, or
//   "ended". /headpond/VOLUME/primary-E    Ephemeral: the primary of epoch E is there.
//   /headpond/VOLUME/replica-S    Ephemeral: keeps the epoch for as long as session S has a replica.
//
// Each node has such an entry too, whose epoch stays 0.
#include "services/base/failure.h"
#include "services/failover/arbiter.h"

#ifndef HEADPOND_NO_ZOOKEEPER

#define THREADED
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <zookeeper/zookeeper.h>

#include <charconv>
#include <cstring>
#include <mutex>
#include <optional>

#include "services/base/descriptor.h"
#include "services/base/system.h"

namespace headpond::services {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kLibrary = "libzookeeper_mt.so.2";
constexpr const char* kRoot = "/headpond";
constexpr std::string_view kEnded = "ended";

template <typename Symbol>
Symbol* load(const char* name) {
  static void* const library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol != nullptr) return reinterpret_cast<Symbol*>(symbol);
  throw Failure(fmt::format(
      "cannot load {} from {}\nInstall ZooKeeper's C client, 3.5 or later, or leave --zookeeper out.", name,
      kLibrary));
}

#define HEADPOND_LOAD(symbol) load<decltype(symbol)>(#symbol)

struct Client {
  decltype(&zookeeper_init) init = HEADPOND_LOAD(zookeeper_init);
  decltype(&zookeeper_close) close = HEADPOND_LOAD(zookeeper_close);
  decltype(&zoo_set_debug_level) set_log_level = HEADPOND_LOAD(zoo_set_debug_level);
  decltype(&zoo_add_auth) add_auth = HEADPOND_LOAD(zoo_add_auth);
  decltype(&zoo_state) state = HEADPOND_LOAD(zoo_state);
  decltype(&zoo_client_id) client_id = HEADPOND_LOAD(zoo_client_id);
  decltype(&zoo_create2) create = HEADPOND_LOAD(zoo_create2);
  decltype(&zoo_delete) remove = HEADPOND_LOAD(zoo_delete);
  decltype(&zoo_exists) exists = HEADPOND_LOAD(zoo_exists);
  decltype(&zoo_get) get = HEADPOND_LOAD(zoo_get);
  decltype(&zoo_set) set = HEADPOND_LOAD(zoo_set);
  decltype(&zerror) describe = HEADPOND_LOAD(zerror);

  int connected = *HEADPOND_LOAD(ZOO_CONNECTED_STATE);
  int expired = *HEADPOND_LOAD(ZOO_EXPIRED_SESSION_STATE);
  int persistent = *HEADPOND_LOAD(ZOO_PERSISTENT);
  int ephemeral = *HEADPOND_LOAD(ZOO_EPHEMERAL);
  int container = *HEADPOND_LOAD(ZOO_CONTAINER);
  const ACL_vector* creator_only = HEADPOND_LOAD(ZOO_CREATOR_ALL_ACL);
  ACL anyone_adds = {*HEADPOND_LOAD(ZOO_PERM_CREATE) | *HEADPOND_LOAD(ZOO_PERM_READ),
                     *HEADPOND_LOAD(ZOO_ANYONE_ID_UNSAFE)};
};

class ZooKeeperArbiter final : public Arbiter {
 public:
  explicit ZooKeeperArbiter(ZooKeeperOptions options) : options_(std::move(options)) {
    client_.set_log_level(static_cast<ZooLogLevel>(0));  // Silent: it would log every attempt to connect.
    const std::string saved = read_file(options_.session_path).value_or("");
    if (saved.size() == sizeof session_) std::memcpy(&session_, saved.data(), sizeof session_);
    connect();
  }
  ~ZooKeeperArbiter() override { close(); }

  Standing hold(const std::string& volume, uint64_t epoch) override {
    const std::lock_guard lock(mutex_);
    const std::optional<Entry> entry = read(volume, epoch);
    if (!entry) return {.epoch = epoch};
    if (entry->ended || entry->epoch > epoch) return entry->standing(Presence::kAbsent);
    const bool shown = add(primary_path(volume, epoch), "", client_.ephemeral);
    return {shown ? Presence::kPresent : Presence::kUnknown, epoch};
  }

  void end(const std::string& volume, uint64_t epoch) override {
    const std::lock_guard lock(mutex_);
    const std::optional<Entry> entry = read(volume, epoch);
    if (entry && entry->epoch == epoch) write(volume, kEnded, entry->version);
  }

  Standing watch(const std::string& volume, uint64_t epoch) override {
    const std::lock_guard lock(mutex_);
    std::optional<Entry> entry = read(volume, epoch);
    if (!entry || !add(replica_path(volume), "", client_.ephemeral)) return {.epoch = epoch};
    Stat found{};
    const int result = client_.exists(handle_, primary_path(volume, entry->epoch).c_str(), 1, &found);
    if (result == ZOK) return entry->standing(Presence::kPresent);
    // When our own session has expired, so may everybody's, and they need time to come back.
    const bool is_absent = result == ZNONODE && Clock::now() > doubts_until_;
    return entry->standing(is_absent ? Presence::kAbsent : Presence::kUnknown);
  }

  void forget(const std::string& volume) override {
    const std::lock_guard lock(mutex_);
    if (is_connected()) client_.remove(handle_, replica_path(volume).c_str(), -1);
  }

  bool raise(const std::string& volume, uint64_t epoch) override {
    const std::lock_guard lock(mutex_);
    const std::optional<Entry> entry = read(volume, epoch);
    if (entry && (entry->ended || entry->epoch != epoch)) return false;
    if (entry) result_ = write(volume, std::to_string(epoch + 1), entry->version);
    if (result_ == ZOK || result_ == ZBADVERSION) return result_ == ZOK;
    throw Failure(fmt::format("cannot get an epoch from ZooKeeper at {}: {}\nTry again when it answers.",
                              options_.servers, client_.describe(result_)));
  }

  void close() override {
    const std::lock_guard lock(mutex_);
    if (handle_ != nullptr) client_.close(std::exchange(handle_, nullptr));
    closed_ = true;
  }

 private:
  struct Entry {
    uint64_t epoch = 0;
    bool ended = false;
    int version = 0;

    Standing standing(Presence presence) const { return {ended ? Presence::kEnded : presence, epoch}; }
  };

  static std::string volume_path(const std::string& volume) { return fmt::format("{}/{}", kRoot, volume); }
  static std::string primary_path(const std::string& volume, uint64_t epoch) {
    return fmt::format("{}/primary-{}", volume_path(volume), epoch);
  }
  std::string replica_path(const std::string& volume) const {
    return fmt::format("{}/replica-{:x}", volume_path(volume), static_cast<uint64_t>(session_.client_id));
  }

  // Fails only while no server's name resolves, and is then tried again at the next call.
  void connect() {
    const auto changed = [](zhandle_t*, int, int, const char*, void* self) {
      static_cast<ZooKeeperArbiter*>(self)->options_.on_change();
    };
    handle_ = client_.init(options_.servers.c_str(), changed, static_cast<int>(options_.timeout.count()),
                           &session_, this, 0);
    if (handle_ == nullptr) return;
    const std::string login = "headpond:" + options_.password;
    client_.add_auth(handle_, "digest", login.data(), static_cast<int>(login.size()), nullptr, nullptr);
  }

  bool is_connected() {
    if (handle_ != nullptr && client_.state(handle_) == client_.expired) {
      client_.close(std::exchange(handle_, nullptr));
      session_ = {};
      has_expired_ = true;
    }
    if (handle_ == nullptr && !closed_) connect();
    result_ = ZCONNECTIONLOSS;
    if (handle_ == nullptr || client_.state(handle_) != client_.connected) return false;
    if (std::exchange(has_expired_, false)) doubts_until_ = Clock::now() + options_.timeout;
    if (session_.client_id == client_.client_id(handle_)->client_id) return true;
    // Written down before it owns any node, so that a daemon's death never takes one away.
    session_ = *client_.client_id(handle_);
    const Descriptor file(open(options_.session_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    std::ignore = ::write(file.get(), &session_, sizeof session_);
    return true;
  }

  bool add(const std::string& path, std::string_view text, int mode, const ACL_vector* access = nullptr) {
    Stat made{};
    result_ = client_.create(handle_, path.c_str(), text.data(), static_cast<int>(text.size()),
                             access != nullptr ? access : client_.creator_only, mode, nullptr, 0, &made);
    return result_ == ZOK || result_ == ZNODEEXISTS;
  }

  int write(const std::string& volume, std::string_view text, int version) const {
    return client_.set(handle_, volume_path(volume).c_str(), text.data(), static_cast<int>(text.size()),
                       version);
  }

  // Makes the entry if there is none, and watches it.
  std::optional<Entry> read(const std::string& volume, uint64_t epoch) {
    if (!is_connected()) return std::nullopt;
    const std::string path = volume_path(volume);
    char text[32];
    int length = sizeof text;
    Stat found{};
    result_ = client_.get(handle_, path.c_str(), 1, text, &length, &found);
    if (result_ == ZNONODE) {
      const ACL_vector shared{1, &client_.anyone_adds};
      add(kRoot, "", client_.persistent, &shared);  // A site may have made it, and allow no more.
      if (!add(path, std::to_string(epoch), client_.container)) return std::nullopt;
      length = sizeof text;
      result_ = client_.get(handle_, path.c_str(), 1, text, &length, &found);
    }
    if (result_ != ZOK) return std::nullopt;
    const std::string_view stored(text, std::max(length, 0));
    Entry entry{.ended = stored == kEnded, .version = found.version};
    std::from_chars(stored.begin(), stored.end(), entry.epoch);
    entry.epoch = std::max(entry.epoch, epoch);
    return entry;
  }

  const ZooKeeperOptions options_;
  Client client_;

  std::mutex mutex_;
  zhandle_t* handle_ = nullptr;
  clientid_t session_{};
  int result_ = ZOK;  // Of the last call.
  bool has_expired_ = false;
  bool closed_ = false;
  Clock::time_point doubts_until_;
};

}  // namespace

std::unique_ptr<Arbiter> make_zookeeper_arbiter(ZooKeeperOptions options) {
  return std::make_unique<ZooKeeperArbiter>(std::move(options));
}

}  // namespace headpond::services

#else

namespace headpond::services {

std::unique_ptr<Arbiter> make_zookeeper_arbiter(ZooKeeperOptions) {
  throw Failure(
      "this build has no ZooKeeper client\nInstall its headers and build again, or leave --zookeeper out.");
}

}  // namespace headpond::services

#endif
