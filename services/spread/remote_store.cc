#include "services/spread/remote_store.h"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <unordered_map>

#include "services/base/failure.h"
#include "services/spread/exporter.h"
#include "services/spread/paths.h"
#include "services/staging/item.h"

namespace headpond::services {
namespace {

// Copiers lag behind the walk by at most their queue, and what they miss they ask for.
constexpr size_t kKeptEntries = 256;

// An item as it was when it was listed.
struct Sighting {
  wire::Entry entry;
  std::atomic<bool> is_stale = false;
};
using Seen = std::shared_ptr<Sighting>;

// What a handle stands for.
struct OpenItem {
  std::string path;
  Seen seen;

  std::mutex mutex;                    // For the rest.
  std::optional<wire::Facts> changed;  // What a file was found to have become.
  std::vector<Store::Range> data;      // All its runs from `data_from` to the last of these.
  uint64_t data_from = 0;
  std::unordered_map<std::string, Seen> listed;
  std::deque<std::string> listed_order;
  uint64_t position = 0;
  bool is_listed = false;
};

OpenItem& item_of(Store::Handle handle) { return *std::bit_cast<OpenItem*>(handle); }

Seen keep(wire::Entry& entry) {
  auto seen = std::make_shared<Sighting>();
  seen->entry = std::move(entry);
  return seen;
}

class RemoteStore final : public EmptyStore {
 public:
  RemoteStore(const std::string& node, AskNode ask) : device_(checksum(node)), ask_(std::move(ask)) {}

  Status resolve(std::string& path) override {
    const wire::Answer answer = ask(query_for(wire::Query::RESOLVE, path));
    if (answer.error() != 0) return answer.error();
    if (!is_buffer_path(answer.path())) return EPROTO;
    path = answer.path();
    return 0;
  }

  Result<Handle> open_path(const std::string& path, bool /*make*/) override {
    return open_seen(path, look(path), O_DIRECTORY);
  }
  Result<Handle> open(Handle directory, const std::string& name, int flags, mode_t /*mode*/) override {
    return open_seen(join_path(item_of(directory).path, name), find(directory, name), flags);
  }
  Status close(Handle handle) override {
    delete &item_of(handle);
    return 0;
  }

  Status stat(Handle handle, const std::string& name, struct stat& result) override {
    Version found;
    const Status status = version(handle, name, false, found);
    result = found.attributes;
    return status;
  }
  // Every read tells how the file stood after it, so asking whether it has changed needs no message.
  Status version(Handle handle, const std::string& name, bool /*find_writer*/, Version& result) override {
    OpenItem& item = item_of(handle);
    const Seen seen = name.empty() ? item.seen : find(handle, name);
    const std::lock_guard lock(item.mutex);
    result = version_in(name.empty() && item.changed ? *item.changed : seen->entry.facts());
    result.attributes.st_dev = device_;  // Nodes that do the same work make files that look the same.
    return seen->entry.error();
  }
  Status get_attributes(Handle handle, std::vector<Attribute>& attributes) override {
    attributes = attributes_in(item_of(handle).seen->entry.facts());
    return 0;
  }
  Status read_link(Handle directory, const std::string& name, std::string& target) override {
    const Seen seen = find(directory, name);
    target = seen->entry.facts().target();
    if (seen->entry.error() != 0) return seen->entry.error();
    return target.find('\0') == std::string::npos ? 0 : EPROTO;
  }

  Status list(Handle directory, std::vector<Entry>& entries) override {
    OpenItem& item = item_of(directory);
    entries.clear();
    if (item.is_listed) return 0;
    wire::Answer answer = ask(query_for(wire::Query::LIST, item.path, item.position));
    if (answer.error() != 0) return answer.error();
    const std::lock_guard lock(item.mutex);
    for (; item.listed_order.size() > kKeptEntries; item.listed_order.pop_front())
      item.listed.erase(item.listed_order.front());
    for (wire::Entry& entry : *answer.mutable_entries()) {
      if (!is_name(entry.name())) return EPROTO;
      const std::string& name = item.listed_order.emplace_back(entry.name());
      entries.push_back({name, static_cast<uint8_t>(IFTODT(entry.facts().mode()))});
      item.listed[name] = keep(entry);
    }
    item.position = answer.next();
    item.is_listed = answer.next() == 0;
    return 0;
  }

  Result<Range> find_data(Handle file, uint64_t offset) override {
    OpenItem& item = item_of(file);
    if (const wire::Entry& entry = item.seen->entry; entry.has_no_holes()) {
      const uint64_t size = version_in(entry.facts()).attributes.st_size;
      if (offset >= size) return fs::Error{ENXIO};
      return Range{offset, size};
    }
    std::unique_lock lock(item.mutex);
    if (item.data.empty() || offset < item.data_from || offset >= item.data.back().end) {
      lock.unlock();
      const wire::Answer answer = ask_about(item, query_for(wire::Query::FIND_DATA, item.path, offset));
      if (answer.error() != 0) return fs::Error{answer.error()};
      lock.lock();
      item.data.clear();
      item.data_from = offset;
      for (int i = 0; i + 1 < answer.bounds_size(); i += 2)
        item.data.push_back({answer.bounds(i), answer.bounds(i + 1)});
    }
    const auto run = std::ranges::upper_bound(item.data, offset, {}, &Range::end);
    if (run == item.data.end()) return fs::Error{ENXIO};
    return Range{std::max(run->start, offset), run->end};
  }

  Result<size_t> read(Handle file, std::span<char> buffer, uint64_t offset) override {
    OpenItem& item = item_of(file);
    if (const wire::Entry& entry = item.seen->entry; entry.has_contents()) {
      return offset < entry.contents().size() ? entry.contents().copy(buffer.data(), buffer.size(), offset)
                                              : 0;
    }
    buffer = buffer.first(std::min(buffer.size(), kMaxReadBytes));
    wire::Query query = query_for(wire::Query::READ, item.path, offset);
    query.set_length(buffer.size());
    query.set_wants_checksum(true);
    const wire::Answer answer = ask_about(item, query, {&buffer, 1});
    if (answer.error() != 0) return fs::Error{answer.error()};
    if (answer.checksum() != checksum(buffer)) return fs::Error{EBADMSG};
    return buffer.size();
  }

  bool fills_memory() const override { return true; }
  Status fill(Handle file, Memory memory, uint64_t offset) override {
    OpenItem& item = item_of(file);
    wire::Query query = query_for(wire::Query::READ, item.path, offset);
    for (const std::span<char> run : memory) query.set_length(query.length() + run.size());
    return ask_about(item, query, memory).error();
  }

  std::string explain(Status status) override {
    if (status == EBADMSG) return "what arrived has another checksum than what was sent";
    const std::lock_guard lock(mutex_);
    return status == EHOSTUNREACH ? silence_ : "";
  }

 private:
  static wire::Query query_for(wire::Query::Kind kind, const std::string& path, uint64_t offset = 0) {
    wire::Query query;
    query.set_kind(kind);
    query.set_path(path);
    query.set_offset(offset);
    return query;
  }

  wire::Answer ask(const wire::Query& query, Memory memory = {}) {
    wire::Answer answer;
    try {
      if (explain(EHOSTUNREACH).empty()) {
        answer = ask_(query, memory);
        if (answer.error() < 0) answer.set_error(EPROTO);
        return answer;
      }
    } catch (const Failure& failure) {
      const std::lock_guard lock(mutex_);
      silence_ = failure.what();
    }
    answer.set_error(EHOSTUNREACH);
    return answer;
  }

  wire::Answer ask_about(OpenItem& file, const wire::Query& query, Memory memory = {}) {
    wire::Answer answer = ask(query, memory);
    const Version before = version_in(file.seen->entry.facts());
    const Version after = version_in(answer.facts());
    if (answer.has_facts() &&
        (fingerprint(before) != fingerprint(after) || before.was_mapped != after.was_mapped)) {
      const std::lock_guard lock(file.mutex);
      file.changed = answer.facts();
      file.seen->is_stale = true;
    }
    return answer;
  }

  Seen look(const std::string& path) {
    wire::Answer answer = ask(query_for(wire::Query::LOOK, path));
    if (answer.entries().empty()) answer.add_entries()->set_error(EPROTO);
    if (answer.error() != 0) answer.mutable_entries(0)->set_error(answer.error());
    return keep(*answer.mutable_entries(0));
  }

  Seen find(Handle directory, const std::string& name) {
    OpenItem& item = item_of(directory);
    std::unique_lock lock(item.mutex);
    const auto found = item.listed.find(name);
    if (found != item.listed.end() && !found->second->is_stale) return found->second;
    lock.unlock();
    Seen seen = look(join_path(item.path, name));
    lock.lock();
    if (item.listed.insert_or_assign(name, seen).second) item.listed_order.push_back(name);
    return seen;
  }

  static Result<Handle> open_seen(std::string path, Seen seen, int flags) {
    if (seen->entry.error() != 0) return fs::Error{seen->entry.error()};
    const mode_t type = seen->entry.facts().mode() & S_IFMT;
    if ((flags & O_DIRECTORY) != 0 && type != S_IFDIR) return fs::Error{ENOTDIR};
    if (type != S_IFDIR && type != S_IFREG) return fs::Error{ENXIO};
    return std::bit_cast<Handle>(new OpenItem{.path = std::move(path), .seen = std::move(seen)});
  }

  const dev_t device_;
  const AskNode ask_;
  std::mutex mutex_;
  std::string silence_;  // Why the node is taken to be gone.
};

}  // namespace

std::unique_ptr<Store> make_remote_store(const std::string& node, AskNode ask) {
  return std::make_unique<RemoteStore>(node, std::move(ask));
}

}  // namespace headpond::services
