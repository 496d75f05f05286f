// The command line.
#include <fcntl.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <iostream>

#include "services/advise/command_line.h"
#include "services/base/failure.h"
#include "services/base/text.h"
#include "services/command/commands.h"
#include "services/command/stage.h"
#include "services/daemon/daemon.h"
#include "services/failover/command_line.h"
#include "services/grant/command_line.h"
#include "services/monitor/command_line.h"
#include "services/persistent/command_line.h"
#include "services/persistent/verifier.h"
#include "services/site/buffer_commands.h"
#include "services/site/command_line.h"

namespace headpond::services {
namespace {

constexpr int kCheckUsage = 16;  // As fsck's.

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "headpond " HEADPOND_VERSION);
    app_.require_subcommand(0, 1);
    add_life_cycle();
    add_staging();
    add_inspection();
    add_top_command(app_, action_);
    add_advise_command(app_, action_);
    add_buffer_commands(app_, action_, route_buffer_command);
    add_failover_commands(app_, action_);
    add_site_commands(app_, action_);
    add_grant_commands(app_, action_);
  }

  int run(std::vector<std::string> words) {
    // What follows "--" is the user's command, and none of our business.
    if (!words.empty() && (words[0] == "run" || words[0] == "exec")) {
      const auto mark = std::ranges::find(words, "--");
      if (mark != words.end()) command_.assign(mark + 1, words.end());
      words.erase(mark, words.end());
    }
    const std::string subcommand = words.empty() ? "" : words[0];
    std::ranges::reverse(words);
    try {
      app_.parse(words);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      if (subcommand == "run" && command_.empty() &&
          dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr) {
        throw Failure(error.what() + std::string("\nPut -- between the options and the command."),
                      kExitUsage);
      }
      const std::string topic = app_.get_subcommands().empty() ? "" : subcommand + " ";
      throw Failure(error.what() + ("\nSee: headpond " + topic + "--help"),
                    topic == "check " ? kCheckUsage : kExitUsage);
    }
    if (action_) return action_();
    std::cerr << app_.help();
    return kExitUsage;
  }

 private:
  CLI::App* add(CLI::App& parent, const char* name, const char* description, std::function<int()> action) {
    return parent.add_subcommand(name, description)->callback([this, action = std::move(action)] {
      action_ = action;
    });
  }

  void add_life_cycle() {
    CLI::App* run = add(app_, "run", "Run a command with a buffer of its own",
                        [this] { return run_in_new_buffer(load_settings(flags_), command()); });
    add_settings(run);
    add_command(run);

    CLI::App* start = add(app_, "start", "Start a buffer, and print where it is",
                          [this] { return start_buffer(name_, load_settings(flags_), format()); });
    start->add_option("NAME", name_, "A name for the buffer")->required()->type_name("");
    add_settings(start);
    add_json(start);

    CLI::App* stop = add(app_, "stop", "Stage out, and remove a buffer",
                         [this] { return stop_buffer(name_, discard_, format()); });
    add_name(stop, "NAME");
    stop->add_flag("--discard", discard_, "Stage nothing out");
    add_json(stop);

    CLI::App* exec = add(app_, "exec", "Run a command in a started buffer",
                         [this] { return (stops_ ? exec_and_stop : exec_in_buffer)(name_, command()); });
    add_name(exec, "NAME");
    exec->add_flag("--stop", stops_, "Then stage out and remove the buffer, as run does");
    add_command(exec);

    CLI::App* env = add(app_, "env", "Print the shell commands that put programs in a buffer",
                        [this] { return show_environment(name_, runtime_, format()); });
    add_name(env, "NAME");
    const auto add_runtime = [&](const char* flag, Runtime runtime, const char* description) {
      return env->add_flag_callback(
          flag, [this, runtime] { runtime_ = runtime; }, description);
    };
    add_runtime("--apptainer", Runtime::kApptainer, "Those that put Apptainer's containers in it")
        ->excludes(add_runtime("--podman", Runtime::kPodman, "Print options for podman run instead"));
    add_json(env);
  }

  void add_staging() {
    CLI::App* group = app_.add_subcommand("stage", "Copy between a buffer and other storage");
    group->require_subcommand(0, 1)->callback([this] {
      if (!action_) action_ = [this] { return stage(Direction::kEither, staging_, format()); };
    });
    add_transfer_options(group);
    for (const Direction direction : {Direction::kIn, Direction::kOut}) {
      const bool inward = direction == Direction::kIn;
      CLI::App* one =
          add(*group, inward ? "in" : "out", inward ? "Copy into the buffer" : "Copy out of the buffer",
              [this, direction] { return stage(direction, staging_, format()); });
      add_texts(one, "SRC", staging_.paths, "What to copy; in the buffer, from its root")
          ->expected(1)
          ->type_name("");
      add_texts(one, "DST", staging_.paths, "Becomes a copy of SRC")->expected(1)->type_name("");
      add_transfer_options(one);
      if (inward) {
        one->add_flag("--broadcast", staging_.broadcast, "To all the job's nodes, reading SRC once");
        one->add_flag("--scatter", staging_.scatter, "Deal SRC's files out among the job's nodes");
        continue;
      }
      one->add_flag("--all-nodes", staging_.all_nodes, "Each of the job's nodes stages out its own SRC");
      one->add_flag("--watch", staging_.options.watch,
                    "In the background, copy each file once its last writer has closed it");
      one->add_option("--keep", staging_.options.keep,
                      "With --watch, leave only the newest N checkpoints in the buffer")
          ->type_name("N")
          ->check(CLI::Range(1, INT_MAX).description(""));
    }
    CLI::App* copy = add(*group, "copy", "Copy from one node's buffer to another's",
                         [this] { return copy_between_nodes(staging_, format()); });
    add_texts(copy, "SRC", staging_.paths, "NODE:PATH; a node is a name or a number, and by default this one")
        ->expected(1)
        ->type_name("");
    add_texts(copy, "DST", staging_.paths, "NODE:PATH; becomes a copy of SRC")->expected(1)->type_name("");
    add_copy_options(copy);
    const auto about_transfers = [&](const char* name, const char* description, auto* action) {
      CLI::App* one = add(*group, name, description, [this, action] { return action(staging_, format()); });
      add_buffer_and_json(one);
      return one->add_option("ID", staging_.transfers, "As --async printed it")->type_name("");
    };
    about_transfers("status", "Show transfers (default: all)", show_transfers);
    about_transfers("wait", "Wait for transfers (default: all in the background)", wait_for_transfers);
    about_transfers("cancel", "End transfers", cancel_transfers)->required();
  }

  void add_transfer_options(CLI::App* app) {
    app->add_option("--manifest", staging_.manifest, "Copy what its lines say: SRC DST")->type_name("FILE");
    app->add_flag("--check", staging_.check, "Only read the manifest; needs no buffer");
    app->add_flag("--dry-run", staging_.options.dry_run, "List what would be copied");
    add_copy_options(app);
  }

  void add_copy_options(CLI::App* app) {
    TransferOptions& options = staging_.options;
    app->add_flag("--async", staging_.async, "Print the transfer's ID, and do not wait");
    app->add_flag("--verify", options.verify, "Compare contents, reading each copy back from its storage");
    app->add_option("--bandwidth", staging_.bandwidth, "Bytes a second, as 200M")->type_name("RATE");
    add_texts(app, "--include", options.include, "Copy only what matches; repeatable")
        ->take_all()
        ->type_name("PATTERN");
    add_texts(app, "--exclude", options.exclude, "Leave out what matches; repeatable")
        ->take_all()
        ->type_name("PATTERN");
    add_buffer_and_json(app);
  }

  void add_buffer_and_json(CLI::App* app) {
    app->add_option("--buffer", staging_.buffer, "The buffer (default: the one that this runs in)")
        ->type_name("NAME");
    add_json(app);
  }

  // CLI11's own lists would take "[a,b]" apart.
  static CLI::Option* add_texts(CLI::App* app, const char* name, std::vector<std::string>& texts,
                                const char* description) {
    const auto take = [&texts](const CLI::results_t& values) {
      texts.insert(texts.end(), values.begin(), values.end());
      return true;
    };
    return app->add_option(name, take, description);
  }

  void add_inspection() {
    add_json(add(app_, "list", "List this user's buffers on this node",
                 [this] { return list_buffers(format()); }));

    CLI::App* status = add(app_, "status", "Show a buffer's space, activity and transfers",
                           [this] { return show_status(name_, format()); });
    add_name(status, "NAME");
    add_json(status);

    CLI::App* check = add(app_, "check", "Verify a pool that is not in use",
                          [this] { return check_pool(path_, repair_, format()); });
    check->add_option("POOL", path_, "A file or a DAX device")->required()->type_name("");
    check->add_flag("--repair", repair_,
                    "Drop what cannot be trusted; what has lost its name goes to lost+found");
    add_json(check);

    add_json(
        add(app_, "doctor", "Show what this machine offers", [this] { return examine_machine(format()); }));
  }

  void add_settings(CLI::App* app) {
    const auto value = [&](const std::string& name, const char* type, const char* description) {
      const auto take = [this, name](const CLI::results_t& values) {
        flags_[name] = {values, "--" + name};
        return true;
      };
      const auto policy =
          is_repeatable(name) ? CLI::MultiOptionPolicy::TakeAll : CLI::MultiOptionPolicy::TakeLast;
      app->add_option("--" + name, take, description)->type_name(type)->multi_option_policy(policy);
    };
    const auto flag = [&](const std::string& name, const char* description) {
      const auto take = [this, name](int64_t count) {
        flags_[name] = {{count > 0 ? "true" : "false"}, "--" + name};
      };
      app->add_flag_function("--" + name, take, description);
    };
    value("size", "SIZE", "As 4G (default: a quarter of the memory that is free)");
    value("pool", "PATH", "A DAX device, or a file on a local file system (default: DRAM)");
    value("mount", "DIR", "Where programs find the buffer (default: under /tmp)");
    value("persistent", "NAME[:ro]", "Use a persistent buffer, or with :ro only read it; repeatable");
    value("store", "DIR", "Where your persistent buffers are (default: ~/.local/state/headpond/buffers)");
    flag("shared", "Add $HEADPOND_SHARED, a directory tree that all the job's nodes see");
    value("spill", "DIR", "When the pool fills, move its least recently used data here");
    flag("prefault", "Wait until the whole pool is backed");
    flag("no-fuse", "Serve only programs under the preload");
    flag("no-gate", "Do not guard the pool from stray stores with a protection key");
    flag("darshan", "Log the programs' I/O with Darshan, for `headpond advise`");
    value("stage-in", "SRC[:DST]", "Copy into the buffer at the start; repeatable; @FILE is a manifest");
    value("stage-out", "SRC:DST", "Copy out of the buffer at the end; repeatable; @FILE is a manifest");
    value("expand", "LETTER=TEXT", "What %LETTER stands for in the paths to stage; repeatable");
    value("bandwidth", "RATE", "Bytes a second for all transfers together, as 200M");
    value("metrics", "[HOST:]PORT", "Serve Prometheus metrics (default host: 127.0.0.1); port 0 is any");
    flag("summary", "At the end, tell the bytes, operations, peak use and staging time");
    value("job", "ID", "Buffers with one ID never replace each other's staged-out files");
    value("group", "PATH", "Where the job's nodes meet: a shared directory, a host file, or none");
    value("nodes", "N", "How many meet in the directory (default: the launcher's)");
    value("node", "NAME", "This node's name in the group (default: the host's)");
    value("domain", "TEXT", "What this node may fail together with, such as its rack");
    value("listen", "[HOST][:PORTS]", "As ib0, 10.0.0.7:7400 or :7400-7499");
    value("transport", "NAME", "grpc, margo or margo:PROTOCOL (default: margo, if installed)");
    value("secret-file", "FILE", "The job's secret, for a group with a host file");
    value("replicas", "N", "Keep copies of the buffer on N other nodes");
    value("replication", "MODE", "pessimistic (the default): fsync waits for them; or optimistic");
    value("warm-replica", "DIR", "Keep each chain's last copy here, on cheaper storage");
    value("sync-timeout", "SECONDS", "How long a sync waits for a failing chain (default: 30)");
    value("zookeeper", "SERVERS",
          "Detect lost nodes through these: HOST:PORT,... (default: they are declared)");
    value("zookeeper-timeout", "SECONDS", "The silence after which a node is lost (default: 10)");
  }

  static void add_command(CLI::App* app) { app->footer("End with: -- COMMAND [ARGUMENT...]"); }
  CLI::Option* add_name(CLI::App* app, const char* option) {
    return app->add_option(option, name_, "The buffer (default: the one that this runs in)")->type_name("");
  }
  void add_json(CLI::App* app) { app->add_flag("--json", json_, "Report as JSON"); }

  Format format() const { return json_ ? Format::kJson : Format::kText; }
  const std::vector<std::string>& command() const {
    if (command_.empty())
      throw Failure("there is no command to run\nEnd with: -- COMMAND [ARGUMENT...]", kExitUsage);
    return command_;
  }

  CLI::App app_{"Headpond gives a job a fast file system of its own on each node.", "headpond"};
  std::function<int()> action_;
  GivenSettings flags_;
  std::vector<std::string> command_;
  std::string name_;
  std::string path_;
  StageArguments staging_;
  Runtime runtime_ = Runtime::kHost;
  bool json_ = false;
  bool discard_ = false;
  bool stops_ = false;
  bool repair_ = false;
};

// If one of the standard three is closed, a lock of ours would take its number and receive our messages.
// The stand-ins are closed again for the user's command.
void fill_standard_descriptors() {
  for (int number = STDIN_FILENO; number <= STDERR_FILENO; ++number) {
    if (fcntl(number, F_GETFD) < 0) open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

int dispatch(std::vector<std::string> words) {
  fill_standard_descriptors();
  if (words.size() == 3 && words[0] == "daemon") return run_keeper(Home(words[2]), words[1] == "resume");
  if (!words.empty() && words[0] == "slurm") return run_slurm_verb({words.begin() + 1, words.end()});
  if (!words.empty() && words[0] == "verifier") return run_verifier_step({words.begin() + 1, words.end()});
  const int status = CommandLine().run(std::move(words));
  if (std::fflush(stdout) != 0) fail_with_errno("cannot write the report");
  return status;
}

}  // namespace
}  // namespace headpond::services

int main(int argc, char** argv) {
  using namespace headpond::services;
  try {
    return dispatch({argv + std::min(argc, 1), argv + argc});
  } catch (const Failure& failure) {
    tell_user(failure.what());
    return failure.exit_status();
  } catch (const std::exception& error) {
    tell_user(error.what());
    return kExitFailure;
  }
}
