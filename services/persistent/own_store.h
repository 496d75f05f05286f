// A user's own store. The user is its verifier, and its tenants are the user's running buffers.
#pragma once

#include "services/buffer/home.h"
#include "services/buffer/protocol.h"
#include "services/persistent/store.h"

namespace headpond::services {

// `chosen`, or if that is empty the one in the user's state directory. Refuses another user's.
std::string own_store_directory(const std::string& chosen);

PersistentStore own_store(const std::string& directory);

// Runs words[0], an absolute path, without the preload. Safe in a process that has threads.
VerifierOutcome run_for_output(const std::vector<std::string>& words);

std::string tenant_id(const Home& home, const Record& record);

// Ends the buffers that hold `name` against such a use although their `headpond run` has been killed.
void end_abandoned_holders(const std::string& store, const std::string& name, bool read_only);

// These two do nothing unless the record's persistent buffer is in an own store.

// For the keeper, before it opens the pool.
void take_persistent(const Home& home, const Record& record);

// For whoever has seen the buffer go: has the verifier run, if it has not, and adds bad news to `reply`.
void conclude_persistent(const Home& home, const Record& record, Reply& reply);

}  // namespace headpond::services
