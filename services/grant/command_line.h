// The subcommands for the controller. Only main.cc includes this, since CLI11 is slow to compile.
#pragma once

#include <CLI/CLI.hpp>

#include "services/grant/commands.h"
#include "services/grant/grant.h"

namespace headpond::services {

// The one that is chosen sets `action`.
inline void add_grant_commands(CLI::App& app, std::function<int()>& action) {
  static GrantArguments typed;
  CLI::App* grant = app.add_subcommand("grant", "For root: share a DAX device, with the kernel module")
                        ->require_subcommand(1);
  const auto add = [&](const char* word, const char* description, void (*run)()) {
    return grant->add_subcommand(word, description)->callback([&action, run] {
      action = [run] {
        run();
        return 0;
      };
    });
  };
  const auto with_device = [](CLI::App* command) {
    command->add_option("DEVICE", typed.device, "As /dev/dax0.0")->required()->type_name("");
    return command;
  };
  const auto with_name = [](CLI::App* command) {
    command->add_option("NAME", typed.name, "The grant's")->required()->type_name("");
    return command;
  };
  const auto add_lease = [](CLI::App* command, const char* description) {
    return command->add_option("--lease", typed.lease_seconds, description)->type_name("SECONDS");
  };
  const auto with_grantee = [&](CLI::App* command) {
    command->add_option("--user", typed.user, "Who may read and write it")->type_name("USER");
    command->add_option("--group", typed.group, "Whose members may read it")->type_name("GROUP");
    command->add_flag("--read-only", typed.read_only, "Let the user only read, too");
    add_lease(command, "Revoke it after this time");
    return command;
  };

  with_device(add("attach", "Take charge of a device, and bring back its persistent grants", [] {
    attach_device(typed.device, typed.erase);
  }))->add_flag("--erase", typed.erase, "Give up whatever it holds");
  with_device(add("detach", "Let a device go; its persistent grants stay on it",
                  [] { detach_device(typed.device); }));
  CLI::App* make = with_grantee(with_name(
      with_device(add("make", "Set aside zeroed space, and print its path", [] { run_grant_make(typed); }))));
  make->add_option("--size", typed.size, "As 100G")->required()->type_name("SIZE");
  make->add_flag("--persistent", typed.persistent, "Keep it across reboots");
  with_grantee(with_name(
      add("give", "Revoke a grant, and hand it over with its contents", [] { run_grant_give(typed); })));
  with_name(
      add("revoke", "Remove a grant's mappings, and keep its contents", [] { give_grant(typed.name, {}); }));
  add_lease(with_name(add("renew", "Set a grant's lease anew",
                          [] { renew_grant(typed.name, typed.lease_seconds); })),
            "From now; 0 for no lease")
      ->required();
  with_name(add("release", "Revoke a grant, and wipe its space", [] { run_grant_release(typed); }));
  add("list", "List devices and grants", [] {
    run_grant_list(typed);
  })->add_flag("--json", typed.json, "Report as JSON");
}

}  // namespace headpond::services
