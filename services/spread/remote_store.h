// Another node's buffer, as the source of a transfer.
#pragma once

#include <functional>

#include "services/spread/facts.h"

namespace headpond::services {

// Sends a query, with the memory that a read fills. Throws a Failure if the node does not answer.
using AskNode = std::function<wire::Answer(const wire::Query&, Store::Memory)>;

// A listing brings each item's attributes and the contents of small files, so these cost no message of their
// own. Once the node has failed to answer, every call fails at once.
std::unique_ptr<Store> make_remote_store(const std::string& node, AskNode ask);

}  // namespace headpond::services
