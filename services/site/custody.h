// The site's persistent buffers on this node: a store in each pool, at POOL_PATH/persistent/, kept by root.
#pragma once

#include "services/persistent/store.h"
#include "services/site/process.h"

namespace headpond::services {

inline constexpr const char* kStoreName = "persistent";

// Throws a Failure if the site's is missing, or is root.
Account verifier_account(const Site& site);

Occupant tenant_of(const Slot& slot);

// Only root can use more of store() than its readers.
class Custody : private Custodian {
 public:
  Custody(const Site& site, const SitePool& pool);
  Custody(const Custody&) = delete;

  const SitePool& pool() const { return pool_; }
  const std::string& directory() const { return directory_; }
  PersistentStore& store() { return store_; }

  // Leaves out, and reports, those that cannot be read.
  std::vector<Entry> entries() const;

 private:
  bool is_alive(const Occupant& tenant) override;
  void give(const std::string& path, Party party, const Entry& entry) override;
  void make_pool(const std::string& path, const Entry& entry) override;
  void remove_pool(const std::string& path) override;
  VerifierOutcome run_verifier(const std::vector<std::string>& arguments) override;

  const Site& site_;
  const SitePool& pool_;
  std::string directory_;
  PersistentStore store_;
};

}  // namespace headpond::services
