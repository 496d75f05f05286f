// Finds out which node is to copy which bytes of a transfer's files.
#pragma once

#include "services/sharing/stripes/crew.h"

namespace headpond::services::stripes {

class Dealer final : public Stripes {
 public:
  Dealer(const Parts& parts, bool inward);

  bool is_afar(const Place& source, const Store::Version& version) const override;
  Status copy(const File& file) override { return inward_ ? copy_in(file) : copy_out(file); }

 private:
  Status copy_in(const File& file);
  std::vector<Taker> find_takers(const File& file, uint64_t digest, uint64_t bytes);
  std::optional<uint64_t> probe(Seat seat, const File& file, uint64_t digest);
  void promise(const Shares& shares, bool is_over);

  bool is_dealt_out(Store::Handle source, const Store::Version& version) const;
  Status copy_out(const File& file) const;
  Status locate(const File& file, uint64_t& offset, Shares& shares) const;

  // `deal` runs the crew over the whole file, and is told whether to compare only.
  Status with_crew(const File& file, uint64_t digest, fs::Callback<Status(Crew&, bool)> deal) const;

  const Parts& parts_;
  const bool inward_;
  const uint64_t token_;
  mutable Silences silences_;

  std::mutex mutex_;                        // For the rest.
  std::set<std::pair<Seat, dev_t>> unfit_;  // Nodes that were silent, or did not see a file on that device.
  std::map<Seat, uint64_t> promised_bytes_;
};

}  // namespace headpond::services::stripes
