#include "services/darshan/profiling.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/environment.h"
#include "services/darshan/mode.h"

namespace headpond::services {
namespace {

constexpr const char* kPreloadVariable = "LD_PRELOAD";
constexpr const char* kPreloadSeparators = ": ";
constexpr const char* kRuntimeName = "libdarshan.so";
constexpr const char* kModeName = "darshan-mode.so";
constexpr const char* kDefaultLogs = "darshan-logs";
constexpr std::array kIgnoredByDarshan = {"/bin",  "/boot", "/dev", "/etc", "/lib", "/opt",
                                          "/proc", "/sbin", "/sys", "/usr", "/var"};

std::vector<std::string> listed_in(const char* name, const char* separators) {
  return split(variable(name).value_or(""), separators);
}

bool is_runtime(const std::string& library) { return base_name(library).starts_with(kRuntimeName); }

std::string find_runtime() {
  std::vector<std::string> candidates;
  for (const std::string& library : listed_in(kPreloadVariable, kPreloadSeparators)) {
    if (is_runtime(library)) candidates.push_back(library);
  }
  for (const std::string& directory : listed_in("LD_LIBRARY_PATH", ":"))
    candidates.push_back(fmt::format("{}/{}", directory, kRuntimeName));
  for (const std::string& directory : listed_in("PATH", ":")) {
    const std::string program = canonical_path(directory + "/darshan-config");
    if (access(program.c_str(), X_OK) != 0) continue;
    for (const char* libraries : {"lib", "lib64"})
      candidates.push_back(
          fmt::format("{}/{}/{}", parent_path(parent_path(program)), libraries, kRuntimeName));
  }
  for (const std::string& library : candidates) {
    if (access(library.c_str(), R_OK) == 0) return std::filesystem::absolute(library).lexically_normal();
  }
  throw Failure(
      "cannot find Darshan's runtime: no libdarshan.so is in LD_PRELOAD, in LD_LIBRARY_PATH, or installed "
      "with a darshan-config on PATH\nLoad or install darshan-runtime, built for the MPI that the job uses.");
}

// A list with commas, from the darshan-config that was installed with the runtime. Empty if there is none.
std::vector<std::string> ask_configuration(const std::string& runtime, const char* option) {
  const std::string program = parent_path(parent_path(canonical_path(runtime))) + "/bin/darshan-config";
  const std::string command = fmt::format("export DARSHAN_DISABLE=1; exec {} {} </dev/null 2>/dev/null",
                                          shell_quote(program), option);
  FILE* output = popen(command.c_str(), "re");
  if (output == nullptr) fail_with_errno("cannot run " + shell_quote(program));
  std::string text(PATH_MAX, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), output));
  return pclose(output) == 0 ? split(text, ",\n") : std::vector<std::string>();
}

std::string make_directory(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (!error && access(path.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
  if (!error) return canonical_path(path);
  throw Failure(fmt::format("cannot keep Darshan's logs in {}: {}", shell_quote(path), error.message()));
}

// Darshan is built with the names of variables that give a directory, with a tree of its own that is sorted
// by date, or with both. The first variable that is set wins.
std::string place_logs(const std::string& runtime, Profiling& profiling) {
  if (const std::optional<std::string> file = variable("DARSHAN_LOGFILE"))
    return shell_quote(profiling["DARSHAN_LOGFILE"] = canonical_path(*file));
  std::vector<std::string> names = ask_configuration(runtime, "--log-path-by-env");
  std::string tree;
  for (const std::string& place : ask_configuration(runtime, "--log-path")) {
    if (place.starts_with('$')) names.push_back(place.substr(1));  // Older releases list both kinds here.
    if (place.starts_with('/')) tree = variable("DARSHAN_LOGPATH").value_or(place);
  }
  if (names.empty() && tree.empty()) names = {"DARSHAN_LOG_DIR_PATH", "DARSHAN_LOG_DIR", "DARSHAN_LOGPATH"};
  std::optional<std::string> chosen;
  for (const std::string& name : names) {
    if (!chosen) chosen = variable(name);
  }
  if (!chosen && !tree.empty()) return shell_quote(tree) + "/YEAR/MONTH/DAY";
  std::string directory;
  try {
    directory = make_directory(chosen.value_or(kDefaultLogs));
  } catch (const Failure& failure) {
    throw Failure(fmt::format("{}\nSet {} to a directory that you can write.", failure.what(), names[0]));
  }
  for (const std::string& name : names) profiling[name] = directory;
  return shell_quote(directory);
}

}  // namespace

Profiling plan_profiling(const std::string& mount) {
  const std::string runtime = find_runtime();
  const std::string mode = fmt::format("{}/headpond/{}", parent_path(library_path()), kModeName);
  if (access(mode.c_str(), R_OK) != 0) fail_with_errno("cannot read " + shell_quote(mode));
  for (const std::string& library : {runtime, mode}) {
    if (library.find_first_of(kPreloadSeparators) == std::string::npos) continue;
    throw Failure(fmt::format("cannot preload {}: its path has a space or a colon\nInstall it elsewhere.",
                              shell_quote(library)));
  }
  // The loader runs the constructors of preloads from the last to the first.
  Profiling profiling = {{kPreloadVariable, runtime + ":" + mode}, {HEADPOND_DARSHAN_MODE_VARIABLE, "1"}};
  tell_user("Darshan's logs go to " + place_logs(runtime, profiling));
  for (const char* ignored : kIgnoredByDarshan) {
    if (!is_within(mount, ignored)) continue;
    tell_user(fmt::format("Darshan ignores files under {}, and so the buffer\nGive --mount another path.",
                          ignored));
  }
  return profiling;
}

void add_profiling(const Profiling& profiling, Variables& variables) {
  if (!profiling.contains(kPreloadVariable)) return;
  const std::string before = variables.contains(kPreloadVariable) ? variables[kPreloadVariable]
                                                                  : variable(kPreloadVariable).value_or("");
  std::string others;
  for (const std::string& library : split(before, kPreloadSeparators)) {
    if (!is_runtime(library) && base_name(library) != kModeName) others.append(library).append(":");
  }
  for (const auto& [name, value] : profiling) variables[name] = value;
  variables[kPreloadVariable].insert(0, others);
}

}  // namespace headpond::services
