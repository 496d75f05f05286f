// A writer's way to the verifier. For as long as the job lasts, a process under the verifier's account
// listens on a socket that only the job's user can reach. It reads nothing from there: a connection is the
// request, and root has told it the pool, the checkpoint and who the writer is.
#pragma once

#include "services/site/process.h"

namespace headpond::services {

// For root. The second returns once no commit of the job's can still be under way.
void start_commit_server(const Slot& slot, const Loan& loan, const Account& verifier,
                         const std::vector<std::string>& arguments);
void stop_commit_servers(const Slot& slot);

// As the verifier, with the socket as standard input. Runs this program with `words` for each connection.
int serve_commits(const std::vector<std::string>& words);

// As the user: PersistentUse::commit_command, and what it runs.
std::vector<std::string> commit_command(const Slot& slot, const Loan& loan);
int request_commit(const std::string& socket_path);

}  // namespace headpond::services
