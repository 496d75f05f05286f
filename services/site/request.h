// What a job asks for, and its way from sbatch to the nodes in two of SPANK's job variables.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "services/site/site_file.h"

namespace headpond::services {

// The part that slurmctld and root act on, as "POOL:MEBIBYTES:dram" or "POOL:MEBIBYTES:disk".
inline constexpr const char* kSpaceVariable = "HEADPOND_SPACE";
// The rest, in hexadecimal. Only processes of the job's user look into it.
inline constexpr const char* kRequestVariable = "HEADPOND_REQUEST";

struct Space {
  SitePool pool;
  uint64_t bytes;
};

// Both throw a Failure if the site does not allow it. An empty size or pool is the default.
Space choose_space(const Site& site, const std::string& pool, const std::string& size);
Space decode_space(const Site& site, const std::string& text);
std::string encode_space(const Space& space);

struct JobRequest {
  std::string size;  // These two are not encoded: they become the Space.
  std::string pool;
  std::vector<std::string> stage_in;  // As typed, before any expansion.
  std::vector<std::string> stage_out;
  bool preload = true;
  bool datawarp = false;
  unsigned umask = 022;
  std::string stamp;  // Tells this job from others with its number, on another cluster or long ago.
};

std::string encode_request(const JobRequest& request);
JobRequest decode_request(const std::string& text);

}  // namespace headpond::services
