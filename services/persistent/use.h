// How a running buffer stands to the persistent buffers that it was started with.
#pragma once

#include <string>
#include <vector>

namespace headpond::services {

// One --persistent NAME[:ro].
struct PersistentUse {
  std::string name;
  bool read_only = false;

  // In the user's own store, the keeper takes the buffer before it opens the pool, and gives it back. For the
  // site's this is empty: root does both, and says where the pool is and how to reach its verifier.
  std::string store;
  std::string pool;
  // Run by the daemon while the volume is paused, and ends in PersistentStore::commit. Status 0 says that the
  // checkpoint has moved; otherwise its output says why not. The first word is an absolute path.
  std::vector<std::string> commit_command;

  // For one that lies beside a scratch buffer: the name of the buffer that serves it, and where.
  std::string buffer;
  std::string mount;
};

}  // namespace headpond::services
