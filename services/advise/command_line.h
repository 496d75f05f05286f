// The subcommand `advise`. Only main.cc includes this, since CLI11 is slow to compile.
#pragma once

#include <CLI/CLI.hpp>

#include "services/advise/launch.h"

namespace headpond::services {

// If it is chosen it sets `action`.
inline void add_advise_command(CLI::App& app, std::function<int()>& action) {
  static AdviseArguments typed;
  CLI::App* advise = app.add_subcommand("advise", "Turn a job's Darshan log into sbatch lines");
  advise->callback([&action] { action = [] { return run_advise(typed); }; });
  advise->add_option("LOG", typed.logs, "The logs of one job, or a directory of them")
      ->required()
      ->type_name("");
  advise->add_option("--nodes", typed.nodes, "How many the job runs on (default: assume the worst)")
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000).description(""));
  advise->add_option("--html", typed.html, "Also draw the advice, in a page that needs nothing else")
      ->type_name("FILE");
  advise->add_flag("--json", typed.json, "Report as JSON");
}

}  // namespace headpond::services
