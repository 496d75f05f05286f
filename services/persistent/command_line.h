// The subcommands for persistent buffers. Only main.cc includes this, since CLI11 is slow to compile.
#pragma once

#include <CLI/CLI.hpp>

#include "services/persistent/commands.h"

namespace headpond::services {

// The one that is chosen sets `action`, which calls `run`.
inline void add_buffer_commands(CLI::App& app, std::function<int()>& action,
                                int (*run)(const BufferCommand&)) {
  static BufferCommand command;
  CLI::App* group =
      app.add_subcommand("buffer", "Persistent buffers, which outlast their jobs")->require_subcommand(1);
  const auto add = [&](const char* verb, const char* description) {
    CLI::App* one = group->add_subcommand(verb, description)->callback([&action, verb, run] {
      command.verb = verb;
      action = [run] { return run(command); };
    });
    if (one->get_name() != "list")
      one->add_option("NAME", command.name, "The persistent buffer")->required()->type_name("");
    one->add_option("--store", command.store, "Your own store (default: ~/.local/state/headpond/buffers)")
        ->type_name("DIR");
    one->add_flag("--json", command.json, "Report as JSON");
    return one;
  };
  const auto add_lifetime = [](CLI::App* one) {
    return one
        ->add_option("--lifetime", command.lifetime, "From now until it is removed: 12h, 30d or forever")
        ->type_name("TIME");
  };

  CLI::App* create = add("create", "Make an empty one");
  create->add_option("--size", command.size, "As 100G")->required()->type_name("SIZE");
  create->add_option("--group", command.group, "Its group (default: your own)")->type_name("GROUP");
  add_lifetime(create);
  create->add_option("--medium", command.medium, "Under Slurm: one of the site's pools")->type_name("POOL");
  create->add_option("--nodes", command.nodes, "Under Slurm: on how many nodes (default: 1)")->type_name("N");
  create->add_option("--nodelist", command.node_list, "Under Slurm: on which nodes")->type_name("NODES");
  add("list", "List them");
  add("show", "Show one, and who holds it");
  add_lifetime(add("extend", "Give one a new lifetime"))->required();
  add("commit", "Verify one that is being written, and move its checkpoint");
  add("destroy", "Remove one, with its data");
}

}  // namespace headpond::services
