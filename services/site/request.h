// What a job asks for, and its way from sbatch to the nodes in two of SPANK's job variables.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "services/darshan/profiling.h"
#include "services/site/claims.h"

namespace headpond::services {

// The part that slurmctld and root act on, as "POOL:MEBIBYTES:dram" or "POOL:MEBIBYTES:disk". With replicas
// ":REPLICAS:HOT" follows, where HOT of them are in the pool too. A job without a scratch buffer has
// kNoSpace.
inline constexpr const char* kSpaceVariable = "HEADPOND_SPACE";
inline constexpr const char* kNoSpace = "none";
// The rest, in hexadecimal. Only processes of the job's user look into it.
inline constexpr const char* kRequestVariable = "HEADPOND_REQUEST";
// What the job's daemons know each other by. Root writes it to a file of the user's, and tasks do not get it.
inline constexpr const char* kSecretVariable = "HEADPOND_PROOF";

struct Space {
  SitePool pool;
  uint64_t bytes;
  uint64_t replicas = 0;
  uint64_t hot_replicas = 0;

  uint64_t total_bytes() const { return bytes * (1 + hot_replicas); }
};

// Both throw a Failure if the site does not allow it. An empty text is the default.
Space choose_space(const Site& site, const std::string& pool, const std::string& size,
                   const std::string& replicas = "");
Space decode_space(const Site& site, const std::string& text);
std::string encode_space(const Space& space);

struct JobRequest {
  std::string size;  // These three are not encoded: they become the Space.
  std::string pool;
  std::string replicas;
  Claims claims;  // These travel on their own.
  bool optimistic = false;
  bool group = false;  // Even if nothing else needs one.
  bool shared = false;
  std::string spill;                  // As typed.
  std::vector<std::string> stage_in;  // As typed, before any expansion.
  std::vector<std::string> stage_out;
  bool preload = true;
  bool summary = false;
  Profiling profiling;
  bool datawarp = false;  // It has #DW jobdw.
  bool has_directives = false;
  unsigned umask = 022;
  std::string stamp;  // Tells this job from others with its number, on another cluster or long ago.
};

std::string encode_request(const JobRequest& request);
JobRequest decode_request(const std::string& text);

}  // namespace headpond::services
