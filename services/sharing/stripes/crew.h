// The nodes that are at work on one file, as the node that started the transfer sees them.
#pragma once

#include <set>

#include "services/sharing/stripes/layout.h"
#include "services/sharing/stripes/parts.h"
#include "services/staging/stripes.h"

namespace headpond::services::stripes {

// The nodes that a transfer has waited for in vain, so that its other files fail at once.
struct Silences {
  std::mutex mutex;
  std::set<Seat> seats;
};

// For one thread.
class Crew {
 public:
  // `model` has all that the nodes' shares have in common.
  Crew(const Parts& parts, const Stripes::File& file, Share model, Silences& silences)
      : parts_(parts), file_(file), silences_(silences), model_(std::move(model)) {}

  // Has each node copy its share, all at once. This node also does those of nodes that do not see both files.
  // Gives what Stripes::copy does.
  Status run(Shares shares, bool only_compares);

  bool has_met_mapping() const { return has_met_mapping_; }

 private:
  struct Hand;

  void see_through(std::map<Seat, Hand>& hands);
  void ask(Seat seat, Hand& hand, std::chrono::milliseconds wait);
  void hear(Seat seat, const Standing& standing, Hand& hand);
  void call_off(Seat seat, Hand& hand) const;
  Status lay_baits(std::map<Seat, Hand>& hands) const;
  bool is_in_draft(const Witness& witness) const;
  bool bears_witness(const Hand& hand) const;
  Status copy_here(const Ranges& ranges);
  void fail(Status status, const std::string& cause = "");

  const Parts& parts_;
  const Stripes::File& file_;
  Silences& silences_;
  Share model_;
  std::set<Seat> blind_;
  std::atomic<bool> has_met_mapping_ = false;
  std::atomic<bool> stopped_ = false;
  Status status_ = 0;  // Set by whoever set `stopped_`.
};

}  // namespace headpond::services::stripes
