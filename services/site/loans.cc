#include "services/site/loans.h"

#include <fmt/core.h>

#include <algorithm>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/buffer/mount_point.h"
#include "services/persistent/terms.h"
#include "services/site/claims.h"
#include "services/site/commits.h"
#include "services/site/looking.h"
#include "services/site/losses.h"
#include "services/site/verbs.h"

namespace headpond::services {
namespace {

using Routes = std::vector<Route>;

Home home_of(const Slot& slot, const Loan& loan) {
  return Home(fmt::format("{}-{}", home_of(slot).path(), loan.number));
}

std::string plan_note(const Loan& loan) { return fmt::format("plan-{}", loan.number); }

// A manifest knows one buffer. The others pass through it as directories that bear their variables' names.
Routes read_list(const std::string& path, Direction direction, const std::string& mount,
                 const Placeholders& placeholders, bool is_shared) {
  std::optional<std::string> text = read_file(path);
  if (!text) return read_manifest(path, direction, mount, placeholders).stage_in;  // Which says why.
  constexpr std::string_view kRoot = "$HEADPOND_DIR/";
  for (size_t at = 0; (at = text->find('$', at)) != std::string::npos; ++at) {
    if (!as_persistent_path(text->substr(at, text->find_first_of("/\" \t\r\n", at) - at))) continue;
    text->insert(at, kRoot);
    at += kRoot.size();
  }
  const Order order = parse_manifest(*text, path, direction, mount, placeholders, is_shared);
  return direction == Direction::kIn ? order.stage_in : order.stage_out;
}

const Loan& loan_for(const std::string& path, const std::vector<Loan>& loans) {
  const std::optional<PersistentPath> named = as_persistent_path(path);
  if (!named && loans.size() == 1) return loans[0];
  if (!named) {
    throw Failure(fmt::format("the job has no scratch buffer for {}\n"
                              "Add --bb-size, or begin the path with $HEADPOND_PERSISTENT_NAME/.",
                              shell_quote(path)),
                  kExitUsage);
  }
  for (const Loan& loan : loans) {
    if (variable_suffix(loan.name) == named->suffix) return loan;
  }
  throw Failure(fmt::format("{} is in a persistent buffer that the job does not ask for\n"
                            "Add --bb-persistent=NAME, or: #DW persistentdw name=NAME",
                            shell_quote(path)),
                kExitUsage);
}

void stage_out(const Slot& slot, const Loan& loan, Control& control, const Routes& plan,
               LoansDrained& drained) {
  if (plan.empty()) return;
  insist(control, {});
  const std::vector<bool> absent = which_are_absent(control.home(), slot.mount_of(loan), plan);
  Request request{.verb = Verb::kStage};
  request.options.bandwidth = slot.drain_bytes_per_second;
  for (size_t index = 0; index < plan.size(); ++index) {
    std::string source = "$HEADPOND_PERSISTENT_" + variable_suffix(loan.name) + "/" + plan[index].source;
    std::ranges::replace(source, '\n', '?');
    absent[index] ? drained.absent.push_back(source) : request.stage_out.push_back(plan[index]);
  }
  const Reply reply = insist(control, request);
  if (reply.exit_status == 0) return;
  throw Failure(fmt::format("{}\nThe data stays in the persistent buffer {}. Stage it out with another job.",
                            reply.message, loan.name));
}

}  // namespace

SortedRoutes sort_routes(const std::vector<std::string>& texts, Direction direction, const std::string& mount,
                         const Placeholders& placeholders, const std::vector<Loan>& loans, bool has_scratch,
                         bool is_shared) {
  SortedRoutes sorted;
  for (const std::string& text : texts) {
    for (Route route : text.starts_with('@') ? read_list(expand(text.substr(1), placeholders), direction,
                                                         mount, placeholders, is_shared)
                                             : read_routes({text}, direction, mount, placeholders)) {
      std::string& path = direction == Direction::kIn ? route.destination : route.source;
      if (!is_shared && is_in_shared_tree(path)) lacks_shared_tree(path, "--bb-shared");
      const std::optional<PersistentPath> named = as_persistent_path(path);
      if (!named && has_scratch) {
        sorted.scratch.push_back(route);
        continue;
      }
      const Loan& loan = loan_for(path, loans);
      if (direction == Direction::kIn && loan.read_only) {
        throw Failure(fmt::format("cannot stage in to the persistent buffer {}, which the job only reads\n"
                                  "Leave out :ro, or ask for a scratch buffer too with --bb-size.",
                                  loan.name),
                      kExitUsage);
      }
      if (named) path = named->path;
      sorted.persistent[loan.name].push_back(route);
    }
  }
  return sorted;
}

void start_loans(const Slot& slot) {
  for (const Loan& loan : slot.loans()) {
    const Home home = home_of(slot, loan);
    if (home.read_record()) continue;
    Settings settings;
    if (slot.node_count > 1) settings.job = job_id_of(slot);
    settings.persistent = {{.name = loan.name, .read_only = loan.read_only, .pool = loan.pool_path}};
    if (!loan.read_only) settings.persistent[0].commit_command = commit_command(slot, loan);
    try {
      start_daemon(slot, home.name(), slot.mount_of(loan), settings);
    } catch (const Failure& failure) {
      throw Failure(fmt::format("the persistent buffer {} cannot start on {}: {}", loan.name, slot.node,
                                failure.what()));
    }
  }
}

void prepare_loans(const Slot& slot, const JobRequest& request, const SortedRoutes& in,
                   const SortedRoutes& out) {
  for (const Loan& loan : slot.loans()) {
    const auto of_loan = [&](const SortedRoutes& routes) {
      return routes.persistent.contains(loan.name) ? routes.persistent.at(loan.name) : Routes();
    };
    Control control(home_of(slot, loan));
    const Reply reply = insist(control, {.verb = Verb::kPrepare, .stage_in = of_loan(in), .lasting = true});
    if (reply.exit_status != 0) throw Failure(reply.message);
    if (!reply.status.record.fuse && (!request.preload || slot.mount_of(loan) != slot.mount_path())) {
      throw Failure(
          fmt::format("{} does not let users mount with FUSE, so the persistent buffer {} has to be "
                      "the job's only buffer, and needs the preload",
                      slot.node, loan.name));
    }
    Notes(slot).write_routes(plan_note(loan).c_str(), of_loan(out));
  }
}

void add_loan_variables(const Slot& slot, const JobRequest& request, Variables& variables) {
  for (const Loan& loan : slot.loans()) {
    Control control(home_of(slot, loan));
    if (!control.home().read_record()) continue;
    const Record record = insist(control, {}).status.record;
    if (record.mount == slot.mount_path()) variables = variables_for(control.home(), record);
    variables["HEADPOND_PERSISTENT_" + variable_suffix(loan.name)] = record.mount;
    if (request.has_directives)
      variables["DW_PERSISTENT_STRIPED_" + variable_suffix(loan.name)] = record.mount;
  }
}

LoansDrained drain_loans(const Slot& slot, bool commits) {
  setenv("HEADPOND_RUNTIME_DIR", slot.runtime_path().c_str(), 1);
  const Notes notes(slot);
  LoansDrained drained;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Failure& failure) {
      drained.failure += fmt::format("{}{}", drained.failure.empty() ? "" : "\n", failure.what());
    }
  };
  const auto require = [](const Reply& reply) {
    if (reply.exit_status != 0) throw Failure(reply.message);
  };
  for (const Loan& loan : slot.loans()) {
    const std::optional<Routes> plan = notes.read_routes(plan_note(loan).c_str());
    Control control(home_of(slot, loan));
    if (!plan || (plan->empty() && !control.home().read_record())) continue;
    attempt([&] { stage_out(slot, loan, control, *plan, drained); });
    if (commits && !loan.read_only) attempt([&] { require(insist(control, {.verb = Verb::kCommit})); });
    attempt([&] {
      if (control.home().read_record()) require(control.stop(false));
    });
    notes.remove(plan_note(loan).c_str());
  }
  return drained;
}

void end_loans(const Slot& slot) {
  for (const Loan& loan : slot.loans()) {
    const Home home = home_of(slot, loan);
    kill_daemons(home);
    detach_mount(slot.mount_of(loan));
    if (access(home.path().c_str(), F_OK) == 0) home.remove();
  }
}

}  // namespace headpond::services
