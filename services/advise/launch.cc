#include "services/advise/launch.h"

#include <unistd.h>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/environment.h"

namespace headpond::services {
namespace {

std::string advisor_path() {
  const std::string directory = parent_path(own_executable());
  const std::string name = "/headpond/advise/advise.py";
  std::string installed = canonical_path(directory + "/" HEADPOND_LIBEXEC_FROM_BIN + name);
  if (access(installed.c_str(), R_OK) == 0) return installed;
  std::string built = canonical_path(directory + "/../libexec" + name);
  if (access(built.c_str(), R_OK) == 0) return built;
  throw Failure("cannot read " + shell_quote(installed) + "\nInstall Headpond again.");
}

}  // namespace

int run_advise(const AdviseArguments& arguments) {
  std::vector<std::string> words = {"python3", "-B", advisor_path()};
  if (arguments.nodes > 0) words.push_back("--nodes=" + std::to_string(arguments.nodes));
  if (!arguments.html.empty()) words.push_back("--html=" + arguments.html);
  if (arguments.json) words.emplace_back("--json");
  words.emplace_back("--");
  words.insert(words.end(), arguments.logs.begin(), arguments.logs.end());
  const std::vector<std::string> environment = environment_without_preload();
  execvpe(words[0].c_str(), pointers_to(words).data(), pointers_to(environment).data());
  throw Failure("cannot run python3: " + error_text(errno) + "\nadvise needs it on PATH, with PyDarshan.");
}

}  // namespace headpond::services
