// From what users type to the routes of transfers.
#pragma once

#include <string_view>

#include "services/buffer/record.h"

namespace headpond::services {

// "SRC[:DST]" and "SRC:DST", where "\:" is a colon. `mount` is the buffer's mount path.
Route parse_stage_in(std::string_view text, const std::string& mount);
Route parse_stage_out(std::string_view text, const std::string& mount);

Route make_route_in(const std::string& source, const std::string& destination, const std::string& mount);
Route make_route_out(const std::string& source, const std::string& destination, const std::string& mount);

}  // namespace headpond::services
