// The subcommands of fail-over. Only main.cc includes this, since CLI11 is slow to compile.
#pragma once

#include <CLI/CLI.hpp>

#include "services/failover/commands.h"

namespace headpond::services {

// The one that is chosen sets `action`.
inline void add_failover_commands(CLI::App& app, std::function<int()>& action) {
  static std::string buffer;
  static std::string node;
  static std::vector<std::string> nodes;
  static bool json = false;
  const auto add = [&](const char* word, const char* description, int (*run)()) {
    CLI::App* command = app.add_subcommand(word, description)->callback([&action, run] { action = run; });
    command->add_option("--buffer", buffer, "The buffer (default: the one that this runs in)")
        ->type_name("NAME");
    command->add_flag("--json", json, "Report as JSON");
    return command;
  };
  add("lost", "Declare other nodes lost, so that their replicas take over",
      [] { return declare_lost(buffer, nodes, json ? Format::kJson : Format::kText); })
      ->add_option("NODE", nodes, "As the group names them")
      ->required()
      ->type_name("");
  add("recover", "Bring a lost node's files into this buffer",
      [] { return recover_node(buffer, node, json ? Format::kJson : Format::kText); })
      ->add_option("NODE", node, "(default: this one, for the files of its earlier buffer)")
      ->type_name("");
}

}  // namespace headpond::services
