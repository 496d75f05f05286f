#include "services/spread/packer.h"

#include <fcntl.h>

#include <map>

#include "services/base/system.h"
#include "services/staging/scan.h"

namespace headpond::services {
namespace {

constexpr size_t kFullStepsBytes = 256 << 10;
constexpr size_t kMaxFactsBytes = 512 << 10;
constexpr unsigned kMaxRounds = 4;
constexpr Status kChanged = -1;  // Beside errno values.

class Packer {
 public:
  Packer(const TransferContext& context, const std::function<void(Packed)>& send)
      : context_(context), send_(send), full_bytes_(context.throttle.step_bytes(kMaxParcelBytes)) {}

  bool goes_on() const { return !context_.tally.cancelled; }

  void pack(const ResolvedRoute& route) {
    first_names_.clear();
    wire::Step top = step_for(route.is_tree() ? wire::Step::TREE : wire::Step::PLACE, route.destination);
    top.set_source(route.source);
    top.set_verify(context_.verify);
    if (route.is_tree()) {
      DirectoryPair::Side side;
      set_version({.attributes = route.attributes}, *top.mutable_facts());
      Status status = open_side(context_.from, route.source, false, side);
      if (status == 0) status = add_attributes(*side.handle, top);
      if (status != 0) return context_.fail(route.source, route.destination, status);
      ++context_.tally.directories;
    }
    add(std::move(top));
    scan(context_, route, [&](const ScannedItem& item) {
      const Status status = goes_on() ? pack(item) : 0;
      if (status == 0 || status == ECANCELED) return;
      const Route one = item.path.empty() ? Route(route)
                                          : Route{join_path(route.source, item.path),
                                                  join_path(route.destination, item.path)};
      if (status != kChanged) return context_.fail(one.source, one.destination, status);
      context_.fail(one.source, one.destination, "it changed while it was being copied, again and again");
    });
  }

  void flush() {
    if (steps_.steps().empty()) return;
    packed_.steps = steps_.SerializeAsString();
    steps_.Clear();
    steps_bytes_ = 0;
    if (goes_on()) send_(std::move(packed_));
    packed_ = {};
  }

 private:
  static wire::Step step_for(wire::Step::Kind kind, const std::string& path = "") {
    wire::Step step;
    step.set_kind(kind);
    step.set_path(path);
    return step;
  }

  void add(wire::Step step) {
    steps_bytes_ += step.ByteSizeLong() + 4;
    *steps_.add_steps() = std::move(step);
    if (steps_bytes_ >= kFullStepsBytes || packed_.data_bytes == full_bytes_) flush();
  }

  Status add_attributes(Store::Handle handle, wire::Step& step) const {
    const Status status = read_attributes(context_.from, handle, *step.mutable_facts());
    return status == 0 && step.ByteSizeLong() > kMaxFactsBytes ? E2BIG : status;
  }

  Status open(const Place& place, Opened& opened) const {
    const Result<Store::Handle> handle =
        place.store.open(place.directory, place.name, O_RDONLY | O_NONBLOCK, 0);
    if (handle) opened = Opened(place.store, *handle);
    return handle.error();
  }

  Status pack(const ScannedItem& item) {
    const struct stat& attributes = item.version.attributes;
    wire::Step step = step_for(wire::Step::SPECIAL, item.path);
    wire::Facts& facts = *step.mutable_facts();
    set_version(item.version, facts);
    if (S_ISDIR(attributes.st_mode)) {
      Opened directory;
      if (open(item.place, directory) != 0) return 0;  // The scan cannot enter it either, and says why.
      const Status status = add_attributes(*directory, step);
      if (status != 0) facts.clear_attributes();
      step.set_kind(wire::Step::DIRECTORY);
      add(std::move(step));
      context_.tally.directories += status == 0 ? 1 : 0;
      return status;
    }
    const std::pair key(attributes.st_dev, attributes.st_ino);
    if (const auto first = first_names_.find(key); first != first_names_.end()) {
      step.set_kind(wire::Step::LINK);
      facts.set_target(first->second);
      context_.tally.done_bytes += S_ISREG(attributes.st_mode) ? attributes.st_size : 0;
      add(std::move(step));
    } else if (S_ISREG(attributes.st_mode)) {
      Status status = kChanged;
      for (unsigned round = 0; round < kMaxRounds && status == kChanged; ++round) status = pack_file(item);
      if (status != 0) return status;
    } else {
      const Place& place = item.place;
      const Status status = S_ISLNK(attributes.st_mode)
                                ? place.store.read_link(place.directory, place.name, *facts.mutable_target())
                                : 0;
      if (status != 0) return status;
      add(std::move(step));
    }
    if (attributes.st_nlink > 1) first_names_.try_emplace(key, item.path);
    ++context_.tally.files;
    return 0;
  }

  Status pack_file(const ScannedItem& item) {
    Store& from = context_.from;
    Opened file;
    Store::Version version;
    if (const Status status = open(item.place, file)) return status;
    if (const Status status = from.version(*file, "", false, version)) return status;
    if (!S_ISREG(version.attributes.st_mode)) return kChanged;
    wait_for_clock_to_pass(version.attributes.st_mtim);
    wire::Step step = step_for(wire::Step::FILE, item.path);
    set_version(version, *step.mutable_facts());
    if (const Status status = add_attributes(*file, step)) return status;
    add(std::move(step));

    const uint64_t size = version.attributes.st_size;
    uint64_t done = 0;
    Status status = pack_data(*file, size, done);
    Store::Version now;
    if (status == 0) status = from.version(*file, "", false, now);
    if (status == ENODATA || (status == 0 && fingerprint(now) != fingerprint(version))) status = kChanged;
    if (status != 0) {
      context_.tally.done_bytes -= done;
      return status;
    }
    context_.tally.done_bytes += size - done;
    add(step_for(wire::Step::WHOLE));
    return 0;
  }

  Status pack_data(Store::Handle file, uint64_t size, uint64_t& done) {
    for (uint64_t offset = 0; offset < size;) {
      const Result<Store::Range> data =
          size <= fs::kBlockBytes ? Store::Range{0, size} : context_.from.find_data(file, offset);
      if (!data) return data.error() == ENXIO ? 0 : data.error();
      const uint64_t end = std::min(std::max(data->end, data->start + 1), size);
      for (offset = data->start; offset < end;) {
        const uint64_t length = std::min(end - offset, full_bytes_ - packed_.data_bytes);
        context_.throttle.wait(length, context_.tally.cancelled);
        if (!goes_on()) return ECANCELED;
        if (!packed_.data) packed_.data = std::make_unique_for_overwrite<char[]>(full_bytes_);
        const std::span<char> room(packed_.data.get() + packed_.data_bytes, length);
        if (const Status status = read_exactly(context_.from, file, room, offset)) return status;
        packed_.data_bytes += length;
        wire::Step step = step_for(wire::Step::DATA);
        step.set_offset(offset);
        step.set_length(length);
        add(std::move(step));
        offset += length;
        done += length;
        context_.tally.bytes += length;
        context_.tally.done_bytes += length;
      }
    }
    return 0;
  }

  const TransferContext& context_;
  const std::function<void(Packed)>& send_;
  const size_t full_bytes_;
  wire::Steps steps_;
  size_t steps_bytes_ = 0;
  Packed packed_;
  std::map<std::pair<dev_t, ino_t>, std::string> first_names_;  // Of the files that have several.
};

}  // namespace

void pack_routes(const TransferContext& context, const std::vector<Route>& routes,
                 const std::function<void(Packed)>& send) {
  Packer packer(context, send);
  for (const Route& route : routes) {
    if (!packer.goes_on()) return;
    if (const std::optional<ResolvedRoute> resolved = resolve_route(context, route)) packer.pack(*resolved);
  }
  packer.flush();
}

}  // namespace headpond::services
