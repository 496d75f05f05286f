// The subcommand `top`. Only main.cc includes this, since CLI11 is slow to compile.
#pragma once

#include <CLI/CLI.hpp>
#include <climits>

#include "services/monitor/top.h"

namespace headpond::services {

inline void add_top_command(CLI::App& app, std::function<int()>& action) {
  static TopCommand command;
  CLI::App* top = app.add_subcommand("top", "Show live rates, space, transfers and replica lag");
  top->callback([&action] { action = [] { return show_top(command); }; });
  top->add_option("NAME", command.name, "The buffer (default: the one that this runs in, or else all)")
      ->type_name("");
  top->add_option("--interval", command.interval_seconds, "The time between reports (default: 1)")
      ->type_name("SECONDS");
  top->add_option("--count", command.count, "Print this many reports, and end")
      ->type_name("N")
      ->check(CLI::Range(1, INT_MAX).description(""));
  top->add_flag("--json", command.json, "Report as JSON, one line each time");
}

}  // namespace headpond::services
