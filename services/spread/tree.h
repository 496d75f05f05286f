// Reaching many nodes through a tree, and gathering what they have to tell.
//
// A request lists the nodes that its receiver must pass it on to. So no node remembers a tree, and one that
// is lost costs no more than its own part: its sender takes over its list.
#pragma once

#include <functional>
#include <span>

#include "services/spread/links.h"
#include "services/staging/tally.h"

namespace headpond::services {

using Nodes = std::vector<uint32_t>;
using NodeList = google::protobuf::RepeatedField<uint32_t>;

Nodes other_nodes(const Links& links);

// Throws a Failure unless they are nodes of the job, each named once, and this one is not among them.
Nodes checked_nodes(const Links& links, const NodeList& listed);

// Sends to one node, for it and those below it. Throws a Failure if the node does not answer.
using SendDown = std::function<wire::Report(uint32_t node, const NodeList& below, std::chrono::milliseconds)>;

// Calls up to `fan_out` nodes at once, and does `own_part` meanwhile. A node may get a request twice.
wire::Report pass_down(const Links& links, std::span<const uint32_t> nodes, size_t fan_out,
                       const SendDown& send, const std::function<wire::Report()>& own_part);

void merge(const wire::Report& more, wire::Report& report);
void add_failures(const Links& links, uint64_t count, const std::vector<std::string>& lines,
                  wire::Report& report);

// Tells the user of the failures in a final report, and of all the nodes that they concern.
void tell_failures(const Links& links, const wire::Report& report, Tally& tally);

// Removes those that are listed.
void remove_nodes(const NodeList& listed, Nodes& nodes);

// Tells one request's messages from another's, among all nodes.
uint64_t make_token();

}  // namespace headpond::services
