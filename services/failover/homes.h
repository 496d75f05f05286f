// Where stand-ins live: beside the buffer that held the replica, under its name and the lost node's.
#pragma once

#include "services/buffer/home.h"

namespace headpond::services {

// Short and plain enough to be half of a buffer's name.
std::string plain_name(std::string text);

// Those that were started beside this buffer, and are still there.
std::vector<Home> stand_ins_of(const Home& host);

}  // namespace headpond::services
