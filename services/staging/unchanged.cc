#include "services/staging/unchanged.h"

#include "services/base/system.h"
#include "services/staging/peers.h"
#include "services/staging/stripes.h"

namespace headpond::services {
namespace {

bool changed_since_copy(const struct stat& source, const struct stat& copy) {
  return in_nanoseconds(source.st_ctim) >= in_nanoseconds(copy.st_ctim);
}

bool is_still(const Place& source, const Store::Version& version) {
  Store::Version now;
  return source.store.version(source.directory, source.name, false, now) == 0 &&
         fingerprint(now) == fingerprint(version);
}

}  // namespace

bool is_unchanged(const TransferContext& context, const Place& source, const Store::Version& version,
                  const Place& destination, const std::string& destination_path, struct stat& found) {
  Store::Version copy;
  if (context.to.version(destination.directory, destination.name, false, copy) != 0) return false;
  found = copy.attributes;
  const struct stat& wanted = version.attributes;
  const bool same_time = in_nanoseconds(found.st_mtim) == in_nanoseconds(wanted.st_mtim);
  const bool same_second = found.st_mtim.tv_nsec == 0 && found.st_mtim.tv_sec == wanted.st_mtim.tv_sec;
  if (!S_ISREG(found.st_mode) || found.st_size != wanted.st_size || !(same_time || same_second)) return false;

  const auto is_afar = [&] {
    return context.stripes != nullptr && context.stripes->is_afar(source, version);
  };
  if (!context.verify && !version.was_mapped && !copy.was_mapped) {
    const Ledger::Finding known = context.ledger.find(destination_path, version);
    if (known == Ledger::Finding::kThis) return true;
    // Nodes that do the same work write files of one size at one time, and their clocks differ.
    const bool among_nodes = context.job != nullptr || !context.source_node.empty();
    if (known == Ledger::Finding::kNothing && same_time && !among_nodes &&
        !changed_since_copy(wanted, found) && !is_afar()) {
      return true;
    }
  }
  if (is_afar()) return false;
  if (const Opened file = context.verify ? destination.open_to_read() : Opened())
    context.to.drop_cache(*file);
  return have_same_contents(source, destination, context.tally.cancelled) && is_still(source, version);
}

Skip skip_if_unchanged(const Item& item, const Store::Version& version) {
  const TransferContext& context = item.context();
  const struct stat& wanted = version.attributes;
  const std::string path = item.destination_path();
  struct stat found {};
  if (item.directory->destination.is_new ||
      !is_unchanged(context, item.source(), version, item.destination(), path, found)) {
    return Skip::kNo;
  }
  const bool same_mode = found.st_mode == wanted.st_mode;
  if (!same_mode || context.ledger.find(path, version) != Ledger::Finding::kThis) {
    NameLock lock(item);
    if (!lock.acquire()) return Skip::kFailed;
    const Opened source = item.source().open_to_read();
    const Opened copy = item.destination().open_to_read();
    struct stat now {};
    if (!source || !copy || context.to.stat(*copy, "", now) != 0 || now.st_ino != found.st_ino)
      return Skip::kNo;
    if (!lock.is_from_peer(now, wanted)) {
      if (lock.claim(*copy, now) != 0) return Skip::kNo;
      const bool stale = !same_mode || changed_since_copy(wanted, found);
      if (stale && copy_metadata(context, *source, wanted, *copy) != 0) return Skip::kNo;
      context.ledger.note(path, version);
    }
    // Whoever wrote it may not have synced it, and the buffer may be about to go.
    if (item.directory->syncer.sync(*copy, item.directory->syncs_in_bulk) != 0) return Skip::kNo;
  }
  context.tally.done_bytes += wanted.st_size;
  item.deliver(version, false);
  return Skip::kYes;
}

}  // namespace headpond::services
