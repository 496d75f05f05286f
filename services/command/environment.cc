#include "services/command/environment.h"

#include <fmt/core.h>

#include <filesystem>

#include "fs/bridge.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/gate.h"
#include "services/persistent/placing.h"

namespace headpond::services {
namespace {

constexpr const char* kLibraryName = "libheadpond.so";
constexpr const char* kPreloadVariable = "LD_PRELOAD";
constexpr const char* kPreloadSeparators = ": ";

// The user's own preloads, behind `first`.
std::string preload_list(std::string first) {
  for (const std::string& library : split(variable(kPreloadVariable).value_or(""), kPreloadSeparators)) {
    if (base_name(library) != kLibraryName) first.append(first.empty() ? "" : ":").append(library);
  }
  return first;
}

// The loader has no way to quote a separator, so such a path is reached through a link.
std::string preloadable(const std::string& library, const Home& home) {
  if (library.find_first_of(kPreloadSeparators) == std::string::npos) return library;
  std::string link = home.path() + "/" + kLibraryName;
  if (link.find_first_of(kPreloadSeparators) != std::string::npos) {
    throw Failure(
        fmt::format("cannot preload {}: its path has a space or a colon\nInstall Headpond elsewhere.",
                    shell_quote(library)));
  }
  if (symlink(library.c_str(), link.c_str()) != 0 && errno != EEXIST) fail_with_errno("cannot make " + link);
  return link;
}

// AddressSanitizer refuses to start behind any preload, though ours replaces none of its functions.
// The user's own options come last, and so win.
std::string sanitizer_options() {
  const std::string ours = "verify_asan_link_order=0";
  std::string theirs = variable(kSanitizerVariable).value_or("");
  if (theirs.starts_with(ours)) return theirs;
  return theirs.empty() ? ours : ours + ":" + theirs;
}

}  // namespace

std::string own_executable() {
  std::error_code error;
  std::string path = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) fail_with_errno("cannot find this program through /proc/self/exe", error.value());
  return path;
}

std::string library_path() {
  const std::string directory = parent_path(own_executable());
  std::string installed =
      canonical_path(fmt::format("{}/{}/{}", directory, HEADPOND_LIBRARY_FROM_BIN, kLibraryName));
  std::string built = canonical_path(fmt::format("{}/../lib/{}", directory, kLibraryName));
  return access(built.c_str(), R_OK) == 0 && access(installed.c_str(), R_OK) != 0 ? built : installed;
}

Variables variables_for(const Home& home, const Record& record) {
  Variables variables = {{fs::kDirectoryVariable, record.mount}, {fs::kStateVariable, home.state_path()}};
  // Those of another buffer must not be passed on.
  if (record.shared || variable(kSharedVariable) || variable(std::string("APPTAINERENV_") + kSharedVariable))
    variables[kSharedVariable] = record.shared ? shared_path(record.mount) : "";
  add_persistent_variables(record, variables);
  const std::string library = library_path();
  if (access(library.c_str(), R_OK) == 0) {
    variables[kPreloadVariable] = preload_list(preloadable(library, home));
    variables[kSanitizerVariable] = sanitizer_options();
    if (!record.gate) variables[kNoGateVariable] = "1";
    add_profiling(record.profiling, variables);
    return variables;
  }
  const std::string missing = fmt::format("cannot read {}: {}", shell_quote(library), error_text(errno));
  if (!record.fuse)
    throw Failure(missing + "\nWithout FUSE nothing else can reach the buffer. Install Headpond again.");
  tell_user(missing + "\nGoing on through FUSE alone, which is slow.");
  add_profiling(record.profiling, variables);
  return variables;
}

std::vector<std::string> environment_with(const Variables& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : variables) {
    if (!value.empty()) entries.push_back(fmt::format("{}={}", name, value));
  }
  return entries;
}

// The user's own preloads go too: a profiler has no business in the daemon.
std::vector<std::string> environment_without_preload() {
  return environment_with({{fs::kDirectoryVariable, ""}, {fs::kStateVariable, ""}, {kPreloadVariable, ""}});
}

std::optional<Home> enclosing_buffer() {
  const std::optional<std::string> state = variable(fs::kStateVariable);
  if (!state) return std::nullopt;
  return Home(parent_path(*state));
}

}  // namespace headpond::services
