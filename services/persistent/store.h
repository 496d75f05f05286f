// A store of persistent buffers, and their life cycle. Nothing here reads a volume: the verifier does.
//
// STORE/NAME/ holds `record` (0644), `lock` (0600), `pool`, `verifier/checkpoint` and saved pools. Each
// change takes the buffer's lock, and may be cut short anywhere: the next one finishes it. Failures are
// thrown. Whether the caller may do a thing (owner, group, quota) is for the caller to judge.
#pragma once

#include <functional>

#include "services/persistent/entry.h"

namespace headpond::services {

enum class Party : uint8_t {
  kVerifier,     // It alone, to read and write. For the pool, a saved pool, and the directory `verifier`.
  kWriter,       // Entry::writer reads and writes, and the verifier reads, so that it can commit.
  kWriterAlone,  // For a saved pool and its findings: Entry::writer owns it, with mode 0600.
  kReaders,      // Entry::owner and Entry::group read, and nobody writes.
};

struct VerifierOutcome {
  int status = 0;      // As a shell would give it.
  std::string output;  // Standard output and error.
};

// What differs between a user's own store and the site's.
class Custodian {
 public:
  virtual ~Custodian() = default;

  // False once it can never open the pool again, as after a reboot.
  virtual bool is_alive(const Occupant& tenant) = 0;

  // Takes `path` from whoever had it. The store made it, in a directory that only the store can write.
  virtual void give(const std::string& path, Party party, const Entry& entry) = 0;

  // Whether a writer fails by leaving owners and modes that its account could not have set.
  virtual bool guards_owners() const { return true; }

  // For pools that are not plain files. By default an empty file is made, and goes with the directory.
  virtual void make_pool(const std::string& path, const Entry& entry);
  virtual void remove_pool(const std::string& /*path*/) {}  // It may be missing.

  // Runs this program with these arguments as the verifier, who must be able to write in /dev/shm.
  virtual VerifierOutcome run_verifier(const std::vector<std::string>& arguments) = 0;
};

struct NewEntry {
  std::string name;
  uid_t owner = 0;
  gid_t group = 0;
  uint64_t size_bytes = 0;
  int64_t expires = kNever;
};

// Those that return a string return what the user should know, such as a rollback, or nothing.
class PersistentStore {
 public:
  // Only create() needs the directory to exist.
  PersistentStore(std::string directory, Custodian& custodian)
      : directory_(std::move(directory)), custodian_(custodian) {}

  // These take no lock, and need only the right to read. All refuse what could not be a buffer's name.
  std::string directory_of(const std::string& name) const;
  std::string pool_of(const std::string& name) const { return directory_of(name) + "/pool"; }
  std::vector<std::string> names() const;
  std::optional<Entry> find(const std::string& name) const;
  Entry get(const std::string& name) const;

  void create(const NewEntry& wanted);
  void destroy(const std::string& name);  // Refuses one that is in use.
  void set_expiry(const std::string& name, int64_t expires);

  // On return the tenant may open the pool. Settles first, and refuses, saying why, a buffer that has
  // expired, has not passed, or is held by others in the way. Repeating it changes nothing.
  std::string take(const std::string& name, const Occupant& tenant, bool read_only);

  // For when the tenant's processes have ended. Verifies what a writer left. If that is impossible it
  // throws, and the next to come tries again. Repeating it changes nothing.
  std::string give_back(const std::string& name, const std::string& tenant_id);

  // Gives back for the tenants that are dead.
  std::string settle(const std::string& name);

  // Moves the checkpoint, or throws and changes nothing. The tenant is the writer, and has paused the volume.
  void commit(const std::string& name, const std::string& tenant_id);

  // The arguments with which commit() runs the verifier, for a custodian that runs it without the lock. It
  // must see to it that no such verifier is left when the buffer is given back.
  std::vector<std::string> commit_arguments(const std::string& name) const;

  // Removes the buffers that have expired and are not in use, and what a crash left half made. Never throws.
  std::string collect();

  // What the writer of a saved pool is told.
  std::string describe(const std::string& name, const Damage& damage) const;

 private:
  std::string directory_;
  Custodian& custodian_;
};

}  // namespace headpond::services
