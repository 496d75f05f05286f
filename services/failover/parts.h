// What fail-over uses of the buffer that it serves.
#pragma once

#include <functional>

#include "services/buffer/home.h"

namespace headpond::fs {
class Volume;
}

namespace headpond::services {

class Group;
class Replication;
class Seating;
class Stager;

struct BufferParts {
  Home home;
  fs::Volume& volume;
  Group& group;
  Replication& replication;
  Stager& stager;
  std::function<Record()> record;
  std::function<void(const std::function<void(Record&)>&)> update_record;
  std::function<uint64_t()> changes;
  Seating* seats;  // Null without a shared tree.
};

}  // namespace headpond::services
