#include "services/site/verbs.h"

#include "services/base/failure.h"
#include "services/site/commits.h"
#include "services/site/losses.h"

namespace headpond::services {

int run_slurm_verb(const Words& words) {
  const std::string verb = words.empty() ? "" : words[0];
  if (verb == "submit") return submit_job({words.begin() + 1, words.end()});
  const auto is = [&](const char* name, size_t arguments) {
    return verb == name && words.size() > arguments;
  };
  const auto number = [&](size_t index) { return parse_number(words[index]); };
  const auto rest = [&] { return Words(words.begin() + 2, words.end()); };

  if (is("serve", 1)) return serve_commits({words.begin() + 1, words.end()});
  if (is("commit", 1)) return request_commit(words[1]);

  // These take a job's number.
  if (is("prolog", 3)) return run_prolog(number(1), number(2), number(3));
  if (is("launch", 1)) return launch_buffer(number(1));
  if (is("epilog", 1)) return run_epilog(number(1));
  if (is("enter", 3)) return enter_job_buffer(number(1), words[2] == "script", words[3]);
  if (is("ready", 0)) return 0;  // Its task has been through `enter`, and that was the point.
  if (is("wait", 2)) return wait_for_script(Slot::of_job(number(1)), static_cast<pid_t>(number(2)));
  if (is("drain", 1)) return drain_in_job(Slot::of_job(number(1)));
  if (is("keep", 1)) return keep_for_absent(Slot::of_job(number(1)), rest());

  // These take a slot's directory.
  if (is("start", 1)) return start_job_buffer(Slot::read(words[1]));
  if (is("examine", 1)) return examine_job_buffer(Slot::read(words[1]));
  if (is("finish", 1)) return drain_in_epilog(Slot::read(words[1]));
  if (is("settle", 1)) return settle(Slot::read(words[1]));
  if (is("retry", 1)) return retry_drain(Slot::read(words[1]), rest());
  if (is("tell", 2)) {
    tell_afterwards(Slot::read(words[1]), words[2]);
    return 0;
  }
  throw Failure("`headpond slurm` is for the SPANK plugin\nAsk for a buffer with: sbatch --bb-size=SIZE",
                kExitUsage);
}

}  // namespace headpond::services
