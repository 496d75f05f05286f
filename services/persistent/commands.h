// `headpond buffer ...`.
#pragma once

#include "services/command/commands.h"
#include "services/persistent/store.h"

namespace headpond::services {

// As it was typed. Empty is not given.
struct BufferCommand {
  std::string verb;  // create, list, show, extend, commit or destroy.
  std::string name;
  std::string size;
  std::string group;
  std::string lifetime;
  std::string store;
  bool json = false;

  // For a Slurm site's.
  std::string medium;
  std::string nodes;
  std::string node_list;
};

// The own store that the user has named: by the flag, by running in a buffer that has this persistent buffer
// from it, or by the settings. Empty if there is none.
std::string chosen_store(const BufferCommand& command);

// On the user's own store.
int run_buffer_command(const BufferCommand& command);

// The rest serves any store.
int list_entries(const PersistentStore& store, Format format);
void show_entry(const PersistentStore& store, const std::string& name, Format format);

// Has this user's running buffer that writes `name` commit. False if there is none; throws if it fails.
// `own_store` is as PersistentUse::store.
bool commit_running(const std::string& name, const std::string& own_store);

}  // namespace headpond::services
