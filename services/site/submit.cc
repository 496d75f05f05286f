// Checks a job's options and directives before Slurm hears of the job.
#include <fmt/core.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <array>
#include <chrono>

#include "services/base/failure.h"
#include "services/base/system.h"
#include "services/base/text.h"
#include "services/persistent/terms.h"
#include "services/site/datawarp.h"
#include "services/site/loans.h"
#include "services/site/placement.h"
#include "services/site/process.h"
#include "services/site/verbs.h"

namespace headpond::services {
namespace {

constexpr size_t kMaxEncodedBytes = 100'000;  // The kernel takes 128 KiB in one variable.

// Sources may not exist yet: an earlier job may be making them, and a manifest too.
void check_staging(const JobRequest& request, bool has_scratch) {
  std::vector<Loan> loans;
  for (const Claim& claim : request.claims) {
    if (claim.is_use()) loans.push_back({claim.name, claim.kind == ClaimKind::kRead});
  }
  const auto is_readable_now = [](const std::string& text) {
    return !text.starts_with('@') || (text.find('%') == std::string::npos && access(&text[1], F_OK) == 0);
  };
  const std::string mount = "/$HEADPOND_DIR";
  for (const Direction direction : {Direction::kIn, Direction::kOut}) {
    for (const std::string& text : direction == Direction::kIn ? request.stage_in : request.stage_out) {
      if (is_readable_now(text))
        sort_routes({text}, direction, mount, {}, loans, has_scratch, request.shared);
    }
  }
}

bool is_optimistic(const std::string& mode) {
  const std::string word = lower_case(mode);
  if (word == "optimistic" || word == "pessimistic") return word == "optimistic";
  throw Failure("--bb-replication: needs pessimistic or optimistic, not " + shell_quote(mode), kExitUsage);
}

std::string make_secret() {
  std::array<unsigned char, 32> bytes{};
  if (getentropy(bytes.data(), bytes.size()) != 0) fail_with_errno("cannot make the job's secret");
  std::string text;
  for (const unsigned char byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace

int submit_job(const Words& options) {
  JobRequest request;
  std::string script;
  std::string commanded;
  Words uses;
  bool has_mode = false;
  bool darshan = false;
  for (const std::string& option : options) {
    const std::string name = option.substr(0, option.find('='));
    const std::string value = option.substr(std::min(name.size() + 1, option.size()));
    if (name == "bb-no-preload") {
      request.preload = false;
    } else if (name == "bb-summary") {
      request.summary = true;
    } else if (name == "bb-group") {
      request.group = true;
    } else if (name == "bb-shared") {
      request.shared = true;
    } else if (name == "bb-darshan") {
      darshan = true;
    } else if (value.empty() || value == "@") {
      throw Failure("--" + name + " needs a value", kExitUsage);
    } else if (name == "bb-size") {
      request.size = value;
    } else if (name == "bb-medium") {
      request.pool = value;
    } else if (name == "bb-spill") {
      request.spill = value;
    } else if (name == "bb-replicas") {
      request.replicas = value;
    } else if (name == "bb-replication") {
      request.optimistic = is_optimistic(value);
      has_mode = true;
    } else if (name == "bb-stage-in") {
      request.stage_in.push_back(value);
    } else if (name == "bb-stage-out") {
      request.stage_out.push_back(value);
    } else if (name == "bb-persistent") {
      for (const std::string& use : split(value, ",")) uses.push_back(use);
    } else if (name == "claims") {
      commanded = value;
    } else if (name == "script") {
      script = value;
    } else {
      throw Failure("the SPANK plugin is of another version than this command\nInstall the two together.");
    }
  }
  const Site site = load_site();
  request.claims = decode_claims(site, commanded);
  for (const PersistentUse& use : parse_uses(uses))
    request.claims.push_back({use.read_only ? ClaimKind::kRead : ClaimKind::kWrite, use.name});
  if (!script.empty()) {
    const std::optional<std::string> text = read_file(script);
    if (!text) fail_with_errno("cannot read " + shell_quote(script));
    add_directives(*text, script, site, request);
    if (!request.has_directives && options.size() == 1) return 0;  // They were below the first command.
  }
  const bool has_scratch = request.claims.empty() || request.group || !request.size.empty() ||
                           !request.pool.empty() || !request.replicas.empty() || request.shared ||
                           !request.spill.empty();
  const Space space =
      has_scratch ? choose_space(site, request.pool, request.size, request.replicas) : Space{};
  if (has_mode && request.replicas.empty())
    throw Failure("--bb-replication does nothing without replicas\nAdd --bb-replicas=N.", kExitUsage);
  if (!request.spill.empty() && space.replicas > 0) {
    throw Failure(
        "--bb-spill cannot be used with --bb-replicas: a replica would lack the data that was spilled\n"
        "Leave one of them out.",
        kExitUsage);
  }
  check_staging(request, has_scratch);
  if (darshan) request.profiling = plan_profiling("");
  request.umask = umask(0);
  request.stamp = std::to_string(std::chrono::system_clock::now().time_since_epoch().count());

  const std::string encoded = encode_request(request);
  if (encoded.size() > kMaxEncodedBytes)
    throw Failure("there are too many paths to stage\nList them in a manifest, and give it as @FILE.",
                  kExitUsage);
  if (!request.claims.empty()) {
    print_variable(kPlacementVariable, plan_placement(site, request.claims));
    print_variable(kClaimsVariable, encode_claims(request.claims));
  }
  print_variable(kSpaceVariable, has_scratch ? encode_space(space) : kNoSpace);
  print_variable(kRequestVariable, encoded);
  if (request.group || request.shared || space.replicas > 0 || (has_scratch && !request.stage_in.empty()))
    print_variable(kSecretVariable, make_secret());
  if (request.has_directives) print_variable("HEADPOND_DATAWARP", "1");
  return 0;
}

}  // namespace headpond::services
