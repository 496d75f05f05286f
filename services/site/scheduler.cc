#include "services/site/scheduler.h"

#include <fmt/core.h>

#include <algorithm>

#include "services/base/system.h"
#include "services/base/text.h"
#include "services/site/lending.h"
#include "services/site/process.h"

namespace headpond::services {
namespace {

// From "Gres=gpu:4(S:0,1),bb:dram:64G", without the parts in brackets.
std::vector<std::string> resources_of(const Site& site, const std::string& node) {
  std::string list;
  for (const std::string& field :
       split(ask_slurm(site.slurm_bin, {"scontrol", "show", "node", node}).output, " \n")) {
    if (field.starts_with("Gres=") && list.empty()) list = field.substr(field.find('=') + 1);
  }
  for (size_t open = 0; (open = list.find('(')) != std::string::npos;)
    list.erase(open, std::min(list.find(')', open), list.size()) - open + 1);
  return split(list, ",");
}

bool offer(const Site& site, const std::string& node, const std::vector<Slot>& kept) {
  const std::vector<std::string> resources = resources_of(site, node);
  bool differs = false;
  std::string list;
  for (std::string resource : resources) {
    for (const SitePool& pool : site.pools) {
      const std::string prefix = "bb:" + pool.name + ":";
      if (!resource.starts_with(prefix)) continue;
      uint64_t mebibytes = pool.capacity_bytes >> 20;
      mebibytes -= std::min(mebibytes, persistent_bytes(site, pool, true) >> 20);
      for (const Slot& slot : kept)
        mebibytes -= slot.pool == pool.name ? std::min(mebibytes, slot.size_bytes >> 20) : 0;
      differs = differs || parse_size(resource.substr(prefix.size())) != mebibytes << 20;
      resource = fmt::format("{}{}M", prefix, mebibytes);
    }
    list.append(list.empty() ? "" : ",").append(resource);
  }
  if (!differs) return !resources.empty();
  return ask_slurm(site.slurm_bin, {"scontrol", "update", "NodeName=" + node, "Gres=" + list}).status == 0;
}

}  // namespace

bool job_has_ended(const Slot& slot) {
  const Outcome outcome =
      ask_slurm(slot.slurm_bin, {"squeue", "--all", "--noheader", "--format=%A", "--nodelist=" + slot.node});
  return outcome.status == 0 &&
         std::ranges::count(split(outcome.output, " \n"), std::to_string(slot.job)) == 0;
}

void withhold_kept_space(const Site& site) {
  // Has the node's name, for as long as its GRES may be lowered.
  const std::string mark = std::string(kRunRoot) + "/withheld";
  std::vector<Slot> kept = Slot::all(site);
  std::erase_if(kept, [](const Slot& slot) { return slot.kept_until == 0; });
  const std::optional<std::string> holder = kept.empty() ? holding_node(site) : kept[0].node;
  if (holder) write_file(mark, *holder, 0644);
  const std::optional<std::string> node = read_file(mark);
  if (!node) return;
  if (!offer(site, *node, kept)) return tell_user("cannot tell slurmctld how much space is kept on " + *node);
  if (!holder) unlink(mark.c_str());
}

}  // namespace headpond::services
