// The start of a job's buffer, and the way of each task into it.
#include <fmt/core.h>

#include <cstdlib>
#include <future>

#include "fs/bridge.h"
#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/command/environment.h"
#include "services/command/manifest.h"
#include "services/container/runtimes.h"
#include "services/site/loans.h"
#include "services/site/losses.h"
#include "services/site/process.h"
#include "services/site/verbs.h"

namespace headpond::services {
namespace {

Placeholders letters_of(const Slot& slot) {
  const std::string job = std::to_string(slot.job);
  return {{'j', job},
          {'A', variable("SLURM_ARRAY_JOB_ID").value_or(job)},
          {'a', variable("SLURM_ARRAY_TASK_ID").value_or("0")},
          {'N', slot.node},
          {'n', std::to_string(slot.node_index)},
          {'u', slot.user}};
}

SortedRoutes routes_of(const Slot& slot, const Words& texts, Direction direction,
                       const Placeholders& letters) {
  return sort_routes(texts, direction, slot.mount_path(), letters, slot.loans(), slot.has_scratch(),
                     request_of(slot).shared);
}

// Each destination, up to the first name in it that differs between nodes.
std::vector<Route> targets_of(const Slot& slot, const JobRequest& request) {
  constexpr const char* kAnyNode = "\x01";
  const Placeholders own = letters_of(slot);
  Placeholders letters = own;
  letters['N'] = letters['n'] = kAnyNode;
  std::vector<Route> routes;
  for (const std::string& text : request.stage_out) {
    const bool is_own_manifest = text.starts_with('@') && expand(text, letters) != expand(text, own);
    for (Route route : routes_of(slot, {text}, Direction::kOut, is_own_manifest ? own : letters).scratch) {
      if (const size_t at = route.destination.find(kAnyNode); at != std::string::npos)
        route.destination.resize(route.destination.rfind('/', at) + 1);
      routes.push_back(route);
    }
  }
  return routes;
}

void prepare_scratch(const Slot& slot, const JobRequest& request, Control& control,
                     const std::vector<Route>& routes) {
  const Reply reply = insist(control, {.verb = Verb::kPrepare, .stage_in = routes, .lasting = true});
  if (reply.exit_status != 0) throw Failure(reply.message);
  if (reply.status.record.fuse) return;
  const std::string lack = slot.node + " does not let users mount with FUSE";
  if (!request.preload) throw Failure(lack + ", so --bb-no-preload leaves no way into the buffer");
  tell_user(lack + "\nOnly programs under the preload can use the buffer.");
}

// Here and not in the prolog, which knows no array index and cannot write to the job's output.
void stage_in(const Slot& slot, const JobRequest& request, Control& control, const Notes& notes) {
  const std::string directory = working_directory_of(slot);
  // Slurm runs the job in /tmp then, where relative paths would mean something else.
  const bool has_paths = !request.stage_in.empty() || !request.stage_out.empty();
  if (chdir(directory.c_str()) != 0 && has_paths)
    fail_with_errno("cannot enter the job's working directory " + shell_quote(directory));
  const Placeholders letters = letters_of(slot);
  const SortedRoutes out = routes_of(slot, request.stage_out, Direction::kOut, letters);
  const SortedRoutes in = routes_of(slot, request.stage_in, Direction::kIn, letters);
  const std::vector<Route>& plan = out.scratch;
  if (slot.has_scratch()) prepare_scratch(slot, request, control, in.scratch);
  prepare_loans(slot, request, in, out);
  if (slot.replicas > 0) leave_plan(slot, control, plan, false);
  if (slot.node_count > 1) notes.write_routes(note::kTargets, targets_of(slot, request));
  notes.write_routes(note::kPlan, plan);
}

// The first task on the node stages in, and the others wait for it.
void prepare(const Slot& slot, const JobRequest& request, Control& control) {
  const Notes notes(slot);
  const Descriptor lock = notes.lock();
  std::optional<std::string> refusal = notes.read(note::kRefusal);
  if (!refusal && notes.read(note::kLost)) {
    notes.read(note::kPlan) ? recover_job_buffer(slot, control, notes) : notes.remove(note::kLost);
  }
  try {
    if (!refusal && !notes.read(note::kPlan)) stage_in(slot, request, control, notes);
  } catch (const Failure& failure) {
    refusal =
        fmt::format("{}\nStage-in failed on {}, so the job cannot run. Mend the cause, and submit it again.",
                    failure.what(), slot.node);
    notes.write(note::kRefusal, *refusal);
  }
  if (refusal) throw Failure(*refusal, kExitStaging);
}

// A node's daemon starts with its first step. A group needs all of them, and a broadcast all at once. And a
// script must not start if any node has refused it a persistent buffer.
bool must_rouse_others(const Slot& slot, const Notes& notes, bool is_script) {
  if (notes.read(note::kPlan) || notes.read(note::kRefusal)) return false;
  const bool has_claims = !slot.has_scratch() || !slot.lent.empty() || !slot.created.empty();
  if (!slot.has_group()) return is_script && slot.node_count > 1 && has_claims;
  return is_script || (variable("SLURM_PROCID") == "0" &&
                       variable("SLURM_STEP_NUM_NODES") != std::to_string(slot.node_count));
}

int enter(const Slot& slot, bool is_script, const std::string& preloads) {
  const Notes notes(slot);
  if (notes.read(note::kOwed)) return 0;  // The buffer has been drained and stopped.
  const JobRequest request = request_of(slot);
  Control control(home_of(slot));
  std::future<Outcome> others;
  if (must_rouse_others(slot, notes, is_script))
    others = std::async(std::launch::async, [&] { return run_on_every_node(slot, {"ready"}); });
  try {
    prepare(slot, request, control);
  } catch (const Failure&) {
    if (!others.valid() || others.get().status != kExitStaging) throw;
    return kExitStaging;  // That step's task on this node has said why.
  }
  if (is_script) notes.write(note::kScript);
  if (others.valid() && others.get().status != 0) return kExitStaging;

  setenv("LD_PRELOAD", preloads.c_str(), 1);
  Variables variables;
  if (control.home().read_record())  // The job may have none, or have run `headpond stop`.
    variables = variables_for(control.home(), insist(control, {}).status.record);
  if (request.datawarp && !variables.empty()) variables["DW_JOB_PRIVATE"] = variables[fs::kDirectoryVariable];
  if (request.datawarp && variables.contains(kSharedVariable))
    variables["DW_JOB_STRIPED"] = variables[kSharedVariable];
  add_loan_variables(slot, request, variables);
  if (!request.preload) variables.erase("LD_PRELOAD");
  add_profiling(request.profiling, variables);
  variables.erase(kSanitizerVariable);  // The task's own options are not known here, and would be lost.
  for (const auto& [name, value] : with_apptainer(variables)) print_variable(name, value);
  return 0;
}

}  // namespace

int start_job_buffer(const Slot& slot) {
  setenv("HEADPOND_RUNTIME_DIR", slot.runtime_path().c_str(), 1);
  try {
    start_loans(slot);
  } catch (const Failure& failure) {
    fmt::print("{}", failure.what());
    return failure.exit_status();
  }
  try {
    if (slot.has_scratch()) start_daemon(slot, slot.name, slot.mount_path(), settings_for(slot, true));
    return 0;
  } catch (const Failure& failure) {
    // Its advice names options that a job does not have.
    const std::string message = failure.what();
    fmt::print("the buffer cannot start on {}: {}\n{}", slot.node, message.substr(0, message.find('\n')),
               message.starts_with("cannot spill")
                   ? "Give --bb-spill a directory that you can write on every node."
                   : "Ask for a smaller --bb-size or, for one in DRAM, for more --mem.");
    return failure.exit_status();
  }
}

int enter_job_buffer(uint64_t job, bool is_script, const std::string& preloads) {
  try {
    return enter(Slot::of_job(job), is_script, preloads);
  } catch (const Failure& failure) {
    if (variable("SLURM_LOCALID").value_or("0") == "0") throw;
    return failure.exit_status();  // One task on each node says why.
  }
}

}  // namespace headpond::services
