// From what users type to the routes of transfers.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "services/buffer/record.h"

namespace headpond::services {

// What %j and its like stand for. If there are any, %% is %, and other letters stay as they are.
using Placeholders = std::map<char, std::string>;
std::string expand(std::string_view path, const Placeholders& placeholders);

// "SRC[:DST]" and "SRC:DST", where "\:" is a colon. `mount` is the buffer's mount path.
Route parse_stage_in(std::string_view text, const std::string& mount, const Placeholders& placeholders = {});
Route parse_stage_out(std::string_view text, const std::string& mount, const Placeholders& placeholders = {});

Route make_route_in(const std::string& source, const std::string& destination, const std::string& mount);
Route make_route_out(const std::string& source, const std::string& destination, const std::string& mount);

// "NODE:PATH", or a path on this node, for which `node` is left empty. Returns the path.
std::string parse_place(std::string_view text, const std::string& mount, std::string& node);

// For a buffer that has no shared tree. `flag` is what would give it one.
void refuse_shared_routes(const std::vector<Route>& stage_in, const std::vector<Route>& stage_out,
                          const char* flag = "--shared");

// Those of `routes` that are not among `others`, each once.
std::vector<Route> without(const std::vector<Route>& routes, const std::vector<Route>& others);

// Tells whether a route's source was saved by an order out, to whatever place. `failed` is what failed of it.
std::function<bool(const Route&)> saved_by(const Order& order, const std::vector<Route>& failed);

}  // namespace headpond::services
