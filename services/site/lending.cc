#include "services/site/lending.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/grant/grant.h"
#include "services/persistent/terms.h"
#include "services/site/commits.h"
#include "services/site/custody.h"
#include "services/site/kept.h"
#include "services/site/placement.h"
#include "services/site/registry.h"
#include "services/site/scheduler.h"

namespace headpond::services {
namespace {

constexpr uint64_t kTellDeadlineSeconds = 20;

// Has the node's name, which a collection is not always given.
std::string node_file(const SitePool& pool) { return fmt::format("{}/{}/.node", pool.path, kStoreName); }

// Null if no pool has it.
std::unique_ptr<Custody> custody_of(const Site& site, const std::string& name) {
  for (const SitePool& pool : site.pools) {
    auto custody = std::make_unique<Custody>(site, pool);
    if (is_roots_directory(pool.path) && is_roots_directory(custody->directory()) &&
        custody->store().find(name))
      return custody;
  }
  return nullptr;
}

void publish_stores(const Site& site, const std::string& node) {
  std::vector<Listing> listings;
  for (const SitePool& pool : site.pools) {
    for (const Entry& entry : Custody(site, pool).entries()) {
      listings.push_back({entry.name, pool.name, entry.size_bytes, entry.owner, entry.group, entry.expires,
                          name_of(entry.state)});
    }
  }
  publish(site.slurm_bin, node, listings);
}

void log_news(const std::string& news) {
  if (!news.empty()) tell_user(news);
}

void create(const Site& site, const Claim& claim, const std::string& node_list, Slot& slot) {
  const Occupant tenant = tenant_of(slot);
  const gid_t group = claim.group.value_or(slot.gid);
  require_right(claim, tenant.uid, group, tenant.uid, tenant.groups);
  if (const std::unique_ptr<Custody> custody = custody_of(site, claim.name)) {
    const Entry entry = custody->store().get(claim.name);
    // As when the job is requeued, or is one of an array.
    if (entry.owner == tenant.uid && entry.group == group && entry.size_bytes == claim.bytes) return;
    throw Failure(fmt::format("{} has a persistent buffer named {} already\nUse another name.",
                              user_name(entry.owner), claim.name));
  }
  verifier_account(site);
  require_unused_name(slot, node_list, claim.name);
  const SitePool& pool = site.pool(claim.pool);
  require_room(site, pool, claim.bytes, slot);
  Custody custody(site, pool);
  ensure_roots_directory(pool.path);
  ensure_roots_directory(custody.directory());
  write_file(node_file(pool), slot.node, 0644);
  custody.store().create({claim.name, tenant.uid, group, claim.bytes,
                          seconds_now() + static_cast<int64_t>(claim.lifetime_seconds)});
  slot.created += claim.name + " ";
  slot.write_both();
  if (slot.node_index == 0) carry_on_after([&] { place_waiting_jobs(slot, node_list, claim.name); });
}

void lend(const Site& site, const Claim& claim, Custody& custody, Slot& slot) {
  const bool read_only = claim.kind == ClaimKind::kRead;
  const Account verifier = verifier_account(site);
  if (verifier.uid == slot.uid) throw Failure("the verifier's account cannot use persistent buffers");
  if (!custody.pool().device.empty()) attach_device(custody.pool().device);
  // The record comes first, so that the epilog takes back whatever is given.
  const Loan loan = slot.add_loan(claim.name, read_only, custody.store().pool_of(claim.name));
  slot.write_both();
  log_news(custody.store().take(claim.name, tenant_of(slot), read_only));
  if (!read_only) start_commit_server(slot, loan, verifier, custody.store().commit_arguments(claim.name));
}

void grant(const Site& site, const Claim& claim, const std::string& node_list, Slot& slot) {
  if (claim.kind == ClaimKind::kCreate) return create(site, claim, node_list, slot);
  const std::unique_ptr<Custody> custody = custody_of(site, claim.name);
  if (!custody) {
    // A job that destroys it may have more nodes than it has. One of them is enough to know the name.
    if (claim.needs_every_holder() && slot.node_count > 1) return;
    throw Failure(
        fmt::format("there is no persistent buffer named {}\n"
                    "To see those there are, and their nodes: headpond buffer list",
                    claim.name));
  }
  const Entry entry = custody->store().get(claim.name);
  require_right(claim, entry.owner, entry.group, slot.uid, tenant_of(slot).groups);
  if (claim.kind == ClaimKind::kExtend)
    return custody->store().set_expiry(claim.name,
                                       seconds_now() + static_cast<int64_t>(claim.lifetime_seconds));
  // A job that is in the way may have ended without an epilog.
  if (entry.writer || (claim.kind != ClaimKind::kRead && !entry.readers.empty()))
    collect(site, Doubt::kEveryJob);
  claim.is_use() ? lend(site, claim, *custody, slot) : custody->store().destroy(claim.name);
}

}  // namespace

void grant_claims(const Site& site, const Claims& claims, const std::string& node_list, Slot& slot) {
  if (claims.empty()) return;
  const auto tell_slurm = [&] {
    carry_on_after([&] { publish_stores(site, slot.node); });
    carry_on_after([&] { withhold_kept_space(site); });
  };
  try {
    for (const Claim& claim : claims) grant(site, claim, node_list, slot);
  } catch (const Failure&) {
    tell_slurm();
    throw;
  }
  tell_slurm();
}

void take_loans_back(const Slot& slot) {
  if (slot.loans().empty()) return;
  stop_commit_servers(slot);
  const Site site = load_site();
  for (const Loan& loan : slot.loans()) {
    std::string news;
    try {
      const std::unique_ptr<Custody> custody = custody_of(site, loan.name);
      const std::optional<Occupant> writer = custody ? custody->store().get(loan.name).writer : std::nullopt;
      const std::string id = tenant_of(slot).id;
      if (!custody || (writer && writer->id != id)) continue;  // It was refused.
      news = custody->store().give_back(loan.name, id);
    } catch (const Failure& failure) {
      news = failure.what();
    }
    if (news.empty()) continue;
    log_news(news);
    run_as_user(slot, "tell", kTellDeadlineSeconds, {fmt::format("on {}, {}", slot.node, news)});
  }
}

void collect_persistent(const Site& site, bool insist) {
  std::optional<std::string> node = holding_node(site);
  if (!node && insist) node = variable("SLURMD_NODENAME");
  for (const SitePool& pool : site.pools) {
    Custody custody(site, pool);
    if (!is_roots_directory(pool.path) || !is_roots_directory(custody.directory())) continue;
    log_news(custody.store().collect());
    for (const Entry& entry : custody.entries()) {
      if (entry.writer || !entry.readers.empty() || !entry.damage.empty())
        carry_on_after([&] { log_news(custody.store().settle(entry.name)); });
    }
  }
  if (!node) return;
  publish_stores(site, *node);
  for (const SitePool& pool : site.pools) {
    Custody custody(site, pool);
    if (!is_roots_directory(pool.path) || !custody.store().names().empty()) continue;
    unlink(node_file(pool).c_str());
    rmdir(custody.directory().c_str());
  }
}

uint64_t persistent_bytes(const Site& site, const SitePool& pool, bool is_unscheduled) {
  Custody custody(site, pool);
  const std::vector<Entry> entries = custody.entries();
  std::string scheduled;
  for (const Slot& slot : is_unscheduled && !entries.empty() ? Slot::all(site) : std::vector<Slot>())
    scheduled += slot.kept_until == 0 ? slot.created : "";
  uint64_t bytes = 0;
  for (const Entry& entry : entries) {
    if (std::ranges::count(split(scheduled, " "), entry.name) == 0) bytes += entry.size_bytes;
    // Saved pools are files in the directory, and not on a device.
    if (pool.device.empty()) bytes += entry.damage.size() * entry.size_bytes;
  }
  return bytes;
}

std::optional<std::string> holding_node(const Site& site) {
  for (const SitePool& pool : site.pools) {
    if (!is_roots_directory(pool.path)) continue;
    if (std::optional<std::string> node = read_file(node_file(pool))) return node;
  }
  return std::nullopt;
}

}  // namespace headpond::services
