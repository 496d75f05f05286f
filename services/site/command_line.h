// The subcommands for buffers that Slurm has made. Only main.cc includes this, since CLI11 is slow to
// compile.
#pragma once

#include <CLI/CLI.hpp>

#include "services/site/kept.h"
#include "services/site/verbs.h"

namespace headpond::services {

// The one that is chosen sets `action`.
inline void add_site_commands(CLI::App& app, std::function<int()>& action) {
  static std::string name;
  static std::vector<std::string> stage_out;
  static bool json = false;
  const auto add = [&action](CLI::App* parent, const char* word, const char* description, int (*run)()) {
    return parent->add_subcommand(word, description)->callback([&action, run] { action = run; });
  };
  const auto add_name = [](CLI::App* command) {
    command->add_option("NAME", name, "As job-812")->required()->type_name("");
    return command;
  };

  CLI::App* kept = app.add_subcommand("kept", "Slurm jobs' buffers on this node whose stage-out failed")
                       ->require_subcommand(1);
  add(kept, "list", "List yours; for root, everyone's", [] {
    return list_kept(json ? Format::kJson : Format::kText);
  })->add_flag("--json", json, "Report as JSON");
  add_name(add(kept, "retry", "Stage out again, and remove the buffer if that succeeds",
               [] { return retry_kept(name, stage_out); }))
      ->add_option("--stage-out", stage_out, "In place of what the job asked for; repeatable")
      ->type_name("SRC:DST")
      ->allow_extra_args(false);
  add_name(add(kept, "purge", "Give a buffer's data up", [] { return purge_kept(name); }));
  add(kept, "collect", "For root: remove what has expired, and clear up after a crash", collect_kept);

  CLI::App* site = add(&app, "site", "Check a site file, and print the lines that Slurm needs for it",
                       [] { return check_site(name, json ? Format::kJson : Format::kText); });
  site->add_option("FILE", name, std::string("(default: ") + kSitePath + ")")->type_name("");
  site->add_flag("--json", json, "Report as JSON");
}

}  // namespace headpond::services
